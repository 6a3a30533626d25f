"""How the target and the site show in a scan, and a site's posterior over both.

A person's *scores* are their whitened scan along the patterns, and hold all that it says of the
target. The target has a few possible values, its *cells*: the classes, or a fine grid. A site's
population is one of some candidate distributions over them. Each candidate implies an offset, so
a site of old people and a site whose scanner reads thin remain rival explanations.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.models.generative.offsets import OffsetPrior
from multibrain_core.models.generative.patterns import Noise
from multibrain_core.values import Array, Mask, Value

TAILS = 8
"""The degrees of freedom of the Student distributions for a site's mean and spread."""

GAIN_SD, SCALE_SD = 0.3, 0.12
"""Tuned on public data. How much a site's signal, and its noise along the patterns, may differ
from what is expected of them."""

USUAL = 1.0
"""An offset of up to this many standard deviations is like the sources'."""

FINEST = 0.05
"""The share of the signal's spread that the cells and the candidates can resolve."""

MOST_SCALE = 3
"""A site's noise counts as at most this many times the sources', or as that part of it."""


class Posterior(Value):
    """What a site has learned: the distribution of the target, and of the scores in each cell."""

    weights: Array
    intercept: Array
    """The scores are x @ weights + intercept."""
    masses: Array
    centres: Array
    covariances: Array
    """(cells,), (cells, scores) and (cells, scores, scores)."""
    offset: Array
    """The site's expected offset, in the predictors' units."""
    doubt: float
    """The share of a score's error that is doubt about the offset, which labels would remove."""
    surprise: float
    """The size of the offset, in standard deviations of the prior."""

    @property
    def usualness(self) -> float:
        """1 for a scanner like the sources', and then the inverse of its offset's variance."""
        return (USUAL / max(self.surprise, USUAL)) ** 2

    def cells(self, x: Array, tails: float) -> Array:
        """Each person's probability of each cell, if scores have Student tails."""
        origin = self.masses @ self.centres
        scores, centres = x @ self.weights + self.intercept - origin, self.centres - origin
        # With the square multiplied out, all distances are two matrix products.
        precisions = np.linalg.inv(self.covariances)
        pulls = np.einsum("cij,cj->ci", precisions, centres)
        distances = np.tensordot(_outer(scores), precisions.T) - 2 * scores @ pulls.T
        distances += np.sum(pulls * centres, axis=1)
        log_densities = _log_student(distances.clip(0), self.covariances, tails)
        return softmax(np.log(self.masses) + log_densities, axis=1)


class Candidates(NamedTuple):
    """The populations that a site could have."""

    masses: Array
    """(candidates, cells)."""
    log_weights: Array
    """Given the site's labels, but not its scans."""


class Views(Value):
    """The fitted views: x @ whitening − centre = basis · curve[cell] + offset + standard noise."""

    whitening: Array
    centre: Array
    basis: Array
    """(axes, scores), orthonormal."""
    curve: Array
    """(cells, scores): the expected scores."""
    signal: Array
    """Their covariance within a source site."""
    offsets: OffsetPrior

    @classmethod
    def of(cls, noise: Noise, patterns: Array, means: Array, cells: Array, width: float) -> Self:
        """The views of these patterns, given φ's mean at each site and its value in each cell."""
        x, origin = noise.sites.x @ noise.whitening, means.mean(axis=0)
        offsets = x - x.mean(axis=0) - (means - origin) @ patterns.T
        basis, loadings = np.linalg.qr(patterns)
        return cls(
            whitening=noise.whitening,
            centre=x.mean(axis=0),
            basis=basis,
            curve=(cells - origin) @ loadings.T,
            signal=loadings @ loadings.T,
            offsets=OffsetPrior.of(noise, offsets, width),
        )

    def alone(self, candidates: Candidates) -> Posterior:
        """The posterior for a person whose site is unknown, and who is all that it has shown."""
        correction, covariance = self.offsets.along(self.basis, 1)
        masses = softmax(candidates.log_weights) @ candidates.masses
        weights = self.basis - correction
        covariance = covariance + np.eye(len(covariance)) + FINEST**2 * self.signal
        return Posterior(
            weights=self.whitening @ weights,
            intercept=-self.centre @ weights,
            masses=masses,
            centres=self.curve,
            covariances=np.tile(covariance, (len(masses), 1, 1)),
            offset=np.zeros(len(weights)),
            doubt=1 - 1 / self._along_signal(covariance),
            surprise=0,
        )

    def at(self, x: Array, known: Array, candidates: Candidates) -> tuple[Posterior, Array]:
        """The posterior at a site, and the log likelihood of its scans under each candidate.

        `known` holds the expected scores of those whose target is known, and NaN for the others.
        """
        ordinary = self._ordinary(x @ (self.whitening @ self.basis))
        x, known = x[ordinary], known[ordinary]
        whitened = x @ self.whitening - self.centre
        mean, scores, unknown = whitened.mean(axis=0), whitened @ self.basis, np.isnan(known[:, 0])
        variance, blur = self._noise_variance(whitened, scores), FINEST**2 * self.signal
        noise = variance * np.eye(len(blur))
        means, spreads = _moments(candidates.masses, self.curve)

        # The rest of the site's mean gives the offset's prior. A gain would add to it.
        correction, usual = self.offsets.along(self.basis, len(x))
        oddness = self.offsets.oddness(mean, self.basis, len(x))
        offset = _Offsets(
            np.tile(mean @ correction, (len(means), 1)),
            oddness * usual + GAIN_SD**2 * _outer(means),
            np.zeros(len(means)),
        )
        if not unknown.all():
            residuals = (scores - known)[~unknown]
            scatter = noise + GAIN_SD**2 * spreads
            offset = offset.seen(residuals.mean(axis=0), scatter / len(residuals))
        # The person who is predicted brings their own score, which must not count twice.
        if (others := unknown.sum() - 1) > 0:
            seen = scores[unknown].mean(axis=0) - means
            offset = offset.seen(seen, (spreads + noise) / others + blur)
            evidence = offset.evidence + self._of_spread(scores[unknown], spreads, variance)
        else:
            evidence = offset.evidence

        weights = softmax(candidates.log_weights + evidence)
        joint = weights * candidates.masses.T + np.finfo(float).tiny
        shifts, between = _moments(joint / joint.sum(axis=1, keepdims=True), offset.means)
        within = np.tensordot(weights, offset.covariances, 1)
        expected, doubt = _moments(weights, offset.means)
        doubt, error = self._along_signal(doubt + within), expected - mean @ correction
        # The patterns are not exact, so a far population brings an offset with any scanner.
        excused = GAIN_SD**2 * np.sum((weights @ means) ** 2)
        along = error @ np.linalg.solve(usual + excused * np.eye(len(usual)), error) / len(error)
        elsewhere = oddness / (1 + excused / self.offsets.variances.sum())
        rest = mean - self.offsets.solve(mean[:, None], len(x))[:, 0] / len(x)
        whole = rest + self.basis @ (expected - rest @ self.basis)
        posterior = Posterior(
            weights=self.whitening @ self.basis,
            intercept=-self.centre @ self.basis,
            masses=joint.sum(axis=1),
            centres=self.curve + shifts,
            covariances=noise + blur + within + between,
            offset=np.linalg.solve(self.whitening.T, whole),
            doubt=doubt / (doubt + variance),
            surprise=np.sqrt(max(along, elsewhere)),
        )
        return posterior, evidence

    def _ordinary(self, scores: Array) -> Mask:
        """Who may guide the adaptation. One failed scan would pass for a wide population."""
        distances = np.linalg.norm(scores - np.median(scores, axis=0), axis=1)
        # For Gaussian scores that vary as at the sources, this is six standard deviations.
        return distances <= 3 * np.median(distances) + 4 * np.sqrt(1 + self.signal.trace())

    def _noise_variance(self, whitened: Array, scores: Array) -> float:
        """The site's noise relative to the sources', from the directions that have no signal."""
        freedom, others = len(scores) - 1, len(self.basis) - len(self.signal)
        if not freedom or not others:
            return 1.0
        variance = (whitened.var(axis=0, ddof=1).sum() - scores.var(axis=0, ddof=1).sum()) / others
        # That of a few people is chance, and that of a few directions says little of another.
        shrinkage = freedom / (freedom + 5) * others / (others + 3)
        return float(np.clip(variance, MOST_SCALE**-2, MOST_SCALE**2) ** shrinkage)

    def _of_spread(self, scores: Array, spreads: Array, noise: float) -> Array:
        """The log likelihood of the scores' variance, which no offset changes."""
        seen = self._along_signal(np.atleast_2d(np.cov(scores.T))) + FINEST**2
        signals = self._along_signal(spreads)
        unknowns = ((SCALE_SD * noise) ** 2 + (GAIN_SD * signals) ** 2) / (signals + noise) ** 2
        variances = 2 / (len(scores) - 1) + 4 * unknowns
        distances = np.log(seen / (signals + noise)) ** 2 / variances
        return _log_student(distances, variances[:, None, None], TAILS)

    def _along_signal(self, covariances: Array) -> Array:
        """The variance in the directions that the target moves the scores in, averaged."""
        weights = self.signal + np.finfo(float).eps * np.eye(len(self.signal))
        return np.tensordot(covariances, weights / weights.trace())


class _Offsets(NamedTuple):
    """For each candidate, the offset of the scores and the log evidence so far."""

    means: Array
    covariances: Array
    evidence: Array

    def seen(self, value: Array, noise: Array) -> "_Offsets":
        """Update by a measurement. One that is far out widens the prior, as Student's tails do."""
        errors, total = (value - self.means)[..., None], self.covariances + noise
        distances = np.sum(errors * np.linalg.solve(total, errors), axis=(1, 2))
        widening = (TAILS + distances) / (TAILS + errors.shape[1])
        prior = self.covariances * widening[:, None, None]
        gain = prior @ np.linalg.inv(prior + noise)
        evidence = self.evidence + _log_student(distances, total, TAILS)
        return _Offsets(self.means + (gain @ errors)[..., 0], gain @ noise, evidence)


def _moments(weights: Array, points: Array) -> tuple[Array, Array]:
    """The mean and covariance of some points, under each row of weights."""
    means = weights @ points
    return means, np.tensordot(weights, _outer(points), 1) - _outer(means)


def _outer(vectors: Array) -> Array:
    return vectors[..., None] * vectors[..., None, :]


def _log_student(distances: Array, scales: Array, tails: float) -> Array:
    """The log density at these squared Mahalanobis distances, up to a constant."""
    volumes = np.linalg.slogdet(scales)[1]
    return -((tails + scales.shape[-1]) * np.log1p(distances / tails) + volumes) / 2
