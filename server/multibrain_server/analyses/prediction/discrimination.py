"""Confidence intervals for the AUC and for r, from the totals behind the scores themselves."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import scipy
from scipy.special import ndtri, stdtrit

from multibrain_core.models.metrics import CONSTANT
from multibrain_core.statistics.reporting.validation import Agreement, Separation
from multibrain_core.values import Array
from multibrain_server.analyses.prediction.results import Discrimination
from multibrain_server.results import CONFIDENCE, Interval

EDGE = 1e-9
"""How far inside its range a perfect score is taken to be, where its variance vanishes."""


class _Auc:
    """The AUC of some sites. Its interval inverts the score test, as in Newcombe 2006."""

    least, chance = 0.0, 0.5

    def __init__(self, method: int, sites: Sequence[Separation]) -> None:
        ranking = [site for site in sites if np.count_nonzero(site.ranked) > 1]
        self.counts = [site.ranked[site.ranked > 0] for site in ranking]
        self.people = np.array([counts.sum() for counts in self.counts])
        self.totals = np.array([[site.auc[method], site.ranked.sum()] for site in ranking])

    def score(self, totals: Array) -> Array:
        return totals[..., 0] / totals[..., 1]

    def variance(self, auc: float) -> float:
        """Hanley and McNeil's, made symmetric in the classes. Of K classes, K − 1 are free."""
        shape = (1 - auc) / (2 - auc) + auc / (1 + auc)
        each = [
            (1 + (n / 2 - 1) * shape) * np.mean(1 / (counts * (n - counts))) / (len(counts) - 1)
            for n, counts in zip(self.people, self.counts, strict=True)
        ]
        return float(auc * (1 - auc) * (self.people / self.people.sum()) ** 2 @ each)

    def interval(self, auc: float, quantile: float, extra: float) -> Interval:
        def excess(true: float) -> float:
            return (auc - true) ** 2 - quantile**2 * (self.variance(true) + extra)

        lower, upper = (
            scipy.optimize.brentq(excess, auc, end) if excess(end) > 0 else end
            for end in (0.0, 1.0)
        )
        return lower, upper


class _Correlation:
    """r within some sites. Its interval is symmetric in Fisher's z."""

    least, chance = -1.0, 0.0

    def __init__(self, method: int, sites: Sequence[Agreement], people: Sequence[float]) -> None:
        totals = np.array(
            [[s.products[method], s.predicted_squares[method], s.true_squares] for s in sites]
        )
        varying = totals[:, 1] * totals[:, 2] > CONSTANT
        self.people, self.totals = np.array(people)[varying], totals[varying]
        self.spreads = totals[:, 1].sum() * totals[:, 2].sum()

    def score(self, totals: Array) -> Array:
        return totals[..., 0] / np.sqrt(totals[..., 1] * totals[..., 2])

    def variance(self, r: float) -> float:
        """Sites of a wide spread weigh more, so uneven sites count as fewer people."""
        each = self.totals[:, 1] * self.totals[:, 2] / np.maximum(self.people - 3, 1)
        return float((1 - r**2) ** 2 * each.sum() / self.spreads)

    def interval(self, r: float, quantile: float, extra: float) -> Interval:
        half = quantile * np.sqrt(self.variance(r) + extra) / (1 - r**2)
        return np.tanh(np.arctanh(r) - half), np.tanh(np.arctanh(r) + half)


def discrimination(
    method: int,
    estimate: float,
    sites: Sequence[Agreement] | Sequence[Separation],
    people: Sequence[float],
    folds: int,
    noise: float = 0.0,
) -> Discrimination | None:
    """The intervals of a method's AUC or r, given the totals of sites that share no one.

    `noise` is any variance that the estimate has beyond that of sampling people.
    """
    score = (
        _Auc(method, cast(Sequence[Separation], sites))
        if isinstance(sites[0], Separation)
        else _Correlation(method, cast(Sequence[Agreement], sites), people)
    )
    if not len(score.people):
        return None
    estimate = float(np.clip(estimate, score.least + EDGE, 1 - EDGE))
    tail, sampling = (1 + CONFIDENCE) / 2, score.variance(estimate)
    over_sites = None
    if len(score.people) > 1:
        # A jackknife over sites, with the weights and the widening of `verdict.difference`.
        shares, total = score.people / score.people.sum(), score.totals.sum(axis=0)
        between = (1 - shares) @ (score.score(total - score.totals) - score.score(total)) ** 2
        variance = max(between, sampling) * (1 + 1 / (folds - 1))
        quantile = stdtrit(max(1 / np.sum(shares**2) - 1, 1), tail)
        over_sites = score.interval(estimate, quantile, variance - sampling + noise)
    return Discrimination(
        over_people=score.interval(estimate, ndtri(tail), noise),
        over_sites=over_sites,
        z=(estimate - score.chance) / np.sqrt(score.variance(score.chance) + noise),
        noise=noise / (sampling + noise),
    )
