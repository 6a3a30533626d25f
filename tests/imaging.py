"""Lay generated images out as site folders, with nibabel alone, and run studies on them."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import nibabel as nib
import numpy as np
import pandas as pd
from helpers import Finished

from multibrain_core.study.schema import Study
from multibrain_simulations.simulation import read_sites, simulate
from multibrain_simulations.volumes import Brains

SMALL = Brains((14, 16, 12))


def image_study(**settings):
    usual = {"target": "age", "features": "images", "methods": ["pooled"], "release": "exact"}
    return Study(**usual | settings)


@dataclass
class Imaged:
    brains: Brains
    people: dict[str, pd.DataFrame]
    rows: dict[str, np.ndarray]

    @classmethod
    def of(cls, brains=SMALL, sizes=(40, 40, 40)):
        people = {f"site{i}": brains.people(i, size) for i, size in enumerate(sizes)}
        rows = [np.array(list(brains.images(i, t))) for i, t in enumerate(people.values())]
        return cls(brains, people, dict(zip(people, rows, strict=True)))

    @property
    def affine(self):
        return np.array(self.brains.geometry.grids[0].affine)

    def image(self, row):
        return nib.Nifti1Image(row.reshape(self.brains.shape, order="F"), self.affine)

    def write(self, folder, change=lambda image: image, only=None):
        for site in only or self.people:
            (folder / site / "maps").mkdir(parents=True, exist_ok=True)
            self.people[site].to_csv(folder / site / "subjects.csv", index=False)
            (folder / site / "site.toml").write_text('images = "maps/{subject}.nii"\n')
            for subject, row in zip(self.people[site].subject, self.rows[site], strict=True):
                nib.save(change(self.image(row)), folder / site / "maps" / f"{subject}.nii")
        return folder

    def tables(self):
        names = [f"v{number:06}" for number in range(np.prod(self.brains.shape))]
        return {
            site: pd.concat(
                [people, pd.DataFrame(self.rows[site].astype(float), columns=names)], axis=1
            )
            for site, people in self.people.items()
        }


def run_folders(study, data, policy=None):
    out = Path(mkdtemp(dir=data.parent))
    return Finished(simulate(study, read_sites(data, study), out, policy), out)


def volume(path):
    return np.asarray(nib.load(path).dataobj).ravel(order="F")
