"""The mean and spread of a clinical number of unknown size, from three noisy sums."""

import numpy as np

from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import Budget, ask_noisy
from multibrain_core.statistics.protected.target import TargetHistogram, TargetPowers
from multibrain_core.values import Array

_MAGNITUDES = np.logspace(-10, 15, 26, base=4)
LADDER: Array = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
"""Edges from a millionth to a thousand million, of either sign, with one bin around zero."""

OCCUPIED = 3.75
"""Standard deviations of noise, which an empty rung of the ladder passes in 1 of 200 studies."""

POWERS_SHARE = 0.4
POWERS_BOUND = 1.12
"""The longest that a person's two powers can be."""

BINS = 16
RADIUS = 3
"""Rough standard deviations, beyond which a value counts as no further out."""


async def target_scale(plan: Plan, budget: Budget) -> Target:
    """Find the target's order of magnitude, then its rough quantiles, and then its moments."""
    people = plan.people(plan.everyone)

    async def histogram(edges: Array) -> tuple[Array, float]:
        statistic = TargetHistogram(
            mu=budget.share((1 - POWERS_SHARE) / 2).mu, bound=1, edges=edges
        )
        ((counts, variance),) = await ask_noisy(statistic, [plan.everyone], plan)
        return counts, np.sqrt(variance)

    counts, noise = await histogram(LADDER)
    rungs = np.flatnonzero(counts[1:-1] >= min(OCCUPIED * noise, counts[1:-1].max()))
    low, high = LADDER[rungs[0]], LADDER[rungs[-1] + 1]
    edges = np.linspace(min(low / 2, 2 * low), max(high / 2, 2 * high), BINS + 1)

    counts, _ = await histogram(edges[1:-1])
    cumulative = np.append(0, np.cumsum(_nearest_counts(counts, people))) / people
    low, high = np.interp([0.1, 0.9], cumulative, edges)
    centre, radius = (low + high) / 2, RADIUS * (high - low) / 2.56  # As for a Gaussian.

    statistic = TargetPowers(
        mu=budget.share(POWERS_SHARE).mu, bound=POWERS_BOUND, centre=centre, radius=radius
    )
    ((sums, variance),) = await ask_noisy(statistic, [plan.everyone], plan)
    mean, square = 2 * sums[0] / people, (sums[1] / people + 1) / 2
    # Among few people the noise outweighs these sums, and the quantiles are the better guide.
    noise = variance / people**2
    mean *= _trust(4 * noise, (0.5 / RADIUS) ** 2)
    rough = RADIUS**-2
    square = rough + (square - rough) * _trust(noise / 4, (0.5 * rough) ** 2)
    spread = np.sqrt(max(square - mean**2, rough / 4))
    return Target(centre=centre + radius * mean, scale=radius * spread)


def variance_error(people: int, budget: Budget) -> float:
    """The variance of the error in the target's squared scale, relative to its square."""
    return (RADIUS**2 * POWERS_BOUND / budget.share(POWERS_SHARE).mu / people) ** 2


def _trust(noise: float, prior: float) -> float:
    """The weight of a noisy measurement against a guess, given the variances of both."""
    return prior / (prior + noise)


def _nearest_counts(counts: Array, people: int) -> Array:
    """The nearest counts that are not negative and add up to the people."""
    excess = (np.cumsum(np.sort(counts)[::-1]) - people) / np.arange(1, len(counts) + 1)
    return np.maximum(counts - excess.max(), 0)
