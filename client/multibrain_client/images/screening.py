"""Rule 1 for a block of voxels: what a site may add to everyone's totals, and those sums."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multibrain_core.images.blocks import RANGE
from multibrain_core.policy import Policy
from multibrain_core.singling import FEWEST_TO_JUDGE, is_flat
from multibrain_core.values import Array, Bulk, Mask

TILE = 2**18
"""Numbers worked on at a time, few enough to stay in a core's cache."""


@dataclass(frozen=True)
class Screened:
    unsafe: Mask
    moments: Array
    """(2, voxels): the sum and the sum of squares."""

    @classmethod
    def of(cls, values: Bulk, policy: Policy, group_people: int, unit: float) -> Self:
        people, voxels = values.shape
        mean, high, low, sums, squares = np.empty((5, voxels), np.float32)
        repeats, ones = np.empty(voxels, np.uint16), np.ones(people, np.float32)
        for start in range(0, voxels, width := max(TILE // people, 256)):
            tile = values[:, (part := slice(start, start + width))]
            tile.max(axis=0, out=high[part])
            tile.min(axis=0, out=low[part])
            mean[part] = ones @ tile / people
            # Single precision needs deviations, where the mean is large beside the spread.
            deviations = tile - mean[part]
            sums[part], squares[part] = ones @ deviations, np.einsum("ij,ij->j", *[deviations] * 2)
            equal = (tile[1:] == tile[:-1]).view(np.uint8)
            equal.sum(axis=0, dtype=repeats.dtype, out=repeats[part])

        unsafe = np.maximum(high, -low) > RANGE * unit
        if people >= FEWEST_TO_JUDGE:
            unsafe |= high == low
            # Each person who differs from the rest ends at most two runs of equal neighbours.
            a_few = policy.a_few(people)
            doubtful = np.flatnonzero(~unsafe & (repeats >= people + 1 - 2 * np.ceil(a_few)))
            unsafe[doubtful] = is_flat(values[:, doubtful], a_few)
        if not policy.open:
            # The other people of the group are taken to vary as those here do.
            largest = np.maximum(high - mean, mean - low) ** 2
            unsafe |= largest * (people - 1) > (squares - largest) * (group_people - 1)
        centre = mean.astype(float)
        total = people * centre + sums
        return cls(unsafe, np.array([total, squares + centre * (total + sums)]))
