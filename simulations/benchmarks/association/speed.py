"""A study of 3 sites of 40 at 10⁷ voxels, beside nibabel and nilearn on pooled images."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.speed.images import WHOLE_BRAIN, generate, measure, plain_read, pooled_rows
from multibrain_core.values import Array

STUDY = """\
analysis = "association"
features = "images"
terms = ["diagnosis", "age", "sex"]
test = ["diagnosis"]
release = "exact"
[levels]
diagnosis = ["control", "patient"]
"""

CHUNK = 2**17


def peer(data: Path, out: Path) -> None:
    """The same three maps. nilearn fits a chunk at a time, as all at once it needs over 24 GB."""
    from nilearn.glm import OLSModel
    from scipy.stats import false_discovery_control, t

    rows, people = pooled_rows(data)
    columns = people.diagnosis == "patient", people.age, people.sex == "M"
    design = np.column_stack([*columns, pd.get_dummies(people.site)]).astype(float)
    model, contrast = OLSModel(design), np.eye(design.shape[1])[0]
    starts = range(0, rows.shape[1], CHUNK)
    tests = [model.fit(rows[:, at : at + CHUNK]).Tcontrast(contrast) for at in starts]
    maps = {
        name: np.concatenate([getattr(each, name) for each in tests]) for name in ("effect", "t")
    }
    maps["q"] = false_discovery_control(2 * t.sf(np.abs(maps["t"]), model.df_residuals))
    for name, values in maps.items():
        volume = values.astype(np.float32).reshape(WHOLE_BRAIN, order="F")
        nib.save(nib.Nifti1Image(volume, np.eye(4)), out / f"{name}.nii")


def timed(name: str, data: Path, *arguments: str | Path) -> Array:
    """Print a command's cost, and return its seconds and CPU seconds."""
    plain_read(data)
    before, cost = sum(os.times()[2:4]), measure(*arguments)
    cpu = sum(os.times()[2:4]) - before
    print(f"{name}: {cost}, {cpu:.1f} s of CPU")
    return np.array([cost.seconds, cpu])


def main(repeats: int = 3) -> None:
    """Print the cost of each, as a process of its own with the files in the page cache."""
    with TemporaryDirectory() as temporary:
        data, study = Path(temporary, "data"), Path(temporary, "study.toml")
        generate(data, WHOLE_BRAIN, 40)
        study.write_text(STUDY)
        for repeat in range(repeats):
            out = f"{temporary}/{repeat}"
            theirs = timed("nilearn", data, "-m", __spec__.name, data, temporary)
            ours = timed(
                "association", data, "-m", "multibrain", "simulate", study, data, "--out", out
            )
            print("Ratio: {:.2f} in time, {:.2f} in CPU time".format(*ours / theirs))


if __name__ == "__main__":
    peer(*map(Path, sys.argv[1:])) if sys.argv[1:] else main()
