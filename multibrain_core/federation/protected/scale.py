"""The rough centre and spread of a clinical number of unknown size, from three noisy histograms."""

import numpy as np

from multibrain_core.data.sample import Target
from multibrain_core.errors import InputError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import Budget, ask_noisy
from multibrain_core.statistics.protected.target import TargetHistogram
from multibrain_core.study.consistency import EXACT
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

_MAGNITUDES = np.logspace(-10, 15, 26, base=4)
LADDER: Array = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
"""Edges from a millionth to a thousand million, of either sign, with one bin around zero."""

OCCUPIED = 4.5
"""Standard deviations of noise, which an empty rung of the ladder passes in 1 of 5,000 studies."""

BINS, ZOOMS = 12, 2
"""Each further histogram spans the deciles that the one before gave, and a little more."""

CROWDED = 0.75
"""With this share of people in one narrow bin, the deciles may say nothing of the others."""


async def target_scale(study: Study, plan: Plan, budget: Budget) -> Target:
    """Find the target's order of magnitude, and then its first and last deciles.

    Every later total cuts the target off a few such spreads from its centre. One that is the same
    in most people is refused, as the cut would take off nearly all that varies.
    """
    people = plan.people(plan.everyone)

    async def histogram(edges: Array) -> tuple[Array, float]:
        statistic = TargetHistogram(mu=budget.share(1 / (1 + ZOOMS)).mu, bound=1, edges=edges)
        ((counts, variance),) = await ask_noisy(statistic, [plan.everyone], plan)
        return counts, np.sqrt(variance)

    counts, noise = await histogram(LADDER)
    rungs = np.flatnonzero(counts[1:-1] >= min(OCCUPIED * noise, counts[1:-1].max()))
    low, high = LADDER[rungs[0]], LADDER[rungs[-1] + 1]
    start, stop = min(low / 2, 2 * low), max(high / 2, 2 * high)
    only_zeros, coarse = max(-low, high) <= _MAGNITUDES[0], (stop - start) / BINS
    for _ in range(ZOOMS):
        edges = np.linspace(start, stop, BINS + 1)
        shares = _nearest_counts((await histogram(edges[1:-1]))[0], people) / people
        low, high = np.interp([0.1, 0.9], np.append(0, np.cumsum(shares)), edges)
        start, stop = low - (high - low) / 4, high + (high - low) / 4
    if only_zeros or (shares.max() > CROWDED and high - low < coarse):
        raise InputError(
            f"Column {study.target!r} has about the same value in most people, as far as shows "
            "through the noise of protection; if it holds codes or stages, list them under "
            f"""{"[levels]" if study.terms else "'classes'"}, or else add people or {EXACT}."""
        )
    return Target(centre=(low + high) / 2, scale=(high - low) / 2.56)  # As for a Gaussian.


def _nearest_counts(counts: Array, people: int) -> Array:
    """The nearest counts that are not negative and add up to the people."""
    excess = (np.cumsum(np.sort(counts)[::-1]) - people) / np.arange(1, len(counts) + 1)
    return np.maximum(counts - excess.max(), 0)
