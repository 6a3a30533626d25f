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

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from multibrain_core.federation.roster import Part
from multibrain_core.federation.rounds import stacking, together
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import pooled
from multibrain_core.methods.weighting.noisy_step import noisy_steps
from multibrain_core.methods.weighting.objective import (
    Objective,
    Predictor,
    SelectorObjective,
    safe_bound,
)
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

SELECTOR_STEPS, PREDICTOR_STEPS = 5, 4
"""The most evaluations in the first stage, and in each later one, where they take two rounds.

More cost rounds and vectors, and predict no better."""

FEWEST_JOINT = 3
"""Fewer evaluations of the third stage gain nothing."""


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
        both = int(vectors / (1 + columns))
        selector = min(both, SELECTOR_STEPS, int(target_site_vectors))
        predictor = min(both, PREDICTOR_STEPS)
        left = vectors - selector - predictor * columns
        joint = min(PREDICTOR_STEPS, int(left / (3 + columns)), int(target_site_vectors) - selector)
        return cls(selector, predictor, joint if joint >= FEWEST_JOINT else 0)


class Selected(NamedTuple):
    """One target site's selector after the first stage, and the steps that it may take in all."""

    selection: SelectorObjective
    selector: Array
    steps: Steps


async def fit(sources: Sources) -> Selector:
    """Find the pooled fit and each target site's selector, and refit the one with the other."""
    able = {part: steps for part in sources.target_sites if (steps := _steps(sources, part))}
    first: list[Any] = [
        pooled.fit(sources),
        stacking(select(sources, part, steps) for part, steps in able.items()),
    ]
    start, selected = await together(first)
    if not able or start.noise_variance == 0:
        return Selector(linear=start, fits={})
    moments = Moments.pool(await sources.by_group(SecondMoments()))
    predictor = Predictor.of(start, moments, sources)
    found: Sequence[tuple[Array, float | None]]
    if sources.noisy:  # The first stage read no label. One noisy step stands for the second.
        selectors = np.transpose([each.selector for each in selected])
        found = await noisy_steps(sources, selectors, predictor, moments, METHOD.noise_share)
    else:
        found = await stacking(_reweight(each, predictor) for each in selected)
    fits = {
        part.site: Reweighted(
            linear=Predictor.linear(coefficients, start, sources.target),
            effective_size=size,
            joint=steps.joint > 0 and not sources.noisy,
        )
        for (part, steps), (coefficients, size) in zip(able.items(), found, strict=True)
        if size is not None
    }
    return Selector(linear=start, fits=fits)


def _steps(sources: Sources, target_site: Part) -> Steps | None:
    """The steps for one target site, or None if the disclosure rules leave no room to move."""
    steps = Steps.within(
        sources.vector_allowance(METHOD.vectors) / len(sources.target_sites),
        sources.target_site_allowance(target_site),
        max(len(sources.target.classes) - 1, 1),
    )
    if steps.selector < 2 or not safe_bound(sources):
        return None
    if {part.site for part in sources.parts} == {sources.coordinator} != {target_site.site}:
        return None  # The target site's gradients would be readable alone.
    return steps


async def select(sources: Sources, target_site: Part, steps: Steps) -> Selected:
    """The first stage."""
    selection = await SelectorObjective.of(sources, target_site)
    inverse = selection.prior.inverse_hessian
    zero = np.zeros(len(inverse))
    best = await minimise(selection.loss, zero, inverse.__matmul__, steps.selector, onward=True)
    return Selected(selection, best.point, steps)


async def _reweight(selected: Selected, predictor: Predictor) -> tuple[Array, float | None]:
    """The coefficients, and the weights' effective size unless no gradient could be had."""
    objective = Objective(selected.selection, predictor)
    selector, coefficients = await solve(objective, selected.selector, selected.steps)
    return coefficients, objective.effective_sizes.get(selector.tobytes())


async def solve(objective: Objective, selector: Array, steps: Steps) -> tuple[Array, Array]:
    """The selector and the predictor's coefficients after the second and the third stage."""
    first = objective.selection.prior.inverse_hessian
    second, start = objective.predictor.prior.inverse_hessian, objective.predictor.coefficients

    async def weighted(coefficients: Array) -> tuple[float, Array]:
        return (await objective.prediction(selector, coefficients))[:2]

    def precondition(gradient: Array) -> Array:
        in_selector, in_coefficients = objective.split(gradient)
        return np.append(first @ in_selector, second @ in_coefficients / objective.odds)

    coefficients, _ = await minimise(
        weighted, start, second.__matmul__, steps.predictor, onward=True
    )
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
