"""Rule 1 for a block of voxels: what a site may add to everyone's totals, and those sums."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multibrain_core.images.blocks import RANGE
from multibrain_core.privacy.identifying_columns import FEWEST_TO_JUDGE, is_flat
from multibrain_core.privacy.policy import Policy
from multibrain_core.values import Array, Indices, Mask, VoxelArray

TILE = 2**19
"""Numbers screened at a time, few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Screened:
    """The voxels of a block that may not enter a total, and every voxel's moments."""

    unsafe: Mask
    wild: Mask
    """Those of them where one person's value outweighs the rest of the group."""
    moments: Array
    """(2, voxels): the sum and the sum of squares."""

    @classmethod
    def of(cls, values: VoxelArray, policy: Policy, group_people: int, unit: float) -> Self:
        people, tiles = len(values), np.array_split(values, values.size // TILE + 1, axis=1)
        mean, sums, squares, largest, equal = np.hstack([_summary(tile) for tile in tiles])

        unsafe = np.abs(mean) + np.sqrt(largest) > RANGE * unit / 2
        unsafe[unsafe] = np.abs(values[:, np.flatnonzero(unsafe)]).max(axis=0) > RANGE * unit
        if people >= FEWEST_TO_JUDGE:
            unsafe |= people * squares <= sums**2  # Only if all deviations are the same.
            # Spares most voxels a sort: whoever differs from the rest spoils only one pair.
            a_few = policy.a_few(people)
            if len(doubtful := np.flatnonzero(~unsafe & (equal > people // 2 - a_few))):
                unsafe[doubtful] = is_flat(values[:, doubtful], a_few)
        wild = np.zeros_like(unsafe)
        if not policy.open:
            # The other people of the group are taken to vary as those here do.
            wild = largest * (people - 1) > (squares - largest) * (group_people - 1)
        centre = mean.astype(float)
        total = people * centre + sums
        return cls(unsafe | wild, wild, np.array([total, squares + centre * (total + sums)]))


def tamed(values: VoxelArray) -> tuple[Indices, VoxelArray]:
    """For each voxel, whose value is wildest, and the nearest to it in the range of the others.

    That stands in for it. Setting the voxels aside would draw a lesion as a hole in the mask.
    """
    wildest = np.abs(values - values.mean(axis=0)).argmax(axis=0)
    own = values[wildest, np.arange(len(wildest))]
    return wildest, own.clip(*np.sort(values, axis=0)[[1, -2]])


def _summary(tile: VoxelArray) -> VoxelArray:
    """Each voxel's mean, sum of deviations and of their squares, largest square and equal pairs.

    Single precision needs deviations, where the mean is large beside the spread.
    """
    ones, pairs = np.ones(len(tile), np.float32), len(tile) // 2
    mean = ones @ tile / len(tile)
    same = (tile[:pairs] == tile[pairs : 2 * pairs]).view(np.uint8)
    equal = same.sum(axis=0, dtype=np.min_scalar_type(pairs))
    deviations = tile - mean
    sums = ones @ deviations
    squares = np.square(deviations, out=deviations)
    return np.array([mean, sums, ones @ squares, squares.max(axis=0), equal], np.float32)
