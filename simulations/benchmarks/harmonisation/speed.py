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

PEOPLE = """
import sys
from pathlib import Path
import nibabel as nib, numpy as np, pandas as pd
from neuroHarmonize import harmonizationLearn, harmonizationNIFTI as nifti

data, out = map(Path, sys.argv[1:])
tables = (pd.read_csv(s / "subjects.csv").assign(SITE=s.name) for s in sorted(data.iterdir()))
people = pd.concat(tables, ignore_index=True)
people["PATH"] = [f"{data}/{p.SITE}/maps/{p.subject}.nii" for p in people.itertuples()]
people["PATH_NEW"] = [f"{out}/{subject}.nii" for subject in people.subject]
covariates = people[["SITE", "age"]].assign(male=1.0 * (people.sex == "M"))
out.mkdir()
"""

PEERS = {
    "neuroHarmonize, by its functions for NIfTI": """
first, mask = nib.load(people.PATH[0]), out / "mask.nii"
nib.save(nib.Nifti1Image(np.ones(first.shape, np.int8), first.affine), mask)
model, _ = harmonizationLearn(nifti.flattenNIFTIs(people, mask, out / "rows.npy"), covariates)
people["PATH_NEW"] = people.PATH_NEW.str.replace(".nii", "_harmonized.nii.gz")
nifti.applyModelNIFTIs(covariates, model, people, mask)
""",
    "neuroHarmonize, on one array in memory": """
images = [nib.load(path) for path in people.PATH]
rows = np.array([np.asarray(image.dataobj, float).ravel() for image in images])
_, rows = harmonizationLearn(rows, covariates)
for path, image, own in zip(people.PATH_NEW, images, rows.astype(np.float32)):
    nib.save(nib.Nifti1Image(own.reshape(image.shape), image.affine), path)
""",
}
"""Its own way with images, which compresses them and saves a mean with each, and the quickest."""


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
    for number, (name, script) in enumerate(PEERS.items()):
        row(name, *cost("-c", PEOPLE + script, data, theirs := folder / f"peer{number}"))
    largest = max(
        np.abs(np.subtract(*(nib.load(p).dataobj for p in (path, theirs / path.name)))).max()
        for path in folder.glob("ours/sites/*/harmonised/*.nii")
    )
    print(f"\nThe images differ by at most {largest:.0e}.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
