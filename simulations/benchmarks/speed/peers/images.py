"""Analyses of pooled images, from files to files.

python -m benchmarks.speed.peers.images FUNCTION DATA OUT
"""

import sys
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.speed.peers.tables import design, read

CHUNK = 2**17


def pooled_rows(data: Path) -> tuple[Any, pd.DataFrame]:
    """All sites' voxels as one matrix, and the table of their people."""
    people = _people(data)
    rows = np.empty((len(people), np.prod(_first(people).shape)), np.float32)
    for row, path in zip(rows, people.PATH, strict=True):
        row[:] = np.asarray(nib.load(path).dataobj).ravel(order="F")
    return rows, people


def ridge(data: Path, out: Path) -> None:
    """Pooling at its cheapest: one penalty, no scaling, and no copy that can be avoided."""
    from sklearn.linear_model import Ridge

    rows, people = pooled_rows(data)
    for site in people.site.unique():
        held = (people.site == site).to_numpy()
        model = Ridge(alpha=1000, copy_X=False).fit(rows[~held], people.age[~held])
        print(np.abs(model.predict(rows[held]) - people.age[held]).mean())
    Ridge(alpha=1000, copy_X=False).fit(rows, people.age)


def association(data: Path, out: Path) -> None:
    """Maps of effect, t and q. nilearn fits a chunk at a time, as all at once it needs 24 GB."""
    from nilearn.glm import OLSModel
    from scipy.stats import false_discovery_control, t

    rows, people = pooled_rows(data)
    model = OLSModel(terms := design(people))
    contrast, starts = np.eye(terms.shape[1])[0], range(0, rows.shape[1], CHUNK)
    tests = [model.fit(rows[:, at : at + CHUNK]).Tcontrast(contrast) for at in starts]
    maps = {name: np.concatenate([getattr(e, name) for e in tests]) for name in ("effect", "t")}
    maps["q"] = false_discovery_control(2 * t.sf(np.abs(maps["t"]), model.df_residuals))
    _save(maps, _first(people), out)


def harmonisation(data: Path, out: Path) -> None:
    """neuroHarmonize at its quickest, on one array in memory."""
    from neuroHarmonize import harmonizationLearn

    rows, people = pooled_rows(data)
    _, rows = harmonizationLearn(rows.astype(float), _covariates(people))
    _save(dict(zip(people.subject, rows, strict=True)), _first(people), out)


def harmonisation_of_files(data: Path, out: Path) -> None:
    """neuroHarmonize's own way with NIfTI, which compresses each image and saves a mean with it."""
    from neuroHarmonize import harmonizationLearn, harmonizationNIFTI

    people, mask = _people(data), out / "mask.nii"
    first, covariates = _first(people), _covariates(people)
    _save({"mask": np.ones(np.prod(first.shape))}, first, out)
    rows = harmonizationNIFTI.flattenNIFTIs(people, mask, out / "rows.npy")
    model, _ = harmonizationLearn(rows, covariates)
    people["PATH_NEW"] = [f"{out}/{subject}_harmonized.nii.gz" for subject in people.subject]
    harmonizationNIFTI.applyModelNIFTIs(covariates, model, people, mask)


def _people(data: Path) -> pd.DataFrame:
    people = read(data)
    return people.assign(PATH=f"{data}/" + people.site + "/maps/" + people.subject + ".nii")


def _first(people: pd.DataFrame) -> Any:
    return nib.load(people.PATH[0])


def _covariates(people: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"SITE": people.site, "age": people.age, "male": 1.0 * (people.sex == "M")})


def _save(maps: dict[str, Any], like: Any, out: Path) -> None:
    for name, values in maps.items():
        volume = values.astype(np.float32).reshape(like.shape, order="F")
        nib.save(nib.Nifti1Image(volume, like.affine), out / f"{name}.nii")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
