"""Gradients for a selector, which tells sources from a target site, and for the fit it weights.

A selector's score s is the log of how much likelier a scan is at the target site than at a source.
Whatever the data, two people's importance weights differ by a factor of at most exp(2·bound).

Each statistic is a `Stack`, with a layer for each target site's selector.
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
    Stack,
    Total,
)
from multibrain_core.statistics.gradients.logistic import (
    Concentration,
    bounded,
    round_gradient,
)
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class _Selecting(Stack[Total]):
    reach = Reach.SOURCES

    selector: Array
    """(layers, features + 1): the score's weights for the first predictors, then its intercept."""
    bound: float = Field(gt=0, le=10)

    def features(self, sample: MemberSample) -> Array:
        _, width = self.selector.shape
        return with_intercept(sample.x[:, : width - 1])

    def effective_size(self, people: int) -> float:
        """Kantorovich's inequality."""
        return people / np.cosh(self.bound) ** 2


class SelectorLoss(NamedTuple):
    """Each selector's summed loss, and its gradient."""

    loss: Array
    gradient: Array


class SelectorGradient(_Selecting[SelectorLoss]):
    """The loss and gradient of a logistic model of who is at a target site. It shows its mean.

    Beyond the bound the loss goes on in a straight line, so it stays convex.
    """

    kind: Literal["selector-gradient"] = "selector-gradient"
    total = SelectorLoss
    takes_target_site = True
    reads = PREDICTORS
    stacked = ("selector", "log_odds")

    log_odds: Array
    """Of being at the target site, before the scan is seen."""

    def releases(self, sizes: Sizes) -> Releases:
        return {"loss": Scalars(), "gradient": Vectors()}

    def compute(self, sample: MemberSample) -> SelectorLoss:
        x, is_target_site = self.features(sample), not sample.is_source
        x = steadied(x, sample.policy) if is_target_site else x
        scores = x @ self.selector.T
        within = scores.clip(-self.bound, self.bound)
        logits = within + self.log_odds
        residuals = expit(logits) - is_target_site
        losses = np.logaddexp(0, logits) - is_target_site * logits + residuals * (scores - within)
        return SelectorLoss(losses.sum(axis=0), round_gradient(x.T @ residuals, sample).T)


class _Weighting(_Selecting[Total]):
    reads = ALL_COLUMNS
    by_class = True
    stacked = ("selector", "coefficients")

    power: float = Field(ge=0, le=1)
    """Weights are the density ratio to this power, levelling off at exp(±bound)."""
    coefficients: Array
    """(layers, predictors + 1, 1) for the target's plain column, or classes − 1 in place of 1."""
    joint: bool = False
    """Whether the gradients in the selector are wanted too."""

    def importance(self, sample: MemberSample) -> tuple[Array, Array]:
        """(people, layers): each one's weight, and its derivative in their score."""
        levelled = np.tanh(self.power * self.features(sample) @ self.selector.T / self.bound)
        weights = np.exp(self.bound * levelled)
        return weights, self.power * weights * (1 - levelled**2)

    def errors(self, x: Array, sample: MemberSample) -> tuple[Array, Array]:
        """Each person's loss in each layer, and its derivative in their scores."""
        losses, residuals = pointwise_loss(x @ self.coefficients, sample)
        return losses.T, residuals.transpose(1, 0, 2)


class WeightedResiduals(_Weighting[Concentration]):
    """A few sums of a weighted model's errors, which show on how many people they fall."""

    kind: Literal["weighted-residuals"] = "weighted-residuals"
    total = Concentration

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(3), "squares": Scalars(3)}

    def compute(self, sample: MemberSample) -> Concentration:
        weights, slopes = self.importance(sample)
        losses, residuals = self.errors(with_intercept(sample.x), sample)
        factors = [weights * np.linalg.norm(residuals, axis=2), slopes, slopes * losses]
        return Concentration.of(np.stack(factors if self.joint else factors[:1], axis=2))


class WeightedLoss(NamedTuple):
    """Each selector's summed weights, and the loss and gradients under them."""

    weight: Array
    squared_weight: Array
    loss: Array
    gradient: Array
    """Of the weighted loss, in the coefficients."""
    in_selector: Array
    """(layers, 2, features + 1): those of `weight` and `loss` in the selector, or 0 for the 2."""


class WeightedGradient(Gradient[WeightedLoss], _Weighting[WeightedLoss]):
    """The loss and gradient of a linear or logistic model, with people weighted by a selector."""

    kind: Literal["weighted-gradient"] = "weighted-gradient"
    total = WeightedLoss
    weights_statistic = WeightedResiduals

    def releases(self, sizes: Sizes) -> Releases:
        return dict.fromkeys(("weight", "squared_weight", "loss"), Scalars()) | {
            "gradient": Vectors(self.coefficients.shape[-1]),
            "in_selector": Vectors(2 if self.joint else 0),
        }

    def compute(self, sample: MemberSample) -> WeightedLoss:
        x, (weights, slopes) = with_intercept(sample.x), self.importance(sample)
        losses, residuals = self.errors(x, sample)
        unit = np.ones((self.layers, 1))
        if not sample.target.classes:
            unit = np.sqrt(np.mean(residuals**2, axis=0))
            unit[unit == 0] = 1

        def summed(rows: Array, factors: Array, unit: Array) -> Array:
            sums = np.tensordot(rows, bounded(factors, sample), (0, 0))
            return round_gradient(sums, sample, unit).transpose(1, 0, 2)

        in_selector = np.empty((self.layers, self.selector.shape[1], 0))
        if self.joint:
            factors = np.stack([slopes, slopes * losses], axis=2)
            in_selector = summed(self.features(sample), factors, unit ** np.array([0, 2]))
        return WeightedLoss(
            weight=weights.sum(axis=0),
            squared_weight=np.sum(weights**2, axis=0),
            loss=np.sum(weights * losses, axis=0),
            gradient=summed(x, weights[..., None] * residuals, unit),
            in_selector=in_selector.transpose(0, 2, 1),
        )


def pointwise_loss(scores: Array, sample: MemberSample) -> tuple[Array, Array]:
    """Each person's half squared error or log loss, and its derivative in their scores.

    The scores are (people, columns), after any further axes.
    """
    outcomes = sample.outcomes
    if not sample.target.classes:
        residuals = scores - outcomes[:, :1]
        return residuals[..., 0] ** 2 / 2, residuals
    basis = contrasts(len(sample.target.classes))
    log_p = log_softmax(scores @ basis, axis=-1)
    return -np.sum(outcomes * log_p, axis=-1), (np.exp(log_p) - outcomes) @ basis.T
