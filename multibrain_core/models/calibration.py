"""Turn a least-squares prediction of the target's columns into intervals or probabilities."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import inv

from multibrain_core.data.sample import Target
from multibrain_core.federation.sources import Sources
from multibrain_core.models.linear import SMALLEST_OFFSET, Linear
from multibrain_core.models.ridge import Ridge
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.values import Array, Value

SITE_SHARES = SMALLEST_OFFSET, 1 - SMALLEST_OFFSET

LEAST_ERROR = 1e-3
"""No class is told from the rest with less than this share of its indicator's variance left."""


class SiteMeans(NamedTuple):
    """The number of people at each source site, and their means."""

    people: Array
    means: Array
    """(sites, columns of the moments)."""


class Calibration(Value):
    """What is known of a fit that predicts ȳ + W'(x − x̄), y being the target's columns."""

    centre: Array
    """x̄."""
    level: Array
    """ȳ: the mean of the plain column, or the class rates."""
    error: Array
    """The covariance of its errors at a new site."""
    site_share: float
    """The part of the squared error that is an offset of the whole site."""

    @classmethod
    def of(cls, weights: Array, error: Array, moments: Moments, sites: SiteMeans) -> Self:
        """The calibration of a fit with this error, whose site share the sites' means give."""
        residual = residual_map(weights)
        total = np.vdot(residual, moments.scatter @ residual)
        between = np.sum(sites.people @ ((sites.means - moments.mean) @ residual) ** 2)
        count = len(sites.people)
        chance = (total - between) * (count - 1) / max(moments.people - count, 1)
        share = np.clip((between - chance) / total if total > 0 else 0, *SITE_SHARES)
        centre, level = np.split(moments.mean, [len(weights)])
        return cls(centre=centre, level=level, error=error, site_share=share)

    def model(self, weights: Array, target: Target) -> Linear:
        """The linear model with these weights, which gives intervals or probabilities."""
        if target.classes:
            slopes, intercept = _discriminant(self.level, self.error)
            weights = weights @ slopes
            return Linear(weights=weights, intercept=intercept - self.centre @ weights)
        variance = self.error.item() * target.scale**2
        return Linear(
            weights=weights * target.scale,
            intercept=target.restore(self.level - self.centre @ weights),
            offset_variance=self.site_share * variance,
            noise_variance=(1 - self.site_share) * variance,
        )


def calibrated(ridge: Ridge, sites: SiteMeans, target: Target) -> Linear:
    """The linear model of a ridge fit: for classes, a discriminant with the ridge's shrinkage."""
    moments, (weights, _) = ridge.path.moments, ridge.path.fit(ridge.penalty)
    residual = residual_map(weights)
    error = residual.T @ moments.scatter @ residual / moments.people
    error /= (1 - ridge.path.degrees_of_freedom(ridge.penalty) / moments.people) ** 2
    return Calibration.of(weights, error, moments, sites).model(weights, target)


async def source_moments(sources: Sources) -> tuple[list[Moments], SiteMeans]:
    """The site groups' moments and the sites' means, without a numeric target's log column."""
    groups = await sources.by_group(SecondMoments())
    means = await sources.site_means(Moments.pool(groups))
    columns = list(range(sources.dimensions + (len(sources.target.classes) or 1)))
    people = np.array(list(sources.sites.values()), dtype=float)
    return [group.select(columns) for group in groups], SiteMeans(people, means[:, columns])


def residual_map(weights: Array) -> Array:
    """The matrix that takes a row (x, y) to its residual y − W'x."""
    return np.vstack([-weights, np.eye(weights.shape[1])])


def scatter_about(moments: Moments, point: Array) -> Array:
    """The scatter around a point other than the mean, Σ (row − point)(row − point)'."""
    return moments.scatter + moments.people * np.outer(moments.mean - point, moments.mean - point)


def _discriminant(rates: Array, error: Array) -> tuple[Array, Array]:
    """Logits as a linear function of predicted indicators, centred and Gaussian in each class.

    If the predictions have covariance C, class k has mean C[k]/rate[k], and Fisher's discriminant
    reduces to (diag(rates) − C)⁻¹, which exists even where nothing is predicted.
    """
    variance = np.diag(rates) - np.outer(rates, rates)
    values, vectors = np.linalg.eigh(variance - error)
    explained = (1 - LEAST_ERROR) * (vectors * values.clip(0)) @ vectors.T
    slopes = inv(np.diag(rates) - explained)
    return slopes, np.log(rates) - np.diag(explained @ slopes) / (2 * rates)
