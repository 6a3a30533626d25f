"""How scans vary within sites: their noise, and the patterns along which the target moves them.

No scanner's offset enters either. How far each is shrunk is averaged by marginal likelihood.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import pinvh
from scipy.special import gammaln, softmax

from multibrain_core.models.generative.sites import SiteMoments
from multibrain_core.values import Array

RANK_TOLERANCE = 1e-9

LEAST_OF_NOISE, LEAST_OF_TOTAL = 1e-2, 1e-4
"""No direction has less than these shares of the average noise and of the total variance. One that
repeats other columns, or never varies within a site, would otherwise be trusted without limit."""

PRIOR_PEOPLE = np.logspace(-2, 2, 17)[:, None]
PRIOR_VARIANCES = np.logspace(-1, 0.5, 13)
"""Equally likely inverse Wishart priors for the noise: how many people each counts for, for each
dimension, and its variance relative to the average."""

POWERS = np.linspace(0, 2, 5)[:, None]
STRENGTHS = np.logspace(-2, 4, 25)[:, None, None]
"""Equally likely priors for a pattern. Along each of the noise's axes its variance is a power of
the noise's, and on average this multiple of its sampling error's."""


@dataclass(frozen=True)
class Noise:
    """The covariance of what neither the site nor the target explains, along its own axes.

    The features' axes come first, given the covariates. The two are shrunk apart: a covariate was
    picked for its relevance, and a feature is one of many.
    """

    sites: SiteMoments
    whitening: Array
    """(predictors, axes): the noise of x @ whitening is standard normal."""
    variances: Array
    """Along each axis, before it was whitened."""

    @classmethod
    def of(cls, sites: SiteMoments) -> Self:
        """The noise within these sites."""
        explained = sites.xy @ pinvh(sites.yy, rtol=RANK_TOLERANCE) @ sites.xy.T
        covariance = (sites.xx - explained) / sites.freedom
        totals = sites.xx.diagonal() / sites.freedom + sites.x.var(axis=0)
        whitening, variances = np.zeros_like(covariance), np.zeros(sites.predictors)
        for block in reversed(_blocks(sites)):
            regression = whitening @ whitening.T @ covariance[:, block]
            given = np.eye(sites.predictors)[:, block] - regression
            values, axes = np.linalg.eigh(given.T @ covariance @ given)
            least = LEAST_OF_NOISE * max(values.mean(), 0) + LEAST_OF_TOTAL * totals[block].mean()
            variances[block] = _shrunk(values.clip(least + RANK_TOLERANCE), sites.freedom)
            whitening[:, block] = given @ axes / np.sqrt(variances[block])
        return cls(sites, whitening, variances)

    @property
    def features(self) -> int:
        """How many of the axes, the first ones, are the features'."""
        return self.sites.predictors - self.sites.covariates

    def signal(self, coding: Array) -> float:
        """The variance within sites that `outcomes @ coding` explains, in units of the noise."""
        products = self.whitening.T @ self.sites.xy @ coding
        return float(products @ products / (coding @ self.sites.yy @ coding) / self.sites.freedom)

    def patterns(self, codings: Array) -> Array:
        """The whitened slopes (axes, codings) of the scans on `outcomes @ codings`.

        Those must be uncorrelated within sites, with variance 1. They share one prior.
        """
        people = self.sites.freedom
        slopes = self.whitening.T @ self.sites.xy @ codings / people
        for block in _blocks(self.sites):
            shapes = self.variances[block] ** POWERS
            ratios = STRENGTHS * shapes / shapes.mean(axis=1, keepdims=True)
            ratios *= self.variances[block].mean() / self.variances[block]
            squares = people * np.sum(slopes[block] ** 2, axis=1)
            misfit = len(codings.T) * np.log1p(ratios) + squares / (1 + ratios)
            posterior = softmax(-misfit.sum(axis=2) / 2)
            slopes[block] *= np.tensordot(posterior, ratios / (1 + ratios))[:, None]
        return slopes


def _blocks(sites: SiteMoments) -> list[slice]:
    """The features and the covariates, if there are any."""
    edges = np.unique([0, sites.predictors - sites.covariates, sites.predictors])
    return list(map(slice, edges[:-1], edges[1:]))


def _shrunk(values: Array, people: float) -> Array:
    """The eigenvalues of a covariance's posterior mean, given those of a sample's."""
    count = len(values)
    prior_people = count * PRIOR_PEOPLE
    prior = prior_people * PRIOR_VARIANCES * values.mean()
    freedom, scatter = count + 1 + prior_people, prior[..., None] + people * values
    halves = (freedom - np.arange(count)) / 2
    evidence = np.sum(gammaln(halves + people / 2) - gammaln(halves), axis=1, keepdims=True)
    volumes = freedom * count * np.log(prior) - (freedom + people) * np.log(scatter).sum(axis=2)
    means = scatter / (people + prior_people)[..., None]
    return np.tensordot(softmax(evidence + volumes / 2), means)
