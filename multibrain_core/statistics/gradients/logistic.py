"""The gradient of a logistic regression's loss."""

from math import ceil, inf
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_softmax

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import contrasts, with_intercept
from multibrain_core.statistics.base import ALL_COLUMNS, Gradient, Reach, Statistic, Total
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

MOST_WEIGHT = 3


class LossGradient(NamedTuple):
    """A summed loss and its gradient."""

    loss: float
    gradient: Array


def bounded(weights: Array, sample: MemberSample, among: float = inf) -> Array:
    """People's weights, none above `MOST_WEIGHT` times what the minimum (or `among`) reach here.

    Whatever coefficients the coordinator picks, no column of weights then falls on one person.
    """
    if sample.policy.open:
        return weights
    enough = ceil(min(sample.policy.a_few(len(weights)), among))
    limit = MOST_WEIGHT * np.sort(np.abs(weights), axis=0)[-enough]
    return weights.clip(-limit, limit)


def round_gradient(gradient: Array, sample: MemberSample, unit: Array | float = 1) -> Array:
    """Round to one person's typical share, except in the last row, which is the intercept's.

    Exact differences between the gradients of nearby steps are mostly the rows of the most extreme
    people. Rounding buries them, and is far below the sampling error.
    """
    if sample.policy.open:
        return gradient
    return np.concatenate([np.round(gradient[:-1] / unit) * unit, gradient[-1:]])


class _Logistic(Statistic[Total]):
    reach = Reach.SOURCES
    reads = ALL_COLUMNS
    by_class = True

    coefficients: Array
    """(k + 1, classes − 1): for the last k predictors, then the intercept."""

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.classes) and super().serves(study)

    def log_probabilities(self, sample: MemberSample) -> tuple[Array, Array]:
        x = with_intercept(sample.x)[:, -len(self.coefficients) :]
        logits = x @ self.coefficients @ contrasts(len(sample.target.classes))
        return x, log_softmax(logits, axis=1)


class Concentration(NamedTuple):
    """The sums of some weights over people, and of their squares."""

    sums: Array
    squares: Array

    @classmethod
    def of(cls, weights: Array) -> "Concentration":
        return cls(weights.sum(axis=0), np.sum(weights**2, axis=0))

    @property
    def effective_size(self) -> float:
        """On how many people the most concentrated of them rests."""
        return np.min(self.sums**2 / np.where(self.squares > 0, self.squares, np.inf))


class LogisticResiduals(_Logistic[Concentration]):
    """Two sums of a logistic model's errors, which show on how many people they fall."""

    kind: Literal["logistic-residuals"] = "logistic-residuals"
    total = Concentration

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(), "squares": Scalars()}

    def compute(self, sample: MemberSample) -> Concentration:
        _, log_p = self.log_probabilities(sample)
        return Concentration.of(-np.expm1(np.sum(sample.outcomes * log_p, axis=1)))


class LogisticGradient(Gradient[LossGradient], _Logistic[LossGradient]):
    """The loss of a logistic model and its gradient, one vector for each class but the first."""

    kind: Literal["logistic-gradient"] = "logistic-gradient"
    total = LossGradient
    weights_statistic = LogisticResiduals

    def releases(self, sizes: Sizes) -> Releases:
        return {
            "loss": Scalars(),
            "gradient": Vectors(self.coefficients.size / (sizes.predictors + 1)),
        }

    def compute(self, sample: MemberSample) -> LossGradient:
        x, log_p = self.log_probabilities(sample)
        outcomes, basis = sample.outcomes, contrasts(len(sample.target.classes))
        gradient = x.T @ bounded((np.exp(log_p) - outcomes) @ basis.T, sample)
        return LossGradient(-np.sum(outcomes * log_p), round_gradient(gradient, sample))
