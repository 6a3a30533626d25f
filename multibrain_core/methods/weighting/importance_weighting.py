"""`importance-weighting`: fit where a target site's people are (Shimodaira 2000).

Maximise Σ w(x)^λ log h(y|x) over the sources, where w is the ratio of the target site's density to
the sources'. With log w = γ'x + c, the likelihood of the site's scans needs only their mean. If the
sources were Gaussian, γ would follow from their moments, which gives its prior and its start.
λ is the largest power, up to 1, that leaves enough effective people for the predictors.
"""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.federation.roster import Part, Roster
from multibrain_core.federation.rounds import stacking
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import pooled
from multibrain_core.methods.weighting.objective import (
    POWER,
    GaussianPrior,
    Objective,
    Predictor,
    SelectorObjective,
    safe_bound,
)
from multibrain_core.models.linear import Linear
from multibrain_core.models.per_site import FitPerSite, SiteFit
from multibrain_core.numerics.bfgs import minimise
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.gradients.density_ratio import RatioGradient, TargetSums
from multibrain_core.statistics.gradients.selector import WeightedGradient, WeightedResiduals
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

MOST_STEPS = 6
"""Evaluations for the ratio, and again for the predictor."""

SCORE_VARIANCES = np.logspace(-3, 1, 17)
"""The candidates for the prior variance of log w over the sources."""

BY_CHANCE = 2.7
"""The gain in deviance over the least of them that one in twenty unshifted sites reaches."""

PEOPLE_PER_PREDICTOR = 5
"""The effective size that the weights should leave."""

LEAST_SPREAD = 0.25
"""A variance of the log weights that any study can afford. It costs a fifth of the people."""


class RatioFit(SiteFit):
    """The fit for one target site, with the density ratio that weighted it."""

    ratio: Array
    """γ, then c."""
    power: float
    """λ."""


class ImportanceWeighting(FitPerSite[RatioFit]):
    """The pooled fit, and for each target site a fit weighted by its density ratio."""

    kind: Literal["importance-weighting"] = "importance-weighting"

    def summary(self) -> dict[str, float | str]:
        if not self.fits:
            return self.linear.summary()
        return self.linear.summary() | {
            "sites weighted for": float(len(self.fits)),
            "smallest power": min(fit.power for fit in self.fits.values()),
            "smallest effective size": min(fit.effective_size for fit in self.fits.values()),
        }


class _Tilt(NamedTuple):
    """The ratio if the sources were Gaussian."""

    slopes: Array
    penalty: float
    """The precision of their prior."""
    variance: float
    """Of log w over the sources."""


async def fit(sources: Sources) -> ImportanceWeighting:
    """Start from the pooled fit, and refit it with weights for each target site."""
    start = await pooled.fit(sources)
    moments = Moments.pool(await sources.by_group(SecondMoments()))
    found = await stacking(
        _weighted(sources, target_site, moments, start) for target_site in sources.target_sites
    )
    fits = {
        target_site.site: one
        for target_site, one in zip(sources.target_sites, found, strict=True)
        if one
    }
    return ImportanceWeighting(linear=start, fits=fits)


async def _weighted(
    sources: Sources, target_site: Part, moments: Moments, start: Linear
) -> RatioFit | None:
    """The fit for one target site, or None if the disclosure rules leave no room to move."""
    allowance = sources.vector_allowance(METHOD.vectors)
    vectors, cost = allowance / len(sources.target_sites), max(len(sources.target.classes) - 1, 1)
    steps = min(int(vectors / cost), max(int(vectors / (cost + 1)), 3), MOST_STEPS)
    if steps < 2 or not safe_bound(sources) or start.noise_variance == 0:
        return None

    # A target site's covariates could have levels of a few people, so the ratio sees none.
    features = sources.dimensions - sources.covariates
    alone = Roster(groups=(), target_sites=(target_site,))
    ((people, sums),) = await sources.ask(TargetSums(features=features), [alone])
    tilt = _gaussian_tilt(moments.select(list(range(features))), sums / people, people)
    power = _power(tilt.variance, sources)
    slopes = power * tilt.slopes
    tilted = _tilted(moments, slopes)
    # Halfway between the two means, a Gaussian's weight is 1.
    ratio = np.append(slopes, -slopes @ (moments.mean + tilted.mean)[:features] / 2)
    prior = GaussianPrior.of(tilted, features, tilt.penalty, people / sources.people)
    if power == 1:
        spare = min(int(vectors - steps * cost), MOST_STEPS)
        ratio = await _refined(sources, ratio, prior, np.append(sums, people), spare)

    predictor = Predictor.of(start, tilted, sources)
    objective = Objective(SelectorObjective(sources, target_site, prior), predictor)
    selector = ratio / POWER

    async def loss(coefficients: Array) -> tuple[float, Array]:
        return (await objective.prediction(selector, coefficients))[:2]

    precondition = predictor.prior.inverse_hessian.__matmul__
    coefficients, _ = await minimise(loss, predictor.coefficients, precondition, steps)
    if not objective.effective_sizes:
        return None
    return RatioFit(
        linear=Predictor.linear(coefficients, start, sources.target),
        ratio=ratio / power,
        power=power,
        effective_size=objective.effective_sizes[selector.tobytes()],
    )


def _gaussian_tilt(moments: Moments, mean: Array, people: float) -> _Tilt:
    """The ratio for a target site whose mean is the sources' plus Σγ, with sampling error.

    The evidence picks γ's prior. So a site that is only a sample of the sources' population gets
    weights near 1.
    """
    variances, directions = np.linalg.eigh(moments.scatter / moments.people)
    varied = variances > 1e-9 * variances.max()
    variances, directions = variances[varied], directions[:, varied]
    shift, noise = (mean - moments.mean) @ directions, 1 / people + 1 / moments.people
    priors = SCORE_VARIANCES / variances.sum()
    expected = np.outer(priors, variances**2) + noise * variances
    deviances = np.sum(np.log(expected) + shift**2 / expected, axis=1)
    prior = priors[deviances.argmin() if deviances[0] - deviances.min() > BY_CHANCE else 0]
    slopes = shift / (variances + noise / prior)
    return _Tilt(directions @ slopes, people * noise / prior, slopes**2 @ variances)


def _power(variance: float, sources: Sources) -> float:
    """Log-normal weights of this variance leave exp(−variance) of the people.

    The scores also stay well within the bound. People beyond it have equal weights, so a gradient
    would be about the few who are within.
    """
    spare = np.log(sources.people / (PEOPLE_PER_PREDICTOR * (sources.dimensions + 1)))
    room = min(max(spare, LEAST_SPREAD), (safe_bound(sources) / 2) ** 2)
    return 1.0 if variance <= room else np.sqrt(room / variance)


def _tilted(moments: Moments, slopes: Array) -> Moments:
    """Weights exp(γ'x) move a Gaussian's mean and leave its covariance. The target's mean stays."""
    sums = moments.sums + moments.scatter[:, : len(slopes)] @ slopes
    return Moments(moments.people, sums, moments.scatter + np.outer(sums, sums) / moments.people)


async def _refined(
    sources: Sources, start: Array, prior: GaussianPrior, sums: Array, steps: int
) -> Array:
    """Minimise n_t mean(w) − Σ_target log w, whose optimum has weights of mean 1."""
    share = sums[-1] / sources.people

    async def loss(ratio: Array) -> tuple[float, Array]:
        total, gradient = await sources.total(RatioGradient(ratio=ratio, bound=safe_bound(sources)))
        return prior.added(ratio, share * total - sums @ ratio, share * gradient - sums)

    precondition = prior.inverse_hessian.__matmul__
    return (await minimise(loss, start, precondition, steps if steps > 1 else 0)).point


METHOD = MethodSpec(
    description="importance weighting (Shimodaira 2000)",
    fit=fit,
    models=(ImportanceWeighting,),
    statistics=(
        *pooled.METHOD.statistics,
        TargetSums,
        RatioGradient,
        WeightedResiduals,
        WeightedGradient,
    ),
    vectors=0.4,
)
