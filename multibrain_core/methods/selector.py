"""`selector`: weight the sources by their likeness to a target (Bickel, Brückner, Scheffer 2009).

With f(x) a logistic model of the probability that a scan is a source's, the density ratio is
(n_s/n_t)(1/f − 1). The weights w are its square root, bounded, with mean 1. The first stage fits f,
the second fits the predictor h with those weights, and the third moves both to maximise

    κ [Σ_source w log h + log prior(h)] + Σ_source log f + Σ_target log(1 − f) + log prior(f).

The sources stand in for the target's n_t labels, so κ = n_t/n_s. At κ = 1 the selector would
seek people who are easy to predict rather than people like the target's.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from multibrain_core.descent import minimise
from multibrain_core.linear import Linear
from multibrain_core.methods import pooled
from multibrain_core.model import Model
from multibrain_core.rounds import Part, together
from multibrain_core.sample import Sample
from multibrain_core.sources import Sources
from multibrain_core.statistics.gradient import contrasts
from multibrain_core.statistics.moments import Moments, SecondMoments
from multibrain_core.statistics.selection import SelectorGradient, WeightedGradient
from multibrain_core.values import Array, Value

SHARE = 0.5
"""Of the sites' cap on gradient vectors."""

POWER = 0.5
"""Of the density ratio: some bias for much less variance (Shimodaira 2000)."""

LARGEST_BOUND = 3.0
"""On a log weight. Few sources need a smaller one, to pass rule 1."""

SCORE_VARIANCE = 1.0
"""The prior variance of the log density ratio over the sources."""

MOST_STEPS = 6
"""Evaluations in a stage. More cost rounds and vectors, and predict no better."""


class Reweighted(Value):
    """The fit for one target site."""

    linear: Linear
    effective_size: float
    """(Σw)²/Σw² over the sources."""
    joint: bool
    """Whether the allowance of gradients reached to the third stage."""


class Selector(Model):
    kind: Literal["selector"] = "selector"
    linear: Linear
    """The pooled fit, until the model is adapted to a site in `fits`."""
    fits: dict[str, Reweighted]
    people: int

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        if own := self.fits.get(sample.site):
            return self.replace(linear=own.linear.adapt(sample), fits={sample.site: own})
        return self.replace(linear=self.linear.adapt(sample), fits={})

    def summary(self) -> dict[str, float | str]:
        sizes = [fit.effective_size for fit in self.fits.values()]
        return self.linear.summary() | {
            "sites weighted for": len(sizes),
            "sites fitted jointly": sum(fit.joint for fit in self.fits.values()),
            "smallest effective size": min(sizes, default=self.people),
        }

    def remarks(self, sample: Sample) -> list[str]:
        if sample.site in self.fits:
            return []
        return ["no weights were fitted for this site, so these are the predictions of pooled."]


class Steps(NamedTuple):
    """The evaluations of each stage. It takes two to move."""

    selector: int
    predictor: int
    joint: int

    @classmethod
    def within(cls, vectors: float, guest_vectors: float, columns: int) -> Self:
        """The first two stages come first. A predictor's gradient is `columns` vectors."""
        both = min(MOST_STEPS, int(vectors / (1 + columns)))
        selector = min(both, int(guest_vectors))
        left = vectors - selector - both * columns
        joint = min(MOST_STEPS, int(left / (3 + columns)), int(guest_vectors) - selector)
        return cls(selector, both, joint if joint > 1 else 0)


class Prior(NamedTuple):
    """A Gaussian prior on coefficients whose last row is the intercept."""

    precision: Array
    inverse_hessian: Array
    """Of the loss and the prior together, guessed from the sources' unweighted moments."""

    @classmethod
    def of(cls, moments: Moments, predictors: int, penalty: float, curvature: float) -> Self:
        precision = np.diag(np.append(np.full(predictors, penalty), 0))
        hessian = curvature * pooled.gram(moments, predictors) + precision
        return cls(precision, np.linalg.inv(hessian))

    def added(self, point: Array, loss: float, gradient: Array) -> tuple[float, Array]:
        pull = self.precision @ point
        return loss + np.vdot(point, pull) / 2, gradient + pull


class Predictor(NamedTuple):
    """The pooled fit in the terms of `WeightedGradient`, where every weighted fit starts."""

    coefficients: Array
    noise: float
    """What the statistic's loss is divided by, to be a negative log likelihood."""
    prior: Prior

    @classmethod
    def of(cls, linear: Linear, moments: Moments, sources: Sources) -> Self:
        assert linear.penalty is not None
        d, target = sources.dimensions, sources.target
        if linear.noise_variance is None:
            classes = len(target.classes)
            logits = np.vstack([linear.weights, linear.intercept])
            penalty = 2 * linear.penalty if classes == 2 else linear.penalty
            curvature = (1 - np.sum(moments.mean[d:] ** 2)) / (classes - 1)
            return cls(logits @ contrasts(classes).T, 1, Prior.of(moments, d, penalty, curvature))
        plain = np.vstack([linear.weights, linear.intercept - target.centre]) / target.scale
        noise = linear.noise_variance / target.scale**2
        return cls(plain, noise, Prior.of(moments, d, linear.penalty / noise, 1 / noise))


@dataclass
class Problem:
    """The objectives for one guest, as losses with their gradients."""

    sources: Sources
    guest: Part
    moments: Moments
    predictor: Predictor
    effective_sizes: dict[bytes, float] = field(default_factory=dict)
    """Of the weights of each selector that was tried."""

    def __post_init__(self) -> None:
        sources, people = self.sources, self.sources.people
        # A guest's covariates could have levels of a few people, so the selector sees none.
        self.features = sources.dimensions - sources.covariates
        self.odds = self.guest.people / people
        self.bound = _bound(sources)
        spread = np.diag(self.moments.scatter)[: self.features].sum() / people
        curvature = self.odds / (1 + self.odds) ** 2
        self.prior = Prior.of(self.moments, self.features, spread / SCORE_VARIANCE, curvature)

    async def selection(self, selector: Array) -> tuple[float, Array]:
        asked = SelectorGradient(selector=selector, bound=self.bound, log_odds=np.log(self.odds))
        return self.prior.added(selector, *await self.sources.total(asked, self.guest))

    async def prediction(
        self, selector: Array, coefficients: Array, joint: bool = False
    ) -> tuple[float, Array, Array]:
        """The loss, and its gradients in the coefficients and, if `joint`, in the selector."""
        total = await self.sources.total(
            WeightedGradient(
                selector=selector,
                bound=self.bound,
                power=POWER,
                coefficients=coefficients,
                joint=joint,
            )
        )
        self.effective_sizes[selector.tobytes()] = total.weight**2 / total.squared_weight
        scale = self.sources.people / total.weight / self.predictor.noise
        quotient_rule = np.array([-total.loss / total.weight, 1])[: len(total.in_selector)]
        loss, gradient = self.predictor.prior.added(
            coefficients, scale * total.loss, scale * total.gradient
        )
        return loss, gradient, scale * quotient_rule @ total.in_selector

    async def joint(self, point: Array) -> tuple[float, Array]:
        selector, coefficients = self.split(point)
        terms: list[Any] = [self.selection(selector), self.prediction(selector, coefficients, True)]
        (selecting, own), (predicting, gradient, through_weights) = await together(terms)
        gradients = np.append(own + self.odds * through_weights, self.odds * gradient)
        return selecting + self.odds * predicting, gradients

    def split(self, point: Array) -> tuple[Array, Array]:
        selector, coefficients = np.split(point, [self.features + 1])
        return selector, coefficients.reshape(self.predictor.coefficients.shape)

    async def solve(self, steps: Steps) -> tuple[Array, Array]:
        """The selector and the predictor's coefficients after the three stages."""
        first, second = self.prior.inverse_hessian, self.predictor.prior.inverse_hessian

        async def weighted(coefficients: Array) -> tuple[float, Array]:
            return (await self.prediction(selector, coefficients))[:2]

        def precondition(gradient: Array) -> Array:
            in_selector, in_coefficients = self.split(gradient)
            return np.append(first @ in_selector, second @ in_coefficients / self.odds)

        zero, start = np.zeros(self.features + 1), self.predictor.coefficients
        selector, _ = await minimise(self.selection, zero, first.__matmul__, steps.selector)
        coefficients, _ = await minimise(weighted, start, second.__matmul__, steps.predictor)
        point = np.append(selector, coefficients)
        return self.split((await minimise(self.joint, point, precondition, steps.joint)).point)


async def fit(sources: Sources) -> Selector:
    start = await pooled.fit(sources)
    fits = {}
    if sources.guests and _bound(sources) > 0 and start.noise_variance != 0:
        moments = Moments.pool(await sources.by_group(SecondMoments()))
        predictor = Predictor.of(start, moments, sources)
        problems = (Problem(sources, guest, moments, predictor) for guest in sources.guests)
        found = await together(_reweight(problem, start) for problem in problems)
        fits = {guest.site: one for guest, one in zip(sources.guests, found, strict=True) if one}
    return Selector(linear=start, fits=fits, people=sources.people)


async def _reweight(problem: Problem, start: Linear) -> Reweighted | None:
    """None if the allowances are too small to move from the pooled fit."""
    sources, target = problem.sources, problem.sources.target
    steps = Steps.within(
        sources.vector_allowance(SHARE) / len(sources.guests),
        sources.guest_allowance(problem.guest),
        problem.predictor.coefficients.shape[1],
    )
    if steps.selector < 2:
        return None
    selector, coefficients = await problem.solve(steps)
    if target.classes:
        logits = coefficients @ contrasts(len(target.classes))
        weights, intercept = logits[:-1], logits[-1]
    else:
        weights, intercept = coefficients[:-1] * target.scale, target.restore(coefficients[-1])
    return Reweighted(
        linear=start.replace(weights=weights, intercept=intercept),
        effective_size=problem.effective_sizes[selector.tobytes()],
        joint=steps.joint > 0,
    )


def _bound(sources: Sources) -> float:
    """The largest bound at which the weights are sure to rest on enough people."""
    room = max(sources.people / sources.policy.min_subjects, 1)
    return min(np.arccosh(np.sqrt(room)), LARGEST_BOUND)
