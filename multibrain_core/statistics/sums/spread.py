"""How widely a numeric target varies at one site."""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.sample import MemberSample, Reads
from multibrain_core.statistics.base import Reach, Statistic
from multibrain_core.statistics.releases import Releases, Scalars, Sizes
from multibrain_core.statistics.sums.moments import about_a_few
from multibrain_core.values import Array


class Deviations(NamedTuple):
    """The summed absolute deviations of the target from its mean at one site."""

    sums: Array
    """Σ |u − mean| for each of the target's columns; zero where that would be about a few."""


class TargetSpread(Statistic[Deviations]):
    """The site's mean absolute deviation of the target, and of its log.

    Squares would let one extreme label dominate, and would add up to an entry of the group's
    matrix, so that a withheld one could be had by subtraction.
    """

    kind: Literal["target-spread"] = "target-spread"
    total = Deviations
    reach = Reach.SITE
    reads = Reads.TARGET
    by_class = True

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(sizes.outcomes)}

    def compute(self, sample: MemberSample) -> Deviations:
        outcomes = sample.outcomes
        sums = np.abs(outcomes - outcomes.mean(axis=0)).sum(axis=0)
        return Deviations(np.where(about_a_few(sample)[sample.x.shape[1] :], 0, sums))
