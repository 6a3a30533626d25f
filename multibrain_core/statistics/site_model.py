"""A site's own regression, held to few degrees of freedom."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq

from multibrain_core.policy import PEOPLE_PER_DEGREE_OF_FREEDOM
from multibrain_core.sample import Sample
from multibrain_core.statistics.base import Reach, Statistic
from multibrain_core.statistics.screening import count_varying
from multibrain_core.values import Array

LEAST_PENALTY = 1.0
"""The weight of one person, since the predictors are standardised."""


class Slopes(NamedTuple):
    """All zero if the model is withheld."""

    weights: Array
    """(predictors, 1 or classes)."""
    centre: Array
    """The mean of each predictor that has a slope and is not a covariate's level."""


class SiteModel(Statistic[Slopes]):
    """The site's own ridge regression, with one degree of freedom for every ten people.

    The classes share those degrees of freedom. A predictor that sets only a few people apart gets
    no weight, and a target that does gets no model.
    """

    kind: Literal["site-model"] = "site-model"
    total = Slopes
    reach = Reach.SITE
    methods = ("site-models",)

    def compute(self, sample: Sample) -> Slopes:
        outcomes = sample.outcomes[:, : len(sample.target.classes) or 1]
        weights = np.zeros((sample.x.shape[1], outcomes.shape[1]))
        centre = np.zeros(len(weights))
        if not (fitted := _outcomes_to_fit(sample)):
            return Slopes(weights, centre)
        used = _usable_columns(sample)
        centre[used] = sample.x[:, used].mean(axis=0)
        left, singular, right = np.linalg.svd((sample.x - centre)[:, used], full_matrices=False)
        penalty = _penalty(singular**2, len(sample) / PEOPLE_PER_DEGREE_OF_FREEDOM / fitted)
        gains = singular / (singular**2 + penalty)
        weights[used] = (right.T * gains) @ left.T @ (outcomes - outcomes.mean(axis=0))
        centre[list(sample.discrete)] = 0
        return Slopes(weights, centre)


def _outcomes_to_fit(sample: Sample) -> int:
    """How many independent regressions the target needs here, or 0 if it may have none."""
    if not sample.target.classes:
        return int(count_varying(sample.y[:, None]).item() >= sample.policy.a_few(len(sample)))
    counts = np.unique(sample.y, return_counts=True)[1]
    return len(counts) - 1 if sample.policy.allows(*counts) else 0


def _usable_columns(sample: Sample) -> list[int]:
    """Levels go together, since the others' slopes would give a small one away."""
    usable = count_varying(sample.x) >= sample.policy.a_few(len(sample))
    levels = sample.x[:, list(sample.discrete)]
    counts = [np.unique(column, return_counts=True)[1] for column in levels.T]
    rest = np.all(levels <= 0, axis=1).sum()
    usable[list(sample.discrete)] &= all(sample.policy.allows(rest, *count) for count in counts)
    return np.flatnonzero(usable).tolist()


def _penalty(eigenvalues: Array, freedom: float) -> float:
    """The least penalty at which Σ λ/(λ + penalty) is within `freedom`."""

    def excess(penalty: float) -> float:
        return np.sum(eigenvalues / (eigenvalues + penalty)) - freedom

    if excess(LEAST_PENALTY) <= 0:
        return LEAST_PENALTY
    return brentq(excess, LEAST_PENALTY, eigenvalues.sum() / freedom, xtol=1e-14)
