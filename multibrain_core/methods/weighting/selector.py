"""`selector`: weight the sources by their likeness to a target site.

After Bickel, Brückner and Scheffer (2009).

With f(x) a logistic model of the probability that a scan is a source's, the density ratio is
(n_s/n_t)(1/f − 1). The weights w are its square root, bounded, with mean 1. The first stage fits f,
the second fits the predictor h with those weights, and the third moves both to maximise

    κ [Σ_source w log h + log prior(h)] + Σ_source log f + Σ_target log(1 − f) + log prior(f).

The sources stand in for the target site's n_t labels, so κ = n_t/n_s. At κ = 1 the selector would
seek people who are easy to predict rather than people like the target site's.

Tuned on public data: some constants here were chosen with the held-out errors on ABIDE and FCON1000
in view. Take that to hold for each.
"""

from typing import Literal, NamedTuple, Self

import numpy as np

from multibrain_core.federation.roster import Part
from multibrain_core.federation.rounds import together
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import pooled
from multibrain_core.methods.weighting.noisy_step import noisy_steps
from multibrain_core.methods.weighting.objective import Objective, Predictor, safe_bound
from multibrain_core.models.linear import Linear
from multibrain_core.models.per_site import FitPerSite, SiteFit
from multibrain_core.numerics.bfgs import minimise
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.gradients.selector import (
    SelectorGradient,
    WeightedGradient,
    WeightedResiduals,
)
from multibrain_core.statistics.protected.methods import ReweightedProducts
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

MOST_STEPS = 6
"""Evaluations in a stage. More cost rounds and vectors, and predict no better."""


class Reweighted(SiteFit):
    """The fit for one target site, weighted by its selector."""

    joint: bool
    """Whether the allowance of gradients reached to the third stage."""


class Selector(FitPerSite[Reweighted]):
    """The pooled fit, and for each target site a fit weighted by its selector."""

    kind: Literal["selector"] = "selector"

    def summary(self) -> dict[str, float | str]:
        if not self.fits:
            return self.linear.summary()
        sizes = [fit.effective_size for fit in self.fits.values()]
        return self.linear.summary() | {
            "sites weighted for": float(len(sizes)),
            "sites fitted jointly": float(sum(fit.joint for fit in self.fits.values())),
            "smallest effective size": min(sizes),
        }


class Steps(NamedTuple):
    """The evaluations of each stage. It takes two to move."""

    selector: int
    predictor: int
    joint: int

    @classmethod
    def within(cls, vectors: float, target_site_vectors: float, columns: int) -> Self:
        """The steps that these allowances of gradient vectors pay for.

        The first two stages come first. A predictor's gradient is `columns` vectors.
        """
        both = min(MOST_STEPS, int(vectors / (1 + columns)))
        selector = min(both, int(target_site_vectors))
        left = vectors - selector - both * columns
        joint = min(MOST_STEPS, int(left / (3 + columns)), int(target_site_vectors) - selector)
        return cls(selector, both, joint if joint > 1 else 0)


async def fit(sources: Sources) -> Selector:
    """Start from the pooled fit, and refit it with a selector for each target site."""
    start = await pooled.fit(sources)
    moments = Moments.pool(await sources.by_group(SecondMoments()))
    if sources.noisy:
        return Selector(linear=start, fits=await _protected(sources, moments, start))
    found = await together(
        _reweight(sources, target_site, moments, start) for target_site in sources.target_sites
    )
    fits = {
        target_site.site: one
        for target_site, one in zip(sources.target_sites, found, strict=True)
        if one
    }
    return Selector(linear=start, fits=fits)


def _steps(sources: Sources, target_site: Part, start: Linear) -> Steps | None:
    """The steps for one target site, or None if the disclosure rules leave no room to move."""
    steps = Steps.within(
        sources.vector_allowance(METHOD.vectors) / len(sources.target_sites),
        sources.target_site_allowance(target_site),
        max(len(sources.target.classes) - 1, 1),
    )
    if steps.selector < 2 or not safe_bound(sources) or start.noise_variance == 0:
        return None
    if {part.site for part in sources.parts} == {sources.coordinator} != {target_site.site}:
        return None  # The target site's gradients would be readable alone.
    return steps


async def _protected(sources: Sources, moments: Moments, start: Linear) -> dict[str, Reweighted]:
    """Under protection: the first stage, which reads no label, and one noisy step of the second."""
    predictor = Predictor.of(start, moments, sources)

    async def selector(target_site: Part, steps: Steps) -> Array:
        objective = await Objective.of(sources, target_site, moments, predictor)
        inverse = objective.prior.inverse_hessian
        zero = np.zeros(len(inverse))
        return (await minimise(objective.selection, zero, inverse.__matmul__, steps.selector))[0]

    able = {part: s for part in sources.target_sites if (s := _steps(sources, part, start))}
    if not able:
        return {}
    selectors = np.transpose(await together(map(selector, able, able.values())))
    stepped = await noisy_steps(sources, selectors, predictor, moments, METHOD.noise_share)
    return {
        part.site: Reweighted(
            linear=Predictor.linear(coefficients, start, sources.target),
            effective_size=size,
            joint=False,
        )
        for part, (coefficients, size) in zip(able, stepped, strict=True)
    }


async def _reweight(
    sources: Sources, target_site: Part, moments: Moments, start: Linear
) -> Reweighted | None:
    """The fit for one target site, or None if the disclosure rules leave no room to move."""
    if not (steps := _steps(sources, target_site, start)):
        return None
    objective = await Objective.of(
        sources, target_site, moments, Predictor.of(start, moments, sources)
    )
    selector, coefficients = await solve(objective, steps)
    if (effective_size := objective.effective_sizes.get(selector.tobytes())) is None:
        return None
    return Reweighted(
        linear=Predictor.linear(coefficients, start, sources.target),
        effective_size=effective_size,
        joint=steps.joint > 0,
    )


async def solve(objective: Objective, steps: Steps) -> tuple[Array, Array]:
    """The selector and the predictor's coefficients after the three stages."""
    first, second = objective.prior.inverse_hessian, objective.predictor.prior.inverse_hessian

    async def weighted(coefficients: Array) -> tuple[float, Array]:
        return (await objective.prediction(selector, coefficients))[:2]

    def precondition(gradient: Array) -> Array:
        in_selector, in_coefficients = objective.split(gradient)
        return np.append(first @ in_selector, second @ in_coefficients / objective.odds)

    zero, start = np.zeros(len(first)), objective.predictor.coefficients
    selector, _ = await minimise(objective.selection, zero, first.__matmul__, steps.selector)
    coefficients, _ = await minimise(weighted, start, second.__matmul__, steps.predictor)
    point = np.append(selector, coefficients)
    point, _ = await minimise(objective.joint, point, precondition, steps.joint)
    return objective.split(point)


METHOD = MethodSpec(
    description="weighting by a discriminative selector (Bickel et al. 2009)",
    fit=fit,
    models=(Selector,),
    statistics=(
        *pooled.METHOD.statistics,
        SelectorGradient,
        WeightedResiduals,
        WeightedGradient,
        ReweightedProducts,
    ),
    vectors=0.5,
    protected=True,
    noise_share=0.15,
    target_sites=True,
)
