"""A linear predictor with an intercept that a site's labels can move."""

from typing import Literal, Self

import numpy as np
import scipy
from scipy.special import ndtri, softmax

from multibrain_core.data.sample import Sample, Target
from multibrain_core.models.base import COVERAGE, Model
from multibrain_core.models.ridge import Ridge
from multibrain_core.values import Array

SMALLEST_OFFSET = 0.1
"""A site's offset has at least this share of the noise variance: few groups can miss it."""

LOGIT_OFFSET = 0.25
"""The prior variance of a site's offset in each logit: odds mostly within a factor of 4."""

PRIOR_SITES = 2
"""That prior counts as this many sites, beside the sites' own class rates."""


class Linear(Model):
    """A linear model with an offset for the site.

    y = w'x + b + site offset + Gaussian noise, or class logits W'x + b + site offset.
    """

    kind: Literal["linear"] = "linear"
    weights: Array
    """(predictors, 1) in the target's units, or (predictors, classes)."""
    intercept: Array
    offset_variance: float = LOGIT_OFFSET
    noise_variance: float | None = None
    """None for classification."""
    penalty: float | None = None
    """As scikit-learn counts it: Ridge's alpha, or the inverse of LogisticRegression's C."""
    converged: bool = True

    @classmethod
    def from_ridge(cls, ridge: Ridge, target: Target) -> Self:
        """The regression model of a ridge fit to the target's plain column."""
        weights, intercept = ridge.path.fit(ridge.penalty)
        offset = max(ridge.error_across - ridge.error_within, SMALLEST_OFFSET * ridge.error_within)
        return cls(
            weights=weights * target.scale,
            intercept=target.restore(intercept),
            offset_variance=offset * target.scale**2,
            noise_variance=ridge.error_within * target.scale**2,
            penalty=ridge.penalty,
        )

    def scores(self, x: Array) -> Array:
        """The linear predictor: the target's expected value, or the classes' logits."""
        return x @ self.weights + self.intercept

    def predict(self, x: Array) -> Array:
        if self.noise_variance is None:
            return softmax(self.scores(x), axis=1)
        half = ndtri((1 + COVERAGE) / 2) * np.sqrt(self.noise_variance + self.offset_variance)
        return self.scores(x) + np.array([0, -half, half])

    def adapt(self, sample: Sample) -> Self:
        known = sample.only(sample.labelled)
        if sample.is_source or not len(known) or not self.offset_variance:
            return self
        scores = self.scores(known.x)
        if self.noise_variance is None:
            offset = _logit_offset(scores, known.outcomes, self.offset_variance)
            return self.replace(intercept=self.intercept + offset)
        weight = len(known) + self.noise_variance / self.offset_variance
        return self.replace(
            intercept=self.intercept + np.sum(known.y - scores[:, 0]) / weight,
            offset_variance=self.noise_variance / weight,
        )

    def summary(self) -> dict[str, float | str]:
        summary: dict[str, float | str] = {} if self.penalty is None else {"penalty": self.penalty}
        if not self.converged:
            summary["fit"] = "stopped short of the optimum by the disclosure rules"
        return summary


def rate_variance(class_counts: tuple[tuple[int, ...], ...]) -> float:
    """The variance of an offset in each logit that accounts for sites' class counts.

    By the method of moments, from the excess of Pearson's χ² over chance.
    """
    counts = np.array(class_counts, dtype=float, ndmin=2)
    counts = counts[:, counts.any(axis=0)]
    if not (freedom := np.prod(np.maximum(np.subtract(counts.shape, 1), 0))):
        return LOGIT_OFFSET
    people, rates = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    expected = np.outer(people, rates)
    excess = max(np.sum((counts - expected) ** 2 / expected) - freedom, 0)
    found = excess / (people.sum() - people @ people / people.sum()) / (1 - rates @ rates)
    return float(np.average([found, LOGIT_OFFSET], weights=[len(people) - 1, PRIOR_SITES]))


def _logit_offset(logits: Array, outcomes: Array, variance: float) -> Array:
    """The most probable offset, given the labels and a Gaussian prior."""
    prior = np.eye(logits.shape[1]) / variance

    def gradient(offset: Array) -> tuple[Array, Array]:
        p = softmax(logits + offset, axis=1)
        hessian = prior + np.diag(p.sum(axis=0)) - p.T @ p
        return prior @ offset + np.sum(p - outcomes, axis=0), hessian

    # The gradient's root is exact to rounding error, where the loss's minimum is not.
    return scipy.optimize.root(gradient, np.zeros(len(prior)), jac=True, method="lm", tol=1e-14).x
