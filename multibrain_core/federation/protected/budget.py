"""Divide a study's μ among its releases, and ask for one of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.privacy.gaussian import GRID, share_deviation
from multibrain_core.statistics.protected.base import Protected
from multibrain_core.values import Array

SCALE_SHARE = 0.12
"""Of μ², for the rough size of a numeric target. The preparation spends it."""


@dataclass(frozen=True)
class Budget:
    """A μ to spend. Releases over disjoint sets of people can each have all of it."""

    mu: float

    def share(self, part: float) -> "Budget":
        """A part of it. Parts that add up to 1 spend it all."""
        return Budget(float(self.mu * np.sqrt(part)))


class Noisy(NamedTuple):
    """A protected total in its own units, and the variance of the noise on each of its numbers."""

    sums: Array
    variance: float


async def ask_noisy(statistic: Protected, rosters: list[Roster], plan: Plan) -> list[Noisy]:
    """A protected statistic's totals over these rosters, in one round."""
    totals = await ask([Question(statistic, roster) for roster in rosters])
    step, sites = statistic.bound / GRID, (len(plan.sites(roster)) for roster in rosters)
    return [
        Noisy(step * total.sums, count * (step * share_deviation(statistic.mu, count)) ** 2)
        for total, count in zip(totals, sites, strict=True)
    ]
