"""The held-out scores of a protected study, over everyone, from one noisy total."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import Budget, ask_noisy
from multibrain_core.federation.protected.target import NoisyTarget
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.models.metrics import CONSTANT, Scores
from multibrain_core.statistics.protected.scores import Expectations, ExpectedScores, NoisyScores
from multibrain_core.statistics.reporting.validation import Agreement, Separation
from multibrain_core.values import Array
from multibrain_server.analyses.prediction.discrimination import discrimination
from multibrain_server.analyses.prediction.results import ClassCalibration, MethodResult
from multibrain_server.analyses.prediction.scoring import LEAST_SPREAD, Scored, reported
from multibrain_server.results import CONFIDENCE

SCORES_SHARE = 0.15
"""Of the μ² that the preparation leaves. The fits have the rest."""

BOUND = {"classes": 1.75, "numbers": 3.3}
"""As multiples of a person's root mean square length. Few are clipped, which would bias a score."""


@dataclass(frozen=True)
class _Totals:
    """The terms' totals, and then the same moved by each independent part of their noise.

    So any score comes as a vector, whose first entry is its value and whose rest show its noise.
    """

    terms: Array
    """(1 + parts, 3, methods, columns)."""
    expected: Expectations
    people: int
    target: Target
    within: Array
    """The target's squares within strata, for each column."""

    @property
    def own(self) -> Array:
        """The loss terms, with the baseline's added back to the others'."""
        differences = self.terms[:, 0]
        return differences + differences[:, :1] * (np.arange(differences.shape[1]) > 0)[:, None]

    @property
    def losses(self) -> Array:
        if not self.target.classes:
            return self.own[..., 0] * self.target.scale / self.people
        brier = self.expected.powers[1].sum(axis=1) - 2 * self.own.sum(axis=2) + self.people
        return brier / self.people / (2 if self.target.width == 2 else 1)

    @property
    def ranking(self) -> Array:
        """The AUC or r of each method."""
        if self.target.classes:
            return 0.5 + np.mean(self.terms[:, 1] / self.within, axis=2)
        spreads = self.expected.powers[2, :, 0] * self.within
        return self.terms[:, 1, :, 0] / np.sqrt(spreads + CONSTANT)


async def noisy_scores(
    methods: tuple[str, ...], plan: Plan, noisy: NoisyTarget, budget: Budget
) -> Scored:
    """Ask what the terms would be on average, and then for how far they are from that."""
    target, people = noisy.target, plan.people(plan.everyone)
    (expected,) = await ask(
        [Question(ExpectedScores(scored=methods, target=target), plan.everyone)]
    )
    covariance = expected.covariance / people
    transform = _transform(covariance, expected.means.shape)
    length = np.sqrt(np.vdot(transform, covariance @ transform))
    statistic = NoisyScores(
        mu=budget.mu,
        bound=length * BOUND["classes" if target.classes else "numbers"],
        scored=methods,
        target=target,
        transform=transform,
    )
    ((sums, variance),) = await ask_noisy(statistic, [plan.everyone], plan)
    moved = sums + np.sqrt(variance) * np.eye(len(sums) + 1, len(sums), -1)
    terms = expected.means + (moved @ np.linalg.inv(transform)).reshape(-1, *expected.means.shape)
    within, error = noisy.variation()
    totals = _Totals(terms, expected, people, target, np.diag(within))
    results = {
        method: MethodResult(failure="its predictions were not finite at a site")
        if expected.failed[index]
        else _result(index, totals, error, len(plan.groups))
        for index, method in enumerate(methods)
    }
    moves = totals.losses[1:] - totals.losses[0]
    return Scored(results, expected.products * target.scale**2, len(plan.groups), moves.T @ moves)


def _transform(covariance: Array, shape: tuple[int, ...]) -> Array:
    """The map that half whitens the terms, so that methods which agree cost little more than one.

    Each term counts alike, whatever its size, but for the hits and the classes, which matter less.
    """
    weights = np.ones(shape)
    weights[2], weights[1, 0] = 0.4, 0.4
    deviations = np.sqrt(np.diag(covariance)).reshape(shape).clip(1e-4)
    deviations[2] = 0.5
    scales = (weights / deviations).ravel()
    values, vectors = np.linalg.eigh(covariance * np.outer(scales, scales))
    return scales[:, None] * (vectors * values.clip(1e-4) ** -0.25) @ vectors.T


def _result(index: int, totals: _Totals, error: float, folds: int) -> MethodResult:
    """One method's scores. `error` is the relative variance of the target's squares in strata."""
    target, people, (sums, squares, spreads) = totals.target, totals.people, totals.expected.powers
    losses, ranking = totals.losses[:, index], totals.ranking[:, index]
    loss, hits, members = (
        max(losses[0], 0),
        totals.terms[0, 2, index],
        totals.terms[0, 1, 0].clip(1),
    )
    result = MethodResult(people=people, loss_noise=np.linalg.norm(losses - losses[0]))
    detail: Separation | Agreement
    if target.classes:
        estimate = float(np.clip(ranking[0], 0, 1)) if index else 0.5
        recall = dict(zip(target.classes, (hits / members).clip(0, 1).tolist(), strict=True))
        first, second = target.classes if target.width == 2 else ("", "")
        rates, means = members / members.sum(), sums[index] / people
        variances = squares[index] / people - means**2
        slopes = (totals.own[0, index] / people - means * rates) / variances.clip(CONSTANT)
        scores = Scores(
            auc=estimate,
            balanced_accuracy=np.mean(list(recall.values())),
            brier=loss,
            sensitivity=recall.get(second),
            specificity=recall.get(first),
            recall=recall,
        )
        calibration = {
            target.classes[k]: ClassCalibration(
                predicted=means[k],
                observed=rates[k],
                slope=slopes[k] if variances[k] > LEAST_SPREAD**2 else None,
            )
            for k in reported(target.width)
        }
        result = result.replace(calibration=calibration)
        # As many people as would, in one stratum, make the pairs that there are within strata.
        ranked = rates * totals.within.sum() / max(1 - rates @ rates, 1e-3)
        detail, gain = (
            Separation(members, hits, ranked.clip(1), np.array([estimate])),
            estimate - 0.5,
        )
    else:
        estimate = float(np.clip(ranking[0], -1, 1))
        varies = index and spreads[index, 0] > CONSTANT
        scores = Scores(
            mae=loss,
            r=estimate if varies else None,
            coverage=np.clip(hits[0] / people, 0, 1),
            width=(sums[index, 2] - sums[index, 1]) / people * target.scale,
        )
        detail = Agreement(hits, hits, np.array([estimate]), spreads[index, :1], totals.within[0])
        # r goes with the root of the variance, which is half again as unsure as its cut total.
        gain = 0.75 * estimate
    result = result.replace(**scores.model_dump(exclude_none=True))
    if not index or (scores.auc is None and scores.r is None):
        return result
    noise = np.sum((ranking - ranking[0]) ** 2) + gain**2 * error
    details: list[Any] = [detail]
    found = discrimination(
        0, float(np.clip(estimate, -0.99, 0.99)), details, [people], folds, noise
    )
    if found and not target.classes:
        # The noise is even in r, where sampling is even in Fisher's z.
        half = ndtri((1 + CONFIDENCE) / 2) * np.sqrt(noise / found.noise)
        found = found.replace(over_people=(max(estimate - half, -1), min(estimate + half, 1)))
    return result.replace(discrimination=found)
