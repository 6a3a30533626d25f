"""Collect the held-out scores, overall and for each site that may show them."""

from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import numpy as np

from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.models.metrics import Scores
from multibrain_core.privacy.policy import Policy
from multibrain_core.protocol.census import Census
from multibrain_core.statistics.base import Statistic
from multibrain_core.statistics.reporting.validation import (
    MOST_STEPS,
    ClassScores,
    Losses,
    PairedLosses,
    ProbabilitySums,
    RegressionScores,
    RocCurve,
)
from multibrain_core.values import Array
from multibrain_server.analyses.prediction.discrimination import discrimination
from multibrain_server.analyses.prediction.results import (
    ClassCalibration,
    HeldOutScores,
    MethodResult,
    Roc,
)

LEAST_SPREAD = 0.02
"""Probabilities with a smaller standard deviation have no slope worth giving."""


@dataclass(frozen=True)
class Scored:
    """The methods' held-out scores, with what their paired differences need."""

    methods: dict[str, MethodResult]
    products: Array
    """Σ loss × loss over everyone, for each pair of the methods."""
    folds: int
    noise: Array | None = None
    """Under protected release, the covariance that its noise gives the methods' mean losses."""


async def score(
    methods: tuple[str, ...], plan: Plan, target: Target, censuses: list[Census], policy: Policy
) -> Scored:
    """Ask the sites for the scores of the held-out models that they were sent."""
    sites = plan.sites(plan.everyone)

    async def gather(statistic: Statistic[Any], sites: list[str | None]) -> dict[str | None, Any]:
        rosters = [Roster(groups=plan.groups, site=site) for site in sites]
        return dict(zip(sites, await ask([Question(statistic, r) for r in rosters]), strict=True))

    if target.classes:
        details = gather(ClassScores(scored=methods), [None, *_showing(plan, censuses, policy)])
    else:
        details = gather(RegressionScores(scored=methods), [None, *sites])
    losses, detail, paired = await together(
        [
            gather(Losses(scored=methods), [None, *sites]),
            details,
            gather(PairedLosses(scored=methods), [None]),
        ]
    )
    steps: list[Coroutine[Any, Any, Any]] = [
        _curves(methods, plan, target, policy),
        _calibrations(methods, plan, target),
    ]
    curves, calibrations = await together(steps)

    def scores(index: int, site: str | None) -> HeldOutScores:
        own = Scores.of(index, losses[site], detail.get(site), target)
        estimate = own.auc if target.classes else own.r
        if estimate is None or methods[index] == "mean":
            return HeldOutScores(**dict(own))
        shown = [site] if site else [name for name in sites if name in detail]
        parts, people = [detail[name] for name in shown], [losses[name].people for name in shown]
        if not site and len(shown) < len(sites):  # Those that show nothing count as one site.
            rest = (whole - sum(some) for whole, *some in zip(detail[None], *parts, strict=True))
            parts.append(type(detail[None])(*rest))
            people.append(losses[None].people - sum(people))
        intervals = discrimination(index, estimate, parts, people, len(plan.groups))
        return HeldOutScores(**dict(own), discrimination=intervals)

    results = {}
    for index, method in enumerate(methods):
        each = {site: scores(index, site) for site in sites}
        overall = scores(index, None)
        results[method] = MethodResult(
            **dict(overall), sites=each, roc=curves[index], calibration=calibrations[index]
        )
        if losses[None].failed[index]:
            results[method] = MethodResult(failure="its predictions were not finite at a site")
    return Scored(results, paired[None].products * target.scale**2, len(plan.groups))


def _showing(plan: Plan, censuses: list[Census], policy: Policy) -> list[str]:
    """The sites whose scores by class may be read.

    What the others add to the overall scores follows by subtraction, so it must pass rule 1 too.
    The coordinator's own site never counts among those others.
    """
    assert plan.counts is not None
    sources = plan.sites(plan.everyone)
    known = {
        c.site: c.contribution.classes for c in censuses if c.contribution and c.site in sources
    }
    counts = {site: np.array(classes) for site, classes in known.items() if classes}
    showing = sorted(counts, key=lambda site: (site != plan.coordinator, -counts[site].sum()))
    while showing:
        shown = np.sum([counts[site] for site in showing], axis=0)
        if policy.allows(*np.sum(plan.counts, axis=0)[: len(shown)] - shown):
            break
        showing.pop()
    return showing


def reported(classes: int) -> range:
    """The classes to set against the rest. Of two, the first would only mirror the second."""
    return range(1, 2) if classes == 2 else range(classes)


async def _calibrations(
    methods: tuple[str, ...], plan: Plan, target: Target
) -> list[dict[str, ClassCalibration]]:
    """A line in place of a curve, whose bins would hold only a few people of a class."""
    if not (classes := target.classes):
        return [{} for _ in methods]
    assert plan.counts is not None
    (total,) = await ask([Question(ProbabilitySums(scored=methods), plan.everyone)])
    people = plan.people(plan.everyone)
    rates = np.sum(plan.counts, axis=0)[: len(classes)] / people
    means, squares, products = np.array(total) / people
    variances, covariances = squares - means**2, products - means * rates
    return [
        {
            classes[k]: ClassCalibration(
                predicted=mean[k],
                observed=rates[k],
                slope=covariance[k] / variance[k] if variance[k] > LEAST_SPREAD**2 else None,
            )
            for k in reported(len(classes))
        }
        for mean, variance, covariance in zip(means, variances, covariances, strict=True)
    ]


async def _curves(
    methods: tuple[str, ...], plan: Plan, target: Target, policy: Policy
) -> list[dict[str, Roc]]:
    """Each method's ROC curves, in as many steps as rule 1 allows for the rarer side."""
    if not target.classes:
        return [{} for _ in methods]
    (scores,) = await ask([Question(ClassScores(scored=methods), plan.unknown(plan.everyone))])
    rarer = np.minimum(scores.ranked, scores.ranked.sum() - scores.ranked)
    steps = np.minimum(rarer // policy.min_subjects, MOST_STEPS).astype(int).tolist()
    wanted = [k for k in reported(len(steps)) if steps[k] > 1]
    statistics = (RocCurve(scored=methods, of_class=k, steps=steps[k]) for k in wanted)
    curves = await ask([Question(statistic, plan.everyone) for statistic in statistics])
    return [
        {
            target.classes[k]: Roc(
                sensitivity=tuple((np.arange(steps[k]) + 0.5) / steps[k]),
                specificity=tuple(curve.specificity[index] / curve.people),
            )
            for k, curve in zip(wanted, curves, strict=True)
        }
        for index in range(len(methods))
    ]
