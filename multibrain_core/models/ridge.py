"""Ridge regression from second moments."""

from dataclasses import dataclass

import numpy as np

from multibrain_core.numerics.moments import Moments
from multibrain_core.values import Array

PENALTIES = np.logspace(-4, 4, 33)
"""The candidates, for each person: predictors are standardised, so their scatter grows as n."""


@dataclass(frozen=True)
class RidgePath:
    """Every ridge fit of the last columns on the first, from one eigendecomposition."""

    moments: Moments
    eigenvalues: Array
    eigenvectors: Array
    rotated: Array
    """X'Y in the eigenvectors' coordinates."""

    @classmethod
    def of(cls, moments: Moments, predictors: int) -> "RidgePath":
        """The path for a regression on the first `predictors` columns."""
        scatter = moments.scatter
        eigenvalues, eigenvectors = np.linalg.eigh(scatter[:predictors, :predictors])
        rotated = eigenvectors.T @ scatter[:predictors, predictors:]
        return cls(moments, eigenvalues.clip(0), eigenvectors, rotated)

    def fit(self, penalty: float) -> tuple[Array, Array]:
        """The weights (predictors, outcomes) and the unpenalised intercept (outcomes,)."""
        weights = self.eigenvectors @ (self.rotated / (self.eigenvalues + penalty)[:, None])
        x_mean, y_mean = np.split(self.moments.mean, [len(weights)])
        return weights, y_mean - x_mean @ weights

    def degrees_of_freedom(self, penalty: float) -> float:
        """The effective number of weights: the trace of the hat matrix."""
        return np.sum(self.eigenvalues / (self.eigenvalues + penalty))

    def generalised_error(self, penalty: float) -> float:
        """The mean squared error for new people like these (generalised cross-validation)."""
        people = self.moments.people
        left = max(people - 1 - self.degrees_of_freedom(penalty), 1e-6)
        return people * squared_error(self.moments, *self.fit(penalty)) / left**2


def squared_error(moments: Moments, weights: Array, intercept: Array) -> float:
    """The sum of squared errors, Σ ‖y − W'x − b‖², over the people behind `moments`."""
    residual = np.vstack([-weights, np.eye(len(intercept))])
    bias = moments.mean @ residual - intercept
    spread = np.sum(residual * (moments.products @ residual))
    spread -= moments.people * np.sum((moments.mean @ residual) ** 2)
    return max(spread, 0) + moments.people * bias @ bias


@dataclass(frozen=True)
class Ridge:
    """A ridge regression with its penalty chosen, and the errors to expect of it."""

    path: RidgePath
    penalty: float
    """As scikit-learn's alpha."""
    error_within: float
    """The mean squared error expected at the source sites, summed over outcomes."""
    error_across: float
    """The same in a site group that was held out; no less than `error_within`."""

    @classmethod
    def tuned(cls, groups: list[Moments], predictors: int, least: float = 0) -> "Ridge":
        """Choose the penalty by GCV, and hold out each site group to see what a new site adds.

        A fold has only two groups. Choosing on one after fitting on the other is noisier than GCV,
        and did worse on generated cohorts.

        Tuned on public data: GCV was preferred with the held-out errors on ABIDE and FCON1000 in
        view.
        """
        pooled = Moments.pool(groups)
        path = RidgePath.of(pooled, predictors)
        penalty = min(np.maximum(PENALTIES * pooled.people, least), key=path.generalised_error)
        within = path.generalised_error(penalty)
        error, people = 0.0, 0.0
        for group in groups if len(groups) > 1 else ():
            if _varies(rest := pooled.without(group), predictors):
                error += squared_error(group, *RidgePath.of(rest, predictors).fit(penalty))
                people += group.people
        return cls(path, penalty, within, max(error / max(people, 1), within))


def _varies(moments: Moments, predictors: int) -> bool:
    """Whether these people have every class, or more than one value of the target."""
    return bool(np.all(np.diag(moments.scatter)[predictors:] > 1e-9 * moments.people))
