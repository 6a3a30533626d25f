"""Linear scores, learned from the differences between people of the same site.

No scanner's offset enters them, and the sites' means stay unseen, so those can honestly measure
the offsets afterwards.

Tuned on public data: the constants here were chosen with the held-out errors on ABIDE and FCON1000
in view.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from multibrain_core.methods.hierarchical.sites import SiteMoments
from multibrain_core.models.ridge import PENALTIES
from multibrain_core.values import Array

COVARIATE_PENALTY = 0.05
"""Relative to a feature's: a covariate was picked for its relevance, a feature is one of many."""

WEAKEST_SLOPE = 1e-3
TINY = 1e-12


@dataclass(frozen=True)
class Score:
    """A linear score of the predictors that follows the target within sites.

    weights · x = slope · (coding · outcomes) + a site's constant + noise of variance 1.
    """

    weights: Array
    coding: Array
    slope: float
    slope_variance: float
    covariance: Array
    """Σ score · outcomes within sites, as if each person had been left out of the fit."""
    pattern: Array
    """How x moves with the score when the target changes."""
    whitening: Array
    """(predictors, predictors): x @ whitening has variances of at most 1 within sites."""
    dimensions: float
    """The sum of those variances."""


def fit_scores(sites: SiteMoments, codings: Array) -> list[Score]:
    """Ridge regression on `outcomes @ codings`, turned so that the scores are uncorrelated."""
    rescaling = np.ones(sites.predictors)
    rescaling[sites.predictors - sites.covariates :] = COVARIATE_PENALTY**-0.5
    eigenvalues, vectors = np.linalg.eigh(sites.xx * np.outer(rescaling, rescaling))
    eigenvalues, vectors = eigenvalues.clip(0), rescaling[:, None] * vectors
    xy, yy = vectors.T @ sites.xy @ codings, codings.T @ sites.yy @ codings
    penalised = eigenvalues + _penalty(eigenvalues, xy, np.trace(yy), sites.freedom)
    dimensions = np.sum(eigenvalues / penalised)
    leverage = dimensions / sites.freedom
    whitening = vectors * np.sqrt(sites.freedom / penalised)

    scores = []
    for turn in eigh(xy.T @ (xy / penalised[:, None]), yy)[1].T:
        # Σ target² is 1 within sites, and leaving a person out gives (fit − h · target) / (1 − h).
        coding = codings @ (turn if turn[np.abs(turn).argmax()] > 0 else -turn)
        pattern = sites.xy @ coding
        weights = whitening @ (whitening.T @ pattern) / sites.freedom
        explained = max(weights @ pattern, TINY)
        unexplained = max(weights @ sites.xx @ weights - explained**2, TINY * explained)
        noise = np.sqrt(unexplained / sites.freedom) / (1 - leverage)
        covariance = (weights @ sites.xy - leverage * coding @ sites.yy) / (1 - leverage) / noise
        unit = np.sqrt(sites.freedom)
        scores.append(
            Score(
                weights=weights / noise,
                coding=coding * unit,
                slope=max(covariance @ coding / unit, WEAKEST_SLOPE),
                # Left-out scores share their weights, which doubles the usual variance.
                slope_variance=2 / sites.freedom,
                covariance=covariance,
                pattern=pattern * noise / explained,
                whitening=whitening,
                dimensions=dimensions,
            )
        )
    return scores


def _penalty(eigenvalues: Array, xy: Array, yy: float, freedom: float) -> float:
    """The penalty with the least generalised cross-validation error."""
    penalised = eigenvalues + freedom * PENALTIES[:, None]
    kept = eigenvalues / penalised
    residual = yy - ((2 - kept) / penalised) @ np.sum(xy**2, axis=1)
    left = freedom - kept.sum(axis=1)
    # Near interpolation, which only the open policy allows, the estimate is mostly noise.
    errors = np.where(left > freedom / 4, residual / left**2, np.inf)
    return freedom * PENALTIES[errors.argmin()]
