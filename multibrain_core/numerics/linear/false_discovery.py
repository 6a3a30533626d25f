"""Benjamini and Hochberg's q-values, of p-values or of millions of statistics with one null."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from multibrain_core.values import Array, VoxelArray

EXACT, BEYOND = 2**18, 2**16
"""The q-values of the first number of strongest statistics are found, and of this many others."""


def q_values(p: Array) -> Array:
    """For each p-value, the least false discovery rate at which it would be reported."""
    falling, q = np.argsort(p)[::-1], np.empty(len(p))
    q[falling] = np.minimum.accumulate(p[falling] * (len(p) / np.arange(len(p), 0, -1)))
    return q


@dataclass(frozen=True)
class QValues:
    """The q-value as a step function of a statistic's size. Between steps it errs upwards."""

    steps: VoxelArray
    q: VoxelArray
    """Below the first step, and from each on."""

    @classmethod
    def of(cls, sizes: VoxelArray, tests: int, tail: Callable[[Array], Array]) -> Self:
        """`tail` gives the p-value of a size. Any tests beyond the sizes have a p-value of 1."""
        ordered, weaker = np.sort(sizes), max(len(sizes) - EXACT, 0)
        places = np.append(
            np.arange(0, weaker, weaker // BEYOND + 1), np.arange(weaker, len(sizes))
        )
        steps = ordered[places]
        q = np.append(1, tail(steps.astype(float)) * tests / (len(sizes) - places))
        q = np.minimum.accumulate(q).astype(np.float32)
        # Most steps are level, and without them `at` searches a table that fits the cache.
        falls = np.diff(q) < 0
        return cls(steps[falls], q[np.append(True, falls)])

    def at(self, sizes: VoxelArray) -> VoxelArray:
        return self.q[np.searchsorted(self.steps, sizes, side="right")]

    def threshold(self, rate: float) -> float | None:
        """The smallest size whose q-value is under the rate, if any is."""
        passing = self.steps[self.q[1:] < rate]
        return float(passing[0]) if len(passing) else None
