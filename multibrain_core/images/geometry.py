"""Where an image's voxels lie, and how to put them in another image's order."""

from collections import Counter
from contextlib import suppress
from itertools import product
from math import comb, prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from multibrain_core.errors import InputError, listed
from multibrain_core.values import Array, Value, VoxelArray

MOST_VOXELS = 2**27
"""As many as 512 × 512 × 512."""

TOLERANCE = 0.01
"""Millimetres. Headers hold single precision, and tools round them differently."""

MOST_CANDIDATES = 8
"""Raw scans each have their own grid, and are refused without comparing every pair."""

COMMON_SPACE = (
    "every image must be on one grid in a common space, so register raw scans to a template "
    "such as MNI152 or fsaverage and resample them alike"
)

LEFT, RIGHT = "CortexLeft", "CortexRight"

Suffix = Literal[".dscalar.nii", ".nii", ".nii.gz", ".mgh", ".mgz", ".gii", ""]
"""A FreeSurfer surface map, such as lh.thickness, has none."""

Row = tuple[float, float, float, float]


class Grid(Value):
    """The voxels of one file."""

    suffix: Suffix | Literal[".csv"]
    """The format in which maps on this grid are written."""
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)]
    """Three lengths for a volume, and one for a surface."""
    affine: tuple[Row, Row, Row, Row] | None = None
    """From a volume's indices to millimetres."""
    space: int = 2
    """NIfTI's code for what those millimetres refer to."""
    parts: tuple[str, ...] = ()
    """The hemisphere of a surface, if its file tells, or the structures of CIFTI in their order."""
    cifti: str = ""
    """The XML that says which of those structures' vertices and voxels the file holds."""
    mesh: str = ""
    """The surface's name, where the number of vertices does not tell it."""
    parcels: tuple[str, ...] = ()
    """Their sorted names, if the values are those of parcels and not of voxels."""
    pairs: bool = False
    """Whether each value is of a pair of the parcels, in the order of the upper triangle."""

    @property
    def size(self) -> int:
        """The number of voxels or vertices."""
        return prod(self.shape)

    def carry(self, values: VoxelArray, onto: "Grid") -> VoxelArray:
        """These voxels in the order of a grid that has the same ones, on flipped or moved axes."""
        if (turn := self.turn(onto)) is None:
            return values
        axes, steps = turn
        volume = values.reshape(self.shape, order="F").transpose(axes)
        return volume[tuple(slice(None, None, step) for step in steps)].ravel(order="F")

    def turn(self, onto: "Grid") -> tuple[list[int], list[int]] | None:
        """For each axis of `onto`, ours and its direction. None if they agree as they are."""
        if self.affine is None or onto.affine is None:
            if self.size != onto.size or self.affine or onto.affine or self.pairs != onto.pairs:
                raise InputError(f"it has {self}, against {onto}")
            if unshared := sorted(set(self.parcels) ^ set(onto.parcels)):
                raise InputError(f"only one of the two has the parcels {listed(unshared)}")
            return None
        ours, theirs = np.array(self.affine), np.array(onto.affine)
        cosines = _unit(theirs).T @ _unit(ours)
        axes = np.abs(cosines).argmax(axis=1)
        if len(set(axes)) < 3 or tuple(np.take(self.shape, axes)) != onto.shape:
            raise InputError(f"it has {self}, against {onto}")
        steps = np.sign(cosines[range(3), axes]).astype(int)
        corners = np.array(list(product(*((0, length - 1) for length in onto.shape))))
        same = np.where(steps > 0, corners, np.array(onto.shape) - 1 - corners)[:, axes.argsort()]
        apart = np.linalg.norm(_placed(same, ours) - _placed(corners, theirs), axis=1).max()
        if apart > TOLERANCE:
            raise InputError(f"its voxels lie up to {apart:.3g} mm from their counterparts")
        turn = axes.tolist(), steps.tolist()
        return None if turn == ([0, 1, 2], [1, 1, 1]) else turn

    def __str__(self) -> str:
        if self.parcels:
            among = f"{self.size} connections between " if self.pairs else ""
            return f"{among}{len(self.parcels)} parcels ({listed(self.parcels, 3)})"
        return " × ".join(map(str, self.shape)) + (" voxels" if self.affine else " vertices")

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if self.size > MOST_VOXELS or len(self.shape) != (3 if self.affine else 1):
            raise ValueError("is too large, or neither a volume nor a surface")
        count = len(self.parcels)
        if count and self.size != (comb(count, 2) if self.pairs else count):
            raise ValueError("has not one value for each of its parcels or their pairs")
        return self


class Geometry(Value):
    """A person's files end to end: one, or a left and a right hemisphere."""

    grids: Annotated[tuple[Grid, ...], Field(min_length=1, max_length=2)]

    @property
    def size(self) -> int:
        """The number of voxels or vertices in all files."""
        return sum(grid.size for grid in self.grids)

    @property
    def parts(self) -> tuple[str, ...]:
        """The hemispheres or structures in order, or none if any file does not tell its own."""
        known = all(grid.parts for grid in self.grids)
        return tuple(part for grid in self.grids for part in grid.parts) if known else ()

    def split(self, values: VoxelArray) -> list[VoxelArray]:
        """One person's values, cut into a piece for each file."""
        return np.split(values, np.cumsum([grid.size for grid in self.grids[:-1]], dtype=int))

    def differs_in_order(self, other: "Geometry") -> bool:
        """Whether the other geometry orders its voxels differently.

        Raises InputError unless the two have the same voxels.
        """
        if self == other:
            return False
        if self.parts and other.parts and self.parts != other.parts:
            raise InputError(f"it has {listed(self.parts)}, against {listed(other.parts)}")
        ours, theirs = ({grid.mesh for grid in each.grids} - {""} for each in (self, other))
        if ours and theirs and ours != theirs:
            raise InputError(f"it is on the mesh {listed(ours)}, against {listed(theirs)}")
        if len(self.grids) == len(other.grids):
            turns = [a.turn(b) for a, b in zip(self.grids, other.grids, strict=True)]
            return any(turns)
        # CIFTI holds both hemispheres in one file.
        if self.size != other.size or any(grid.affine for grid in (*self.grids, *other.grids)):
            raise InputError(f"it has {self}, against {other}")
        return False

    def carry(self, values: VoxelArray, onto: "Geometry") -> VoxelArray:
        """These voxels in the order of another geometry that has the same ones."""
        if not self.differs_in_order(onto):
            return values
        pieces = zip(self.grids, self.split(values), onto.grids, strict=True)
        return np.concatenate([grid.carry(piece, other) for grid, piece, other in pieces])

    def __str__(self) -> str:
        return " and ".join(map(str, self.grids))


def most_usual(geometries: list[Geometry]) -> Geometry:
    """The geometry that most others agree with, and of those, that fewest must be turned for."""
    counts = Counter(geometries)

    def support(candidate: Geometry) -> tuple[int, int]:
        agreeing = turned = 0
        for other, count in counts.items():
            with suppress(InputError):
                turned += count * other.differs_in_order(candidate)
                agreeing += count
        return agreeing, -turned

    return max((each for each, _ in counts.most_common(MOST_CANDIDATES)), key=support)


def _unit(affine: Array) -> Array:
    return affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)


def _placed(indices: Array, affine: Array) -> Array:
    return indices @ affine[:3, :3].T + affine[:3, 3]
