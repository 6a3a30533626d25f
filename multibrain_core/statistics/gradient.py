"""The gradient of a logistic regression's loss."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import log_softmax

from multibrain_core.sample import Sample
from multibrain_core.statistics.base import Reach, Statistic
from multibrain_core.study import Study
from multibrain_core.values import Array


class Slope(NamedTuple):
    loss: float
    gradient: Array


def contrasts(classes: int) -> Array:
    """(classes − 1, classes), orthonormal: logits matter only up to a constant."""
    return helmert(classes)


def with_intercept(x: Array) -> Array:
    return np.column_stack([x, np.ones(len(x))])


class LogisticGradient(Statistic[Slope]):
    """The loss of a logistic model and its gradient, one vector for each class but the first."""

    kind: Literal["logistic-gradient"] = "logistic-gradient"
    total = Slope
    reach = Reach.SOURCES
    methods = ("pooled", "covariates", "selector")

    coefficients: Array
    """(k + 1, classes − 1): for the last k predictors, then the intercept."""

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.classes) and super().serves(study)

    def compute(self, sample: Sample) -> Slope:
        x = with_intercept(sample.x)[:, -len(self.coefficients) :]
        outcomes, basis = sample.outcomes, contrasts(len(sample.target.classes))
        log_p = log_softmax(x @ self.coefficients @ basis, axis=1)
        return Slope(-np.sum(outcomes * log_p), x.T @ (np.exp(log_p) - outcomes) @ basis.T)

    def vectors(self, dimensions: int) -> float:
        return self.coefficients.size / (dimensions + 1)

    def classwise(self) -> bool:
        return True
