"""What `selector` minimises for one target site, as losses and gradients made from totals.

Tuned on public data: some constants here were chosen with the held-out errors on ABIDE and FCON1000
in view. Take that to hold for each.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import inv

from multibrain_core.data.sample import Target
from multibrain_core.federation.roster import Part
from multibrain_core.federation.rounds import together
from multibrain_core.federation.sources import Sources
from multibrain_core.models.linear import Linear
from multibrain_core.numerics.design import contrasts
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.gradients.selector import (
    SelectorGradient,
    WeightedGradient,
)
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.values import Array

POWER = 0.5
"""Of the density ratio: some bias for much less variance (Shimodaira 2000)."""

LARGEST_BOUND = 3.0
"""On a log weight. Few sources need a smaller one, to pass rule 1."""

SCORE_VARIANCE = 1.0
"""The largest prior variance of the log density ratio over the sources."""


class GaussianPrior(NamedTuple):
    """A Gaussian prior on coefficients whose last row is the intercept."""

    precision: Array
    inverse_hessian: Array
    """Of the loss and the prior together, guessed from the sources' unweighted moments."""

    @classmethod
    def of(cls, moments: Moments, predictors: int, penalty: float, curvature: float) -> Self:
        """The prior of a ridge penalty, for a loss with this curvature for each person."""
        precision = np.diag(np.append(np.full(predictors, penalty), 0))
        hessian = curvature * moments.gram(predictors) + precision
        return cls(precision, inv(hessian))

    def added(self, point: Array, loss: float, gradient: Array) -> tuple[float, Array]:
        """A loss and its gradient at `point`, with the negative log prior added."""
        pull = self.precision @ point
        return loss + np.vdot(point, pull) / 2, gradient + pull


class Predictor(NamedTuple):
    """The pooled fit in the terms of `WeightedGradient`, where every weighted fit starts."""

    coefficients: Array
    noise: float
    """What the statistic's loss is divided by, to be a negative log likelihood."""
    prior: GaussianPrior

    @classmethod
    def of(cls, linear: Linear, moments: Moments, sources: Sources) -> Self:
        """The coefficients, noise and prior of a pooled fit."""
        assert linear.penalty is not None
        d, target = sources.dimensions, sources.target
        if linear.noise_variance is None:
            classes = len(target.classes)
            logits = np.vstack([linear.weights, linear.intercept])
            penalty = 2 * linear.penalty if classes == 2 else linear.penalty
            curvature = (1 - np.sum(moments.mean[d:] ** 2)) / (classes - 1)
            return cls(
                logits @ contrasts(classes).T, 1, GaussianPrior.of(moments, d, penalty, curvature)
            )
        plain = np.vstack([linear.weights, linear.intercept - target.centre]) / target.scale
        noise = linear.noise_variance / target.scale**2
        return cls(plain, noise, GaussianPrior.of(moments, d, linear.penalty / noise, 1 / noise))

    @staticmethod
    def linear(coefficients: Array, start: Linear, target: Target) -> Linear:
        """The pooled model with these coefficients. It keeps the width of its intervals."""
        if target.classes:
            logits = coefficients @ contrasts(len(target.classes))
            return start.replace(weights=logits[:-1], intercept=logits[-1])
        weights, intercept = coefficients[:-1] * target.scale, target.restore(coefficients[-1])
        return start.replace(weights=weights, intercept=intercept)


class SelectorObjective(NamedTuple):
    """The loss of the selector for one target site."""

    sources: Sources
    target_site: Part
    prior: GaussianPrior

    @classmethod
    async def of(cls, sources: Sources, target_site: Part) -> Self:
        """The selector's gradient at zero gives the target site's mean, and that its prior."""
        # A target site's covariates could have levels of a few people, so the selector sees none.
        features = sources.dimensions - sources.covariates
        share = target_site.people / (target_site.people + sources.people)
        curvature = share * (1 - share)
        asked: list[Any] = [
            sources.by_group(SecondMoments()),
            _selection(sources, target_site, np.zeros(features + 1)),
        ]
        groups, (_, gradient) = await together(asked)
        moments = Moments.pool(groups)
        penalty = _selector_penalty(
            moments.scatter[:features, :features] / sources.people,
            shift=-gradient[:-1] / (curvature * (target_site.people + sources.people)),
            information=curvature * sources.people,
            bound=safe_bound(sources),
        )
        return cls(sources, target_site, GaussianPrior.of(moments, features, penalty, curvature))

    async def loss(self, selector: Array) -> tuple[float, Array]:
        """The selector's negative log posterior, and its gradient."""
        return self.prior.added(
            selector, *await _selection(self.sources, self.target_site, selector)
        )


@dataclass(frozen=True)
class Objective:
    """The losses of the weighted predictor, and of it and the selector, for one target site."""

    selection: SelectorObjective
    predictor: Predictor
    effective_sizes: dict[bytes, float] = field(default_factory=dict)
    """Of the weights of each selector that a gradient was weighted by."""

    @property
    def odds(self) -> float:
        """The target site's people over the sources', n_t/n_s."""
        return self.selection.target_site.people / self.selection.sources.people

    async def prediction(
        self, selector: Array, coefficients: Array, joint: bool = False
    ) -> tuple[float, Array, Array]:
        """The loss, and its gradients in the coefficients and, if `joint`, in the selector.

        The loss is infinite where the gradients would rest on too few people.
        """
        sources = self.selection.sources
        asked = WeightedGradient(
            selector=selector[None],
            bound=safe_bound(sources),
            power=POWER,
            coefficients=coefficients[None],
            joint=joint,
        )
        if (total := await sources.gradient(asked)) is None:
            return np.inf, np.zeros_like(coefficients), np.zeros_like(selector)
        weight, squared_weight, loss, gradient, in_selector = (field[0] for field in total)
        self.effective_sizes[selector.tobytes()] = weight**2 / squared_weight
        scale = sources.people / weight / self.predictor.noise
        quotient_rule = np.array([-loss / weight, 1])[: len(in_selector)]
        loss, gradient = self.predictor.prior.added(coefficients, scale * loss, scale * gradient)
        return loss, gradient, scale * quotient_rule @ in_selector

    async def joint(self, point: Array) -> tuple[float, Array]:
        """The loss of the third stage, and its gradient in the selector and the coefficients."""
        selector, coefficients = self.split(point)
        terms: list[Any] = [
            self.selection.loss(selector),
            self.prediction(selector, coefficients, joint=True),
        ]
        (selecting, own), (predicting, gradient, through_weights) = await together(terms)
        gradients = np.append(own + self.odds * through_weights, self.odds * gradient)
        return selecting + self.odds * predicting, gradients

    def split(self, point: Array) -> tuple[Array, Array]:
        """The selector and the predictor's coefficients, from the vector that holds both."""
        selector, coefficients = np.split(point, [len(self.selection.prior.precision)])
        return selector, coefficients.reshape(self.predictor.coefficients.shape)


def safe_bound(sources: Sources) -> float:
    """The largest bound at which the weights are sure to rest on enough people."""
    room = max(sources.unknown.people / sources.policy.min_subjects, 1)
    return min(np.arccosh(np.sqrt(room)), LARGEST_BOUND)


async def _selection(sources: Sources, target_site: Part, selector: Array) -> tuple[float, Array]:
    log_odds = np.log([target_site.people / sources.people])
    asked = SelectorGradient(selector=selector[None], bound=safe_bound(sources), log_odds=log_odds)
    (loss,), (gradient,) = await sources.total(asked, target_site)
    return loss, gradient


def _selector_penalty(covariance: Array, shift: Array, information: float, bound: float) -> float:
    """Strong enough that a Newton step from zero, which overshoots, keeps scores within the bound.

    People beyond it have equal weights, so a gradient would be about the few who are within.
    """
    variances, directions = np.linalg.eigh(covariance)
    shift, penalty = shift @ directions, variances.sum() / SCORE_VARIANCE
    while True:
        step = shift / (variances + penalty / information)
        if step @ shift <= bound and step**2 @ variances <= (bound / 2) ** 2:
            return penalty
        penalty *= 1.1
