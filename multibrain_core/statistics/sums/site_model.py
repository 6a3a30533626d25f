"""A site's own regression, held to few degrees of freedom."""

from typing import Literal, NamedTuple

import numpy as np
import scipy

from multibrain_core.data.sample import MemberSample
from multibrain_core.privacy.policy import PEOPLE_PER_DEGREE_OF_FREEDOM
from multibrain_core.statistics.base import ALL_COLUMNS, Reach, Statistic
from multibrain_core.statistics.releases import PerColumn, Releases, Sizes
from multibrain_core.statistics.sums.moments import about_a_few
from multibrain_core.values import Array

LEAST_PENALTY = 1.0
"""The weight of one person, since the predictors are standardised."""


class Slopes(NamedTuple):
    """All zero if the model is withheld."""

    weights: Array
    """(predictors, 1 or classes)."""
    centre: Array
    """The predictors' means, or 0 for one that is about a few people."""


class SiteModel(Statistic[Slopes]):
    """The site's own ridge regression, with one degree of freedom for every ten people.

    The classes share those degrees of freedom. A predictor that sets only a few people apart gets
    no weight, and a target that does gets no model.
    """

    kind: Literal["site-model"] = "site-model"
    total = Slopes
    reach = Reach.SITE
    reads = ALL_COLUMNS

    def releases(self, sizes: Sizes) -> Releases:
        return {"weights": PerColumn(sizes.outcomes), "centre": PerColumn()}

    def compute(self, sample: MemberSample) -> Slopes:
        outcomes = sample.outcomes[:, : len(sample.target.classes) or 1]
        weights = np.zeros((sample.x.shape[1], outcomes.shape[1]))
        centre = np.zeros(len(weights))
        used, labels_used = np.split(~about_a_few(sample), [len(weights)])
        values = len(np.unique(sample.y))
        if values == 1 or not labels_used.all():
            return Slopes(weights, centre)
        regressions = values - 1 if sample.target.classes else 1
        centre[used] = sample.x[:, used].mean(axis=0)
        used &= np.ptp(sample.x, axis=0) > 0
        left, singular, right = np.linalg.svd((sample.x - centre)[:, used], full_matrices=False)
        penalty = ridge_penalty(
            singular**2, len(sample) / PEOPLE_PER_DEGREE_OF_FREEDOM / regressions
        )
        gains = singular / (singular**2 + penalty)
        weights[used] = (right.T * gains) @ left.T @ (outcomes - outcomes.mean(axis=0))
        return Slopes(weights, centre)


def ridge_penalty(eigenvalues: Array, freedom: float) -> float:
    """The least penalty at which Σ λ/(λ + penalty) is within `freedom`."""

    def excess(penalty: float) -> float:
        return np.sum(eigenvalues / (eigenvalues + penalty)) - freedom

    if excess(LEAST_PENALTY) <= 0:
        return LEAST_PENALTY
    return scipy.optimize.brentq(excess, LEAST_PENALTY, eigenvalues.sum() / freedom, xtol=1e-14)
