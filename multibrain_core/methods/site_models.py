"""`site-models`: each site fits a model of its own, and the coordinator stacks them.

The prediction is ȳ + Σ a_m W_m'(x − x̄) with every a_m ≥ 0. Each model is scored only on the site
groups that it was not fitted in. It is linear, so those scores follow from their moments and the
sites release nothing for them. A target site tilts the weights toward the sources that resemble
it, and then toward those that fit its labels.

Tuned on public data: some constants here were chosen with the held-out errors on ABIDE and FCON1000
in view. Take that to hold for each.
"""

from itertools import compress
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy
from scipy.linalg import solve_triangular
from scipy.special import softmax

from multibrain_core.data.sample import Sample
from multibrain_core.errors import FitError
from multibrain_core.federation.protected.budget import ask_noisy
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.federation.sources import Sources
from multibrain_core.models.base import Model
from multibrain_core.models.calibration import (
    Calibration,
    residual_map,
    scatter_about,
    source_moments,
)
from multibrain_core.models.linear import Linear
from multibrain_core.numerics.moments import Moments
from multibrain_core.privacy.policy import PEOPLE_PER_DEGREE_OF_FREEDOM
from multibrain_core.statistics.protected.methods import SummedSiteModels
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.site_model import SiteModel
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

SPREAD = 0.25
"""The prior variance of a stack's predictions, as a share of the target's variance."""

TILT = 0.5
"""A source as far from a target site as sources are from each other loses this log weight."""

UNUSUAL = 0.1
"""The prior probability that a target site needs weights unlike the stack's."""

UNUSUAL_NOISE = 1, 0.5, 0.25
"""What such weights may leave of the stack's squared error."""

USUAL_SPREAD = 0.01
"""As `SPREAD`, of the difference between the stack and the best weights at any other site."""


class SiteModels(Model):
    """A non-negative stack of the source sites' own linear models."""

    kind: Literal["site-models"] = "site-models"
    linear: Linear
    calibration: Calibration
    sites: tuple[str, ...]
    """Whose each model is. A site that was split over site groups has one in each."""
    slopes: Array
    """(models, predictors, target's columns)."""
    weights: Array
    """(models,)."""
    units: Array
    """(models,): weights at which each model would give an equal share of the target's variance."""
    means: Array
    """(models, predictors): the mean at each model's site."""

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        adapted = self
        if len(self.sites) and len(sample):
            weights, known = self._toward_similar(sample.x), sample.only(sample.labelled)
            if len(known) and not sample.is_source:
                weights = self._toward_labels(weights, known)
            linear = self.calibration.model(np.tensordot(weights, self.slopes, 1), sample.target)
            adapted = self.replace(weights=weights, linear=linear)
        return adapted.replace(linear=adapted.linear.adapt(sample))

    def shares(self) -> dict[str, float]:
        """Each site's part in the prediction, whatever the scale of its model."""
        shares = dict.fromkeys(self.sites, 0.0)
        sizes = self.weights / self.units
        for site, size in zip(self.sites, sizes, strict=True):
            shares[site] += float(size / sizes.sum()) if size else 0
        return shares

    def summary(self) -> dict[str, float | str]:
        shares = self.shares()
        return {
            "sites with a model": float(len(shares)),
            "sites with weight": float(sum(share > 0 for share in shares.values())),
            "largest share": max(shares.values(), default=0.0),
        }

    def remarks(self, sample: Sample) -> list[str]:
        if self.weights.any():
            return []
        return ["no source's own model predicts other people, so the scans are not used."]

    def _toward_similar(self, x: Array) -> Array:
        """Move weight to the sources whose mean is near. Few people say little about theirs."""
        typical = 2 * self.means.var(axis=0).sum() + x.shape[1] / len(x)
        distances = np.sum((self.means - x.mean(axis=0)) ** 2, axis=1)
        sizes = self.weights / self.units
        if not sizes.any():
            return self.weights
        tilts = np.exp(-TILT * (distances - distances[sizes > 0].min()).clip(0) / typical)
        return self.weights * tilts * sizes.sum() / (sizes @ tilts)

    def _toward_labels(self, weights: Array, known: Sample) -> Array:
        """The weights that the labels favour, averaged over how unusual the site may be."""
        fit = self.calibration
        columns, free = len(fit.level), max(len(fit.level) - 1, 1)
        predictions = np.einsum("nd,mdk->nkm", known.x - fit.centre, self.slopes)
        outcomes = known.outcomes[:, :columns] - fit.level
        rows = np.dstack([predictions, outcomes])
        # The site's offset is integrated out, which shrinks the labels' mean.
        shrinkage = (1 + len(known) * fit.site_share / (1 - fit.site_share)) ** -0.5
        rows -= (1 - shrinkage) * rows.mean(axis=0)
        noise = (1 - fit.site_share) * np.trace(fit.error) / free
        products = np.tensordot(rows, rows, ([0, 1], [0, 1])) / noise
        usual, evidence = _posterior(products, weights, USUAL_SPREAD**0.5 * self.units)
        candidates, log_odds = [usual], [evidence + np.log(1 - UNUSUAL)]
        for share in UNUSUAL_NOISE:
            own, evidence = _posterior(products / share, np.zeros_like(weights), self.units)
            evidence -= len(known) * free * np.log(share) / 2
            candidates.append(own)
            log_odds.append(evidence + np.log(UNUSUAL / len(UNUSUAL_NOISE)))
        return softmax(log_odds) @ np.array(candidates)


class _Trial(NamedTuple):
    """People on whom the models are scored."""

    moments: Moments
    centre: Array
    """The mean that the stack would have without them."""
    scales: Array
    """(models,): 0 for a model fitted among them, and enough for the others to fill its place."""


async def fit(sources: Sources) -> SiteModels:
    """Gather the sites' models, score each on other site groups, and weigh them."""
    groups, sites = await source_moments(sources)
    pooled, d = Moments.pool(groups), sources.dimensions
    slopes, means, owners = await (_summed(sources, groups) if sources.noisy else _own(sources))
    kept = [model.any() for model in slopes]
    slopes, means, parts = slopes[kept], means[kept], list(compress(owners, kept))

    *sizes, variance = np.diag(_products(slopes, pooled.scatter))
    if not variance > 0:
        raise FitError("the target is constant among the sources")
    units = np.sqrt(variance / len(parts) / np.array(sizes)) if parts else np.zeros(0)
    noise = variance / pooled.people / max(slopes.shape[2] - 1, 1)
    trials, freedom = _trials(dict(zip(sources.groups, groups, strict=True)), parts, d)
    products = np.sum(
        [_products(t.scales[:, None, None] * slopes, t.moments.scatter) for t in trials], axis=0
    )
    products[-1, :-1] -= noise * freedom
    weights, _ = _posterior(products / noise, np.zeros(len(parts)), SPREAD**0.5 * units)

    stacked = np.tensordot(weights, slopes, 1)
    error = _error(trials, weights, slopes) * (1 + 2 * weights @ freedom / pooled.people)
    calibration = Calibration.of(stacked, error / pooled.people, pooled, sites)
    return SiteModels(
        linear=calibration.model(stacked, sources.target),
        calibration=calibration,
        sites=tuple(part.site for part in parts),
        slopes=slopes,
        weights=weights,
        units=units,
        means=means,
    )


async def _own(sources: Sources) -> tuple[Array, Array, tuple[Part, ...]]:
    """Each site's model and mean. Asked by group, a split site gives the same for every fold."""
    answers = await sources.ask(SiteModel(), sources.each_part)
    slopes, means = map(np.array, zip(*answers, strict=True))
    return slopes, means, sources.parts


async def _summed(sources: Sources, groups: list[Moments]) -> tuple[Array, Array, tuple[Part, ...]]:
    """Under protection, each group's sum of its sites' models, which counts as one site's.

    They are fitted with the confounds as predictors, so that one release serves every fold.
    """
    noisy, budget, adjustment = sources.noisy, sources.budget, sources.adjustment
    assert noisy is not None
    assert budget is not None
    settings = dict(noisy.statistic) | {"mu": budget.share(METHOD.noise_share).mu}
    statistic = SummedSiteModels(**{k: v for k, v in settings.items() if k != "kind"})
    totals = await ask_noisy(statistic, [Roster(groups=(g,)) for g in sources.groups], noisy.plan)
    slopes = np.array([noisy.columns(noisy.transform @ total.sums) for total in totals])
    if adjustment:
        slopes = slopes[:, [*range(noisy.components), *adjustment.covariates]]
    parts = tuple(
        Part(site=f"group {number + 1}", group=number, people=round(group.people))
        for number, group in zip(sources.groups, groups, strict=True)
    )
    return slopes, np.array([group.mean[: sources.dimensions] for group in groups]), parts


def _trials(groups: dict[int, Moments], parts: list[Part], d: int) -> tuple[list[_Trial], Array]:
    """Where to score the models, and the degrees of freedom that each has spent on those people.

    A single site group has nobody held out. A model's products with its own labels are too large
    by the noise variance for each degree of freedom (Mallows), which can be taken off.
    """
    pooled = Moments.pool(groups.values())
    if len(groups) == 1:
        freedom = np.array([min(part.people / PEOPLE_PER_DEGREE_OF_FREEDOM, d) for part in parts])
        return [_Trial(pooled, pooled.mean, np.ones(len(parts)))], freedom
    trials = []
    for number, group in groups.items():
        rest = pooled.without(group)
        held_out = np.array([part.group != number for part in parts])
        scales = held_out * pooled.people / rest.people
        trials.append(_Trial(group, rest.mean, scales))
    return trials, np.zeros(len(parts))


def _error(trials: list[_Trial], weights: Array, slopes: Array) -> Array:
    """The scatter of the stack's errors, with the groups' offsets, which the weights ignore."""
    error = np.zeros((slopes.shape[2],) * 2)
    for moments, centre, scales in trials:
        residual = residual_map(np.tensordot(weights * scales, slopes, 1))
        error += residual.T @ scatter_about(moments, centre) @ residual
    return error


def _products(slopes: Array, scatter: Array) -> Array:
    """(models + 1, models + 1): sums of products of the models' predictions and the target."""
    models, d, columns = slopes.shape
    maps = np.zeros((models + 1, d + columns, columns))
    maps[:-1, :d], maps[-1, d:] = slopes, np.eye(columns)
    return np.tensordot(maps, scatter @ maps, ([1, 2], [1, 2]))


def _posterior(products: Array, mean: Array, deviation: Array) -> tuple[Array, float]:
    """The most probable weights ≥ 0 under a Gaussian prior, and the log evidence up to a constant.

    `products` are those of the predictions and the target, in units of the noise.
    """
    if not len(mean):
        return mean, 0
    start = mean / deviation
    precision = products[:-1, :-1] * np.outer(deviation, deviation) + np.eye(len(mean))
    pull = products[-1, :-1] * deviation + start
    root = np.linalg.cholesky(precision)
    best, _ = scipy.optimize.nnls(root.T, solve_triangular(root, pull, lower=True))
    misfit = products[-1, -1] + best @ precision @ best - 2 * best @ pull + start @ start
    return best * deviation, -misfit / 2 - np.log(np.diag(root)).sum()


METHOD = MethodSpec(
    description="a stack of the sites' own models",
    fit=fit,
    models=(SiteModels,),
    statistics=(SecondMoments, SiteSums, SiteModel, SummedSiteModels),
    protected=True,
    noise_share=0.25,
)
