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
        tiles = np.array_split(values, values.size // TILE + 1, axis=1)
        each = [cls._of_tile(tile, policy, group_people, unit) for tile in tiles]
        return cls(
            *(np.hstack(parts) for parts in zip(*(vars(t).values() for t in each), strict=True))
        )

    @classmethod
    def _of_tile(cls, values: VoxelArray, policy: Policy, group_people: int, unit: float) -> Self:
        people, ones = len(values), np.ones(len(values), np.float32)
        high, low, mean = values.max(axis=0), values.min(axis=0), ones @ values / len(values)
        # Single precision needs deviations, where the mean is large beside the spread.
        deviations = values - mean
        sums, squares = ones @ deviations, np.einsum("ij,ij->j", deviations, deviations)

        unsafe = np.maximum(high, -low) > RANGE * unit
        if people >= FEWEST_TO_JUDGE:
            unsafe |= high == low
            a_few = policy.a_few(people)
            doubtful = np.flatnonzero(~unsafe & _may_be_flat(values, a_few))
            unsafe[doubtful] = is_flat(values[:, doubtful], a_few)
        wild = np.zeros_like(unsafe)
        if not policy.open:
            # The other people of the group are taken to vary as those here do.
            largest = np.maximum(high - mean, mean - low) ** 2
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


def _may_be_flat(values: VoxelArray, a_few: float) -> Mask:
    """Spares most voxels a sort: whoever differs from the rest spoils only one pair of people."""
    pairs = len(values) // 2
    equal = (values[:pairs] == values[pairs : 2 * pairs]).view(np.uint8)
    return equal.sum(axis=0, dtype=np.min_scalar_type(pairs)) > pairs - a_few
