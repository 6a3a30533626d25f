"""Collect the held-out scores, overall and for each site that may show them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multibrain_core.plan import Plan
from multibrain_core.policy import Policy
from multibrain_core.protocol import Census
from multibrain_core.rounds import Question, Roster, ask, together
from multibrain_core.sample import Target
from multibrain_core.statistics.base import Statistic
from multibrain_core.statistics.scores import (
    Agreement,
    ClassScores,
    Loss,
    Losses,
    PairedLosses,
    RegressionScores,
    Separation,
)
from multibrain_core.values import Array
from multibrain_server.results import MethodResult, Scores

CONSTANT = 1e-20
"""A predictor whose squares sum to less, in units of the target's variance, has no correlation."""


@dataclass(frozen=True)
class Scored:
    methods: dict[str, MethodResult]
    products: Array
    """Σ loss × loss over everyone, for each pair of the methods."""


async def score(
    methods: tuple[str, ...], plan: Plan, target: Target, censuses: list[Census], policy: Policy
) -> Scored:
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
    results = {}
    for index, method in enumerate(methods):
        each = {site: _scores(index, losses[site], detail.get(site), target) for site in sites}
        overall = _scores(index, losses[None], detail[None], target)
        results[method] = MethodResult(**dict(overall), sites=each)
        if losses[None].failed[index]:
            results[method] = MethodResult(failure="its predictions were not finite at a site")
    return Scored(results, paired[None].products * target.scale**2)


def _showing(plan: Plan, censuses: list[Census], policy: Policy) -> list[str]:
    """The sites whose scores by class may be read.

    What the others add to the overall scores follows by subtraction, so it must pass rule 1 too.
    """
    assert plan.counts is not None
    sources = plan.sites(plan.everyone)
    known = {
        c.site: c.contribution.classes for c in censuses if c.contribution and c.site in sources
    }
    counts = {site: np.array(classes) for site, classes in known.items() if classes}
    showing = sorted(counts, key=lambda site: -counts[site].sum())
    while showing:
        shown = np.sum([counts[site] for site in showing], axis=0)
        if policy.allows(*np.sum(plan.counts, axis=0)[: len(shown)] - shown):
            break
        showing.pop()
    return showing


def _scores(
    index: int, loss: Loss, detail: Agreement | Separation | None, target: Target
) -> Scores:
    people = round(loss.people)
    mean_loss = loss.loss[index] / people
    if isinstance(detail, Agreement):
        spreads = detail.predicted_squares[index] * detail.true_squares
        return Scores(
            people=people,
            mae=mean_loss * target.scale,
            r=detail.products[index] / np.sqrt(spreads) if spreads > CONSTANT * people else None,
            coverage=detail.covered[index] / people,
            width=detail.width[index] / people * target.scale,
        )
    if detail is None or np.count_nonzero(detail.members) < 2:
        return Scores(people=people, brier=mean_loss)
    present = detail.members > 0
    return Scores(
        people=people,
        auc=detail.auc[index] / detail.ranked if detail.ranked else None,
        balanced_accuracy=np.mean(detail.correct[index, present] / detail.members[present]),
        brier=mean_loss,
    )
