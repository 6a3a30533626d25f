"""Harmonising images beside neuroHarmonize, each as a whole command from files to files.

pip install --no-deps neuroHarmonize; python -m benchmarks.harmonisation.speed
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np

from benchmarks.studies import row
from multibrain_simulations.volumes import Brains

SHAPE, SITES = (50, 50, 40), [50] * 4

STUDY = 'analysis = "harmonisation"\nfeatures = "images"\nterms = ["age", "sex"]\n'

PEER = """
import sys
from pathlib import Path
import nibabel as nib, numpy as np, pandas as pd
from neuroHarmonize import harmonizationLearn

data, out = map(Path, sys.argv[1:])
sites = sorted(data.iterdir())
people = pd.concat(pd.read_csv(site / "subjects.csv").assign(SITE=site.name) for site in sites)
images = [nib.load(data / p.SITE / "maps" / f"{p.subject}.nii") for p in people.itertuples()]
rows = np.array([np.asarray(image.dataobj, float).ravel() for image in images])
covariates = people[["SITE", "age"]].assign(male=1.0 * (people.sex == "M")).reset_index(drop=True)
_, rows = harmonizationLearn(rows, covariates)
out.mkdir()
for subject, image, own in zip(people.subject, images, rows.astype(np.float32)):
    nib.save(nib.Nifti1Image(own.reshape(image.shape), image.affine), out / f"{subject}.nii")
"""
"""Its quickest use: no mask, no spline, and the harmonised rows that the fit itself returns."""


def cost(*arguments: str | Path) -> tuple[float, float, float]:
    """Python's seconds from start to exit, those of the processor, and its peak gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main(folder: Path) -> None:
    """Print both commands' costs, and how far their images differ."""
    data, study = folder / "data", folder / "study.toml"
    Brains(SHAPE, stripped=False).write(data, SITES)
    study.write_text(STUDY)
    row(f"{sum(SITES)} people × {np.prod(SHAPE):,} voxels", "Seconds", "Of the processor", "GB")
    row("MULTIBRAIN", *cost("-m", "multibrain", "simulate", study, data, "--out", folder / "ours"))
    row("neuroHarmonize", *cost("-c", PEER, data, folder / "theirs"))
    largest = max(
        np.abs(
            np.subtract(*(nib.load(p).dataobj for p in (path, folder / "theirs" / path.name)))
        ).max()
        for path in folder.glob("ours/sites/*/harmonised/*.nii")
    )
    print(f"\nThe images differ by at most {largest:.0e}.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
