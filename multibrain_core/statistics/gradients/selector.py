"""Gradients for a selector, which tells the sources from a guest, and for the fit that it weights.

A selector's score s is the log of how much likelier a scan is at the guest than at the sources.
Whatever the data, two people's importance weights differ by a factor of at most exp(2·bound).
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import expit, log_softmax

from multibrain_core.data.sample import Sample
from multibrain_core.numerics.design import contrasts, with_intercept
from multibrain_core.privacy.identifying_columns import count_varying
from multibrain_core.statistics.base import Reach, Statistic, Total
from multibrain_core.statistics.gradients.logistic import Slope, coarse
from multibrain_core.values import Array


class _Selecting(Statistic[Total]):
    reach = Reach.SOURCES

    selector: Array
    """(features + 1,): the score's weights for the first predictors, then its intercept."""
    bound: float = Field(gt=0, le=10)

    def features(self, sample: Sample) -> Array:
        return with_intercept(sample.x[:, : len(self.selector) - 1])

    def effective_size(self, people: int) -> float:
        """Kantorovich's inequality."""
        return people / np.cosh(self.bound) ** 2


class SelectorGradient(_Selecting[Slope]):
    """The loss and gradient of a logistic model of who is a guest. It shows the guest's mean.

    Beyond the bound the loss goes on in a straight line, so it stays convex.
    """

    kind: Literal["selector-gradient"] = "selector-gradient"
    total = Slope
    methods = ("selector",)
    takes_guest = True

    log_odds: float
    """Of being a guest, before the scan is seen."""

    def compute(self, sample: Sample) -> Slope:
        x, is_guest = self.features(sample), not sample.is_source
        if is_guest:
            # No screening has seen a guest's columns, and one may be about a few people.
            flat = count_varying(x) < sample.policy.a_few(len(x))
            x[:, flat] = np.quantile(x[:, flat], 0.5, axis=0, method="lower")
        scores = x @ self.selector
        bounded = scores.clip(-self.bound, self.bound)
        logits = bounded + self.log_odds
        residuals = expit(logits) - is_guest
        losses = np.logaddexp(0, logits) - is_guest * logits + residuals * (scores - bounded)
        return Slope(losses.sum(), coarse(x.T @ residuals, sample))

    def vectors(self, dimensions: int) -> float:
        return 1


class _Weighting(_Selecting[Total]):
    methods = ("selector", "importance-weighting")

    power: float = Field(ge=0, le=1)
    """Weights are the density ratio to this power, levelling off at exp(±bound)."""
    coefficients: Array
    """(predictors + 1, 1) for the target's plain column, or (predictors + 1, classes − 1)."""

    def weights(self, sample: Sample) -> tuple[Array, Array]:
        """Each person's weight, and its derivative in their score."""
        levelled = np.tanh(self.power * self.features(sample) @ self.selector / self.bound)
        weights = np.exp(self.bound * levelled)
        return weights, self.power * weights * (1 - levelled**2)

    def classwise(self) -> bool:
        return True


class Spread(NamedTuple):
    """Of the factors on people's rows in `Weighted.gradient`, then in each row of `in_selector`."""

    sums: Array
    squares: Array

    def effective_size(self, joint: bool) -> float:
        sizes = self.sums**2 / np.where(self.squares > 0, self.squares, np.inf)
        return sizes.min() if joint else sizes[0]


class WeightedResiduals(_Weighting[Spread]):
    """Six sums of a weighted model's errors, which show on how many people they fall."""

    kind: Literal["weighted-residuals"] = "weighted-residuals"
    total = Spread

    def compute(self, sample: Sample) -> Spread:
        weights, slopes = self.weights(sample)
        losses, residuals = pointwise_loss(with_intercept(sample.x) @ self.coefficients, sample)
        factors = np.array([weights * np.linalg.norm(residuals, axis=1), slopes, slopes * losses])
        return Spread(factors.sum(axis=1), np.sum(factors**2, axis=1))


class Weighted(NamedTuple):
    weight: float
    squared_weight: float
    loss: float
    gradient: Array
    """Of the weighted loss, in the coefficients."""
    in_selector: Array
    """(2, features + 1): the gradients of `weight` and `loss` in the selector, or no rows."""


class WeightedGradient(_Weighting[Weighted]):
    """The loss and gradient of a linear or logistic model, with people weighted by a selector."""

    kind: Literal["weighted-gradient"] = "weighted-gradient"
    total = Weighted

    joint: bool
    """Whether the gradients in the selector are wanted too."""
    rests_on: float
    """The effective size that `WeightedResiduals` gave a round before."""

    def compute(self, sample: Sample) -> Weighted:
        x, (weights, slopes) = with_intercept(sample.x), self.weights(sample)
        losses, residuals = pointwise_loss(x @ self.coefficients, sample)
        unit = 1 if sample.target.classes else np.sqrt(np.mean(residuals**2)) or 1
        gradient = coarse((x.T * weights) @ residuals, sample, unit)
        in_selector = self.features(sample).T @ np.column_stack([slopes, slopes * losses])
        in_selector = coarse(in_selector, sample, np.array([1, unit**2])).T[: 2 * self.joint]
        loss = np.sum(weights * losses)
        return Weighted(weights.sum(), np.sum(weights**2), loss, gradient, in_selector)

    def vectors(self, dimensions: int) -> float:
        return self.coefficients.shape[1] + 2 * self.joint

    def effective_size(self, people: int) -> float:
        return min(self.rests_on, super().effective_size(people))


def pointwise_loss(scores: Array, sample: Sample) -> tuple[Array, Array]:
    """Each person's half squared error or log loss, and its derivative in their scores."""
    outcomes = sample.outcomes
    if not sample.target.classes:
        residuals = scores - outcomes[:, :1]
        return residuals[:, 0] ** 2 / 2, residuals
    basis = contrasts(len(sample.target.classes))
    log_p = log_softmax(scores @ basis, axis=1)
    return -np.sum(outcomes * log_p, axis=1), (np.exp(log_p) - outcomes) @ basis.T
