"""What the coordinator and the sites agree on about one block of voxels."""

from collections.abc import Iterator
from typing import Protocol, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from multibrain_core.values import Array, Indices, Mask, Value, VoxelArray

MOST_BLOCK = 2**17
"""Voxels in a block, which bounds the size of a message."""

MOST_NUMBERS = 2**23
"""In a message, and in a block of a site's people: 32 MB."""

RANGE = 256
"""A voxel is set aside if it is this many times the brighter voxels of a usual image."""

NO_VOXELS = (
    "Every voxel was set aside, as outside the mask, constant or wild at some site; "
    "check that the sites' images cover the same part of the brain."
)

Rows = slice | np.ndarray


class VoxelRange(Value):
    """Consecutive voxels of an image, from `start` up to but not including `stop`."""

    start: NonNegativeInt
    stop: NonNegativeInt

    def __len__(self) -> int:
        return self.stop - self.start

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if not 0 < self.stop - self.start <= MOST_BLOCK:
            raise ValueError(f"a block has 1 to {MOST_BLOCK} voxels")
        return self


def voxel_ranges(size: int, rows: int, fewest: int = 1) -> list[VoxelRange]:
    """An image cut into blocks, for messages or sites of so many rows.

    Rows that are a power of two long would all compete for one part of the processor's cache.
    """
    width = min(MOST_NUMBERS // rows, MOST_BLOCK)
    width = max(width if width % 1024 else width - 80, min(fewest, MOST_BLOCK))
    return [VoxelRange(start=at, stop=min(at + width, size)) for at in range(0, size, width)]


class VoxelBlock(Value):
    """The voxels of a range that the study uses, and how they are standardised."""

    voxel_range: VoxelRange = Field(alias="span")
    kept: VoxelArray
    """Whether each is used. The other arrays have a column for each that is, as in `places`."""
    centre: VoxelArray
    scale: VoxelArray
    slopes: VoxelArray | None = None
    spread: VoxelArray | None = None
    """ComBat's β and σ, if it is among the methods."""

    def standardises_like(self, other: "VoxelBlock") -> bool:
        """Whether the other block has the same voxels, centres and scales."""
        pairs = (self.kept, other.kept), (self.centre, other.centre), (self.scale, other.scale)
        return self.voxel_range == other.voxel_range and all(
            np.array_equal(*pair) for pair in pairs
        )

    @property
    def mean_image(self) -> VoxelArray:
        """The sources' mean over the voxel range, with 0 where no voxel is kept."""
        return self.placed(self.centre)

    def placed(self, values: VoxelArray, out: VoxelArray | None = None) -> VoxelArray:
        """Columns at their voxels in the range. The others stay as in `out`, by default 0."""
        if out is None:
            out = np.zeros((*values.shape[:-1], len(self.kept)), np.float32)
        stays = self.kept[: (count := len(self.centre))]
        np.copyto(out[..., :count], values, where=True if stays.all() else stays)
        out[..., count + np.flatnonzero(self.kept[count:])] = values[..., np.flatnonzero(~stays)]
        return out

    def only(self, columns: Indices) -> "VoxelBlock":
        """The block with only the voxels of these columns kept, and without ComBat's terms."""
        kept, voxels = np.zeros_like(self.kept), places(self.kept)[columns]
        column = np.empty(len(kept), np.intp)
        kept[voxels], column[voxels] = True, columns
        order = column[places(kept)]
        centre, scale = self.centre[order], self.scale[order]
        return VoxelBlock(voxel_range=self.voxel_range, kept=kept, centre=centre, scale=scale)

    def standard(self, values: VoxelArray) -> VoxelArray:
        """The standardised (people, kept voxels) from (people, voxel range).

        They are made in place, unless they are under half of it.
        """
        if (count := len(self.centre)) < len(self.kept) / 2:
            values = values.take(places(self.kept), axis=1)
        else:
            gaps = np.flatnonzero(~self.kept[:count])
            values[:, gaps] = values[:, count + np.flatnonzero(self.kept[count:])]
            values = values[:, :count]
        gain = 1 / self.scale
        for row in values:  # One at a time stays in the processor's cache.
            row -= self.centre
            row *= gain
        return values


class BasisBlock(Value):
    """A block of some directions in the space of standardised voxels."""

    block: VoxelBlock = Field(alias="frame")
    stored: VoxelArray
    step: PositiveFloat = 1

    def rounded(self) -> Self:
        """This block in 16 bits. The rounding errors of many voxels cancel in anyone's score."""
        directions = self.directions
        step = float(max(directions.max(initial=0), -directions.min(initial=0))) / 32767 or 1
        stored = np.empty(directions.shape, np.int16)
        np.rint(directions * (1 / step), out=stored, casting="unsafe")
        return self.replace(stored=stored, step=step)

    @property
    def directions(self) -> VoxelArray:
        """The block's part of the basis: (directions, kept voxels)."""
        if self.stored.dtype == np.float32:
            return self.stored
        return np.multiply(self.stored, self.step, dtype=np.float32)


class Voxels(Protocol):
    """The images of a site's contributing people, as a statistic sees them."""

    @property
    def influence(self) -> Array:
        """(n,): what each person's row is multiplied by where it goes into the basis."""

    @property
    def scores(self) -> Array:
        """(n, k): their products with the sketch, once all of it has come."""

    def unsafe(self, voxel_range: VoxelRange) -> Mask:
        """The voxels outside the mask, and those whose totals would break rule 1."""

    def moments(self, voxel_range: VoxelRange, kept: Mask) -> Array:
        """The sum and the sum of squares: (2, kept voxels in the image's order)."""

    def tiles(self, voxel_range: VoxelRange, kept: Mask) -> Iterator[VoxelArray]:
        """The kept voxels as read, in order, in pieces (n, some) that fit the processor's cache."""

    def standard(self, block: VoxelBlock) -> VoxelArray:
        """The block's standardised values: (n, kept voxels)."""


def rows_of(chosen: Mask) -> Rows:
    """An index of the chosen rows: a slice where that will do, which spares a copy."""
    rows = np.flatnonzero(chosen)
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return slice(rows[0], rows[-1] + 1)
    return rows


def places(kept: Mask) -> Indices:
    """The voxel behind each column of a block. The last voxels fill the gaps that others leave."""
    order = np.arange(count := np.count_nonzero(kept))
    order[~kept[:count]] = count + np.flatnonzero(kept[count:])
    return order
