"""The studies that are timed, and the generated data that they run on."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from multibrain_simulations.cohort import generate
from multibrain_simulations.volumes import Brains

SEED = 18

LEVELS = 'levels = { diagnosis = ["control", "patient"] }\n'
CONTROLS = 'reference = { diagnosis = "control" }\n'

ANALYSES = {
    "prediction": 'target = "age"\n',
    "association": 'analysis = "association"\nterms = ["diagnosis", "age", "sex"]\n'
    f'test = ["diagnosis"]\n{LEVELS}',
    "normative": f'analysis = "normative"\nterms = ["spline(age)", "sex"]\n{CONTROLS}',
    "brain-age": 'analysis = "brain-age"\ntarget = "age"\n'
    f'terms = ["diagnosis", "spline(age)", "sex"]\n{CONTROLS}{LEVELS}',
    "harmonisation": 'analysis = "harmonisation"\nterms = ["age", "sex"]\n',
}
"""The usual study of each analysis, less its features. All that use the diagnosis protect it."""

THICKNESS = 'features = ["*_thickness"]\n'
IMAGES = 'features = "images"\n'


def study_file(work: Path, text: str) -> Path:
    """A study file with this text."""
    path = work / f"{sha256(text.encode()).hexdigest()[:8]}.toml"
    path.write_text(text)
    return path


@dataclass(frozen=True)
class TableInput:
    """Sites of one size with regional thickness, and a clinic as large that takes no part."""

    sites: int
    people: int
    """At each site."""
    columns: int
    levels: int = 0
    """Of a further column, `centre`."""

    def __str__(self) -> str:
        levels = f", {self.levels} levels" if self.levels else ""
        return f"{self.sites} × {self.people:,} × {self.columns:,}{levels}"

    def write(self, work: Path) -> Path:
        """The folder of site folders, beside `clinic`. They are written once."""
        folder = work / f"tables-{self.sites}-{self.people}-{self.columns}-{self.levels}"
        if not (folder / "clinic").exists():
            cohort = generate([self.people] * (self.sites + 1), regions=self.columns, seed=SEED)
            for table in cohort.tables.values() if self.levels else ():
                table["centre"] = [f"c{row % self.levels}" for row in range(self.people)]
            cohort.write(folder / "sites")
            (folder / "sites" / [*cohort.tables][-1]).rename(folder / "clinic")
        return folder / "sites"

    def tenfold(self, what: str) -> Self:
        """The same with ten times the sites, people, columns or levels."""
        return type(self)(**vars(self) | {what: 10 * getattr(self, what)})


@dataclass(frozen=True)
class ImageInput:
    """Sites of one size with plain NIfTI volumes, of which every voxel varies."""

    sites: int
    people: int
    """At each site."""
    shape: tuple[int, int, int]

    def __str__(self) -> str:
        return f"{self.sites} × {self.people:,} × {np.prod(self.shape):,}"

    def write(self, work: Path) -> Path:
        """The folder of site folders, which is written once."""
        folder = work / "-".join(map(str, ("images", self.sites, self.people, *self.shape)))
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            Brains(self.shape, stripped=False).write(partial, [self.people] * self.sites)
            partial.rename(folder)
        return folder
