"""Gradients for a selector, which tells sources from a target site, and for the fit it weights.

A selector's score s is the log of how much likelier a scan is at the target site than at a source.
Whatever the data, two people's importance weights differ by a factor of at most exp(2·bound).
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import expit, log_softmax

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import contrasts, with_intercept
from multibrain_core.privacy.identifying_columns import steadied
from multibrain_core.statistics.base import (
    ALL_COLUMNS,
    PREDICTORS,
    Gradient,
    Reach,
    Statistic,
    Total,
)
from multibrain_core.statistics.gradients.logistic import (
    Concentration,
    LossGradient,
    bounded,
    round_gradient,
)
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class _Selecting(Statistic[Total]):
    reach = Reach.SOURCES

    selector: Array
    """(features + 1,): the score's weights for the first predictors, then its intercept."""
    bound: float = Field(gt=0, le=10)

    def features(self, sample: MemberSample) -> Array:
        return with_intercept(sample.x[:, : len(self.selector) - 1])

    def effective_size(self, people: int) -> float:
        """Kantorovich's inequality."""
        return people / np.cosh(self.bound) ** 2


class SelectorGradient(_Selecting[LossGradient]):
    """The loss and gradient of a logistic model of who is at a target site. It shows its mean.

    Beyond the bound the loss goes on in a straight line, so it stays convex.
    """

    kind: Literal["selector-gradient"] = "selector-gradient"
    total = LossGradient
    takes_target_site = True
    reads = PREDICTORS

    log_odds: float
    """Of being at the target site, before the scan is seen."""

    def releases(self, sizes: Sizes) -> Releases:
        return {"loss": Scalars(), "gradient": Vectors()}

    def compute(self, sample: MemberSample) -> LossGradient:
        x, is_target_site = self.features(sample), not sample.is_source
        x = steadied(x, sample.policy) if is_target_site else x
        scores = x @ self.selector
        within = scores.clip(-self.bound, self.bound)
        logits = within + self.log_odds
        residuals = expit(logits) - is_target_site
        losses = np.logaddexp(0, logits) - is_target_site * logits + residuals * (scores - within)
        return LossGradient(losses.sum(), round_gradient(x.T @ residuals, sample))


class _Weighting(_Selecting[Total]):
    reads = ALL_COLUMNS
    by_class = True

    power: float = Field(ge=0, le=1)
    """Weights are the density ratio to this power, levelling off at exp(±bound)."""
    coefficients: Array
    """(predictors + 1, 1) for the target's plain column, or (predictors + 1, classes − 1)."""
    joint: bool = False
    """Whether the gradients in the selector are wanted too."""

    def importance(self, sample: MemberSample) -> tuple[Array, Array]:
        """Each person's weight, and its derivative in their score."""
        levelled = np.tanh(self.power * self.features(sample) @ self.selector / self.bound)
        weights = np.exp(self.bound * levelled)
        return weights, self.power * weights * (1 - levelled**2)


class WeightedResiduals(_Weighting[Concentration]):
    """A few sums of a weighted model's errors, which show on how many people they fall."""

    kind: Literal["weighted-residuals"] = "weighted-residuals"
    total = Concentration

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(3), "squares": Scalars(3)}

    def compute(self, sample: MemberSample) -> Concentration:
        weights, slopes = self.importance(sample)
        losses, residuals = pointwise_loss(with_intercept(sample.x) @ self.coefficients, sample)
        factors = np.array([weights * np.linalg.norm(residuals, axis=1), slopes, slopes * losses])
        return Concentration.of((factors if self.joint else factors[:1]).T)


class WeightedLoss(NamedTuple):
    """A selector's summed weights, and the loss and gradients under them."""

    weight: float
    squared_weight: float
    loss: float
    gradient: Array
    """Of the weighted loss, in the coefficients."""
    in_selector: Array
    """(2, features + 1): the gradients of `weight` and `loss` in the selector, or no rows."""


class WeightedGradient(Gradient[WeightedLoss], _Weighting[WeightedLoss]):
    """The loss and gradient of a linear or logistic model, with people weighted by a selector."""

    kind: Literal["weighted-gradient"] = "weighted-gradient"
    total = WeightedLoss
    weights_statistic = WeightedResiduals

    def releases(self, sizes: Sizes) -> Releases:
        return dict.fromkeys(("weight", "squared_weight", "loss"), Scalars()) | {
            "gradient": Vectors(self.coefficients.shape[1]),
            "in_selector": Vectors(2 if self.joint else 0),
        }

    def compute(self, sample: MemberSample) -> WeightedLoss:
        x, (weights, slopes) = with_intercept(sample.x), self.importance(sample)
        losses, residuals = pointwise_loss(x @ self.coefficients, sample)
        unit = 1 if sample.target.classes else np.sqrt(np.mean(residuals**2)) or 1
        gradient = round_gradient(x.T @ bounded(weights[:, None] * residuals, sample), sample, unit)
        factors = bounded(np.column_stack([slopes, slopes * losses]), sample)
        in_selector = self.features(sample).T @ factors
        in_selector = round_gradient(in_selector, sample, np.array([1, unit**2])).T[
            : 2 * self.joint
        ]
        loss = np.sum(weights * losses)
        return WeightedLoss(weights.sum(), np.sum(weights**2), loss, gradient, in_selector)


def pointwise_loss(scores: Array, sample: MemberSample) -> tuple[Array, Array]:
    """Each person's half squared error or log loss, and its derivative in their scores."""
    outcomes = sample.outcomes
    if not sample.target.classes:
        residuals = scores - outcomes[:, :1]
        return residuals[:, 0] ** 2 / 2, residuals
    basis = contrasts(len(sample.target.classes))
    log_p = log_softmax(scores @ basis, axis=1)
    return -np.sum(outcomes * log_p, axis=1), (np.exp(log_p) - outcomes) @ basis.T
