"""Ask the sites for a clinical target's noisy totals, which then serve all methods and folds.

Tuned on public data: the constants were chosen with `benchmarks.protection.cost` in view.
They decide what protection costs in accuracy, and have no part in the guarantee.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.special import ndtr

from multibrain_core.data.feature_space import Space
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import Budget, Noisy, ask_noisy
from multibrain_core.federation.protected.shrinkage import shrunk_means
from multibrain_core.federation.protected.target import Cell, NoisyTarget
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.protected.target import (
    ClippingGain,
    TargetProducts,
    TargetTotal,
    TargetVariation,
)
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.values import Array

TOTALS_SHARE, VARIATION_SHARE = 0.1, 0.1
"""Of μ²: for the scanners' totals, and for a number's spread. The products have the rest."""

RADIUS = 0.6
"""Of the rows' root mean square length. Nearly all are then as long as the bound allows."""

FURTHEST, CUT, WIDEST = 2.0, 1.1, 3.5
"""Standard deviations beyond which a number counts as no further out: in its scanner's total, in
its products with the predictors, and in its spread."""

SHAPE_ERROR = 0.05
"""The relative error to expect in a number's spread, from taking it for Gaussian."""

COVARIATE_SHARE = 0.03
"""A covariate's variance in the released rows, as a share of all features'."""


class _Spread(NamedTuple):
    """How a numeric target varies within cells. For classes, the defaults change nothing."""

    centres: dict[str, tuple[float, ...]]
    cut: float = 1
    uncut: float = 1
    """The share of the products that the cut leaves."""
    variance: float = 0
    error: float = 0


async def gather_target(plan: Plan, space: Space, budget: Budget) -> NoisyTarget:
    """Ask for the predictors' exact moments and the cells' totals, and then for the products."""
    classes, rosters = len(space.target.classes), _cells(plan)
    groups = [Roster(groups=(group,)) for group in plan.groups]
    longest = np.sqrt(1 - 1 / classes) if classes else FURTHEST
    steps: list[Any] = [
        ask([Question(SecondMoments(), roster) for roster in groups]),
        ask([Question(SiteSums(), roster) for roster in rosters]),
        ask_noisy(TargetTotal(mu=budget.share(TOTALS_SHARE).mu, bound=longest), rosters, plan),
    ]
    moments, site_sums, totals = await together(steps)
    predictors = dict(zip(plan.groups, moments, strict=True))
    means, within = _within(predictors, rosters, site_sums)
    cells = [
        Cell(roster, n := plan.people(roster), mean, sums / n, variance / n**2)
        for roster, mean, (sums, variance) in zip(rosters, means, totals, strict=True)
    ]
    spread, left = _Spread(centres={}), 1 - TOTALS_SHARE
    if not classes:
        spread = await _spread(plan, cells, budget.share(VARIATION_SHARE))
        longest, left = spread.cut, left - VARIATION_SHARE

    covariance = np.sum(list(within.values()), axis=0) / plan.people(plan.everyone)
    transform = _transform(covariance, space.components)
    radius = RADIUS * np.sqrt(np.vdot(transform, covariance @ transform))
    statistic = TargetProducts(
        mu=budget.share(left).mu,
        bound=radius * longest,
        centres=spread.centres,
        cut=spread.cut,
        transform=transform,
        radius=radius,
    )
    gain = ClippingGain(transform=transform, radius=radius)
    steps = [ask_noisy(statistic, groups, plan), ask([Question(gain, each) for each in groups])]
    products = {}
    for group, (sums, variance), (kept,) in zip(plan.groups, *await together(steps), strict=True):
        factor = predictors[group].people / kept / spread.uncut
        products[group] = Noisy(factor * sums, factor**2 * variance)
    return NoisyTarget(
        target=space.target,
        components=space.components,
        predictors=predictors,
        within=within,
        cells=cells,
        plan=plan,
        statistic=statistic,
        products=products,
        variance=spread.variance,
        variance_error=spread.error,
    )


def _cells(plan: Plan) -> list[Roster]:
    return [
        Roster(groups=(part.group,), site=part.site, scanner=scanner)
        for part in plan.parts
        if part.group is not None
        for scanner in (range(len(part.scanners)) if part.scanners else [None])
    ]


def _within(
    predictors: dict[int, Moments], cells: list[Roster], totals: list[Any]
) -> tuple[Array, dict[int, Array]]:
    """The cells' means, and each group's scatter around them.

    Cells that withhold a column get their joint mean in it.
    """
    people, sums, withheld = map(np.array, zip(*totals, strict=True))
    means, within = sums / people[:, None], {}
    for group, moments in predictors.items():
        own = np.array([cell.groups == (group,) for cell in cells])
        joint = (moments.sums - sums[own].sum(axis=0)) / np.maximum(people[own] @ withheld[own], 1)
        means[own] = np.where(withheld[own], joint, means[own])
        within[group] = moments.products - (people[own] * means[own].T) @ means[own]
    return means, within


async def _spread(plan: Plan, cells: list[Cell], budget: Budget) -> _Spread:
    """Measure a numeric target's variance around the cells' noisy means.

    The total is of the target times its cut self, just what a slope on the cut target is divided
    by. So slopes are right for any shape of target, and only the variance takes it for Gaussian.
    """
    people = np.array([cell.people for cell in cells])
    codes, noise = np.array([cell.code for cell in cells]), np.array([c.variance for c in cells])
    means, doubts = shrunk_means(codes, noise)
    by_site = defaultdict(list)
    for cell, mean in zip(cells, means[:, 0].tolist(), strict=True):
        by_site[str(cell.roster.site)].append(mean)
    centres = {
        site: tuple(own) if len(plan.parts_of(site)) == 1 else (float(np.mean(own)),)
        for site, own in by_site.items()
    }
    rough = np.sqrt(max(1 - np.cov(means[:, 0], aweights=people, ddof=0).item(), 0.25))
    cut, middle = CUT * rough, CUT * WIDEST * rough**2 / 2
    statistic = TargetVariation(mu=budget.mu, bound=middle, centres=centres, cut=cut)
    ((total, variance),) = await ask_noisy(statistic, [plan.everyone], plan)
    error = variance / people.sum() ** 2
    found = max(total.item() / people.sum() + middle, 2 * np.sqrt(error))

    def uncut(variance: float) -> float:
        return 2 * ndtr(cut / np.sqrt(variance)) - 1

    around = scipy.optimize.brentq(lambda variance: variance * uncut(variance) - found, 1e-12, 1e6)
    # The centres' own errors are part of the deviations from them.
    offsets = people * doubts / people.sum()
    within = max(around - offsets.sum(), around / 3)
    relative = error / (within * uncut(around)) ** 2 + 2 * offsets @ offsets / within**2
    return _Spread(centres, cut, uncut(around), within, relative + SHAPE_ERROR**2)


def _transform(covariance: Array, features: int) -> Array:
    """(predictors, predictors): the map to the rows that are clipped and released.

    The features lose what the covariates explain of them, and are then half whitened: a component
    of variance v gets variance √v. Whitening fully would spend as much on the components that
    hold only noise as on those that hold most of the brain.
    """
    of_features, of_covariates = slice(features), slice(features, None)
    covariates = covariance[of_covariates, of_covariates]
    slopes = np.linalg.pinv(covariates, rcond=1e-9) @ covariance[of_covariates, of_features]
    residual = (
        covariance[of_features, of_features] - covariance[of_features, of_covariates] @ slopes
    )
    values, vectors = np.linalg.eigh(residual)
    values = values.clip(1e-6 * values.max())
    transform = np.zeros_like(covariance)
    transform[:, of_features] = np.vstack([np.eye(features), -slopes]) @ vectors * values**-0.25
    spreads, turn = np.linalg.eigh(covariates)
    wanted = COVARIATE_SHARE * np.sqrt(values).sum()
    transform[of_covariates, of_covariates] = turn * np.sqrt(wanted / spreads.clip(1e-3))
    return transform
