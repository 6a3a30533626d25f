"""What values are placed on: a hemisphere's mesh, and named regions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine

from multibrain_core.images.geometry import Geometry, Grid
from multibrain_core.study.column_names import canonical_column
from multibrain_core.values import Array, Indices, VoxelArray

_SIDE = re.compile(r"^(?:ctx_)?([lr])(?:h|eft|ight)?_")


@dataclass(frozen=True, eq=False)
class Hemisphere:
    """A mesh, with x to the right, y to the front and z to the top."""

    points: Array
    faces: Indices
    sulci: Array | None = None
    """Positive in the depth of a sulcus."""


@dataclass(frozen=True, eq=False)
class Parcellation:
    """Numbered and named regions of a volume, or of both hemispheres. 0 is no region."""

    geometry: Geometry
    labels: VoxelArray
    names: dict[int, str]
    standard: bool = False
    """Whether they are the standard brain's, and not a study's own."""

    def place(self, columns: Iterable[str]) -> dict[str, dict[str, int]]:
        """For each measure, the region of each column: `lh_insula_area` is of the measure `area`.

        A column that is just a region's name has the measure "". Others are left out.
        """
        measures: dict[str, dict[str, int]] = defaultdict(dict)
        for column in columns:
            name = _key(column)
            region, _, measure = name.rpartition("_")
            if name in self._numbers:
                measures[""][column] = self._numbers[name]
            elif region in self._numbers and measure.isalpha():
                measures[measure][column] = self._numbers[region]
        return dict(measures)

    def paint(self, values: dict[int, float]) -> VoxelArray:
        """A map with each region's value, and NaN elsewhere."""
        painted = np.full(len(self.labels), np.nan, np.float32)
        inside = np.flatnonzero(np.isin(self.labels, list(values)))
        numbers, region = np.unique(self.labels[inside], return_inverse=True)
        painted[inside] = np.array([values[number] for number in numbers])[region]
        return painted

    def centre(self, number: int) -> Array:
        """The millimetres of the voxel that is nearest to the middle of a volume's region."""
        return middle(np.flatnonzero(self.labels == number), self.geometry.grids[0])[1]

    def name_at(self, place: Array) -> str:
        """The name of a volume's region at these millimetres, or "" if there is none."""
        [grid] = self.geometry.grids
        index = np.linalg.solve(np.array(grid.affine), [*place, 1])[:3].round().astype(int)
        if np.any(index < 0) or np.any(index >= grid.shape):
            return ""
        return self.names.get(self.labels.reshape(grid.shape, order="F")[tuple(index)], "")

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The region that each spelling means. A name that only one side has needs no side."""
        spellings = [
            (spelling, number)
            for number, name in self.names.items()
            for spelling in {_key(name), _key(re.sub("^[lr]h_", "", name))}
        ]
        uses = Counter(spelling for spelling, _ in spellings)
        return {spelling: number for spelling, number in spellings if uses[spelling] == 1}


def middle(voxels: Indices, grid: Grid) -> tuple[int, Array]:
    """Which of some voxels is nearest to their centre, and its millimetres."""
    indices = np.column_stack(np.unravel_index(voxels, grid.shape, order="F"))
    places = apply_affine(np.array(grid.affine), indices)
    nearest = np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()
    return voxels[nearest], places[nearest]


def _key(name: str) -> str:
    """One spelling for `ctx-lh-insula`, `L_insula`, `Left-Insula` and `lh_insula`."""
    return _SIDE.sub(r"\1h_", canonical_column(name))
