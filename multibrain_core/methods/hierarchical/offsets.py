"""What a site's mean scan says about its scanner.

A scanner shifts every feature, not the score alone. The rest of a site's mean, apart from the
target's pattern, therefore shows how large offsets are, even with two sources. With more, it
predicts part of the offset, and part of the population. Both are Bayesian regressions with one row
a site.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.methods.hierarchical.scores import TINY, Score
from multibrain_core.methods.hierarchical.sites import Sites
from multibrain_core.values import Array, Value

USUAL_OFFSET = 0.3
"""The variance of an offset, as a share of the noise's, before any has been seen."""
SMALLEST_OFFSET = 0.02
USUAL_WORTH = 4
"""How many observed offsets that first guess counts for."""

SIZES = np.linspace(-2.5, 2.5, 15)
SIZE_PRIOR = -3.5 * np.log1p((SIZES / 0.45) ** 2 / 6)
"""Log ratios of a true standard deviation to its guess, under a Student prior."""

SHARES = np.array([0.03, 0.1, 0.25, 0.4, 0.6, 0.8])
"""Equally likely shares of the variance between sites that the rest of the mean explains."""

ODD_THROUGHOUT = 0.7
"""A scanner that is unusual in other directions is likely so in the score's. This share of its
offset's variance follows the size of the rest of its mean."""

SCALE_FROM_FEATURES = 0.6
"""The power of the features' spread at a site that the score's noise follows."""

SCALES = np.exp(0.12 * np.sqrt(3) * np.array([-1, 0, 1]))
SCALE_PRIOR = np.array([1, 4, 1]) / 6
"""Gauss–Hermite nodes for what is still unknown of that scale: about 12%."""

TAILS = 8
"""The degrees of freedom of Student distributions for offsets and noise."""


def log_student(z: Array) -> Array:
    return -(TAILS + 1) / 2 * np.log1p(z**2 / TAILS)


class Explained(NamedTuple):
    weights: Array
    """On a site's mean x."""
    coefficients: Array
    """On the further terms."""
    constant: float
    variance: float
    """Of the error at a new site, without its sampling noise."""


@dataclass(frozen=True)
class Rest:
    """The sites' means, whitened, without the pattern that the score looks for."""

    sites: Sites
    coordinates: Array
    """(sites, rank), with variances that sum to 1."""
    basis: Array
    """(predictors, rank): from a centred mean to its coordinates."""
    offset_variance: float
    """A guess: as much as sites differ in each other direction."""

    @classmethod
    def of(cls, sites: Sites, scores: list[Score]) -> Self:
        apart = np.eye(sites.predictors) - sum(np.outer(s.weights, s.pattern) for s in scores)
        projection = apart @ scores[0].whitening
        rest = (sites.x - sites.x.mean(axis=0)) @ projection
        seen = (len(sites) - 1) * max(scores[0].dimensions - len(scores), 0)
        beyond_noise = np.sum(rest**2) - seen * np.mean(1 / sites.people)
        guess = (beyond_noise + USUAL_WORTH * USUAL_OFFSET) / (seen + USUAL_WORTH)
        _, sizes, axes = np.linalg.svd(rest, full_matrices=False)
        axes = axes[sizes > 1e-6].T * np.sqrt((len(sites) - 1) / (np.sum(sizes**2) + TINY))
        guess = max(guess if seen else USUAL_OFFSET, SMALLEST_OFFSET)
        return cls(sites, rest @ axes, projection @ axes, guess)

    def explain_offsets(self, offsets: Array, terms: Array) -> Explained:
        """`terms` (sites, k) are errors of the link, each with a standard normal coefficient."""
        sizes = np.sum(self.coordinates**2, axis=1) + TINY
        oddness = 1 + ODD_THROUGHOUT * (sizes / sizes.mean() - 1)
        return self._explain(offsets, self.offset_variance, terms, oddness, 1 / self.sites.people)

    def explain_populations(self, means: Array, guess: float) -> tuple[Explained, float]:
        """The regression of the sites' mean link, and its variance if nothing explained it."""
        terms = np.zeros((len(means), 0))
        unexplained = self._explain(means, guess, terms, shares=np.array([TINY]))
        return self._explain(means, guess, terms), unexplained.variance

    def _explain(
        self,
        values: Array,
        guess: float,
        terms: Array,
        oddness: Array | float = 1,
        noise: Array | float = 0,
        shares: Array = SHARES,
    ) -> Explained:
        """Average over the total variance and the explained share, by marginal likelihood."""
        count, rank = self.coordinates.shape
        if count == 1:
            return Explained(np.zeros(len(self.basis)), np.zeros(len(terms.T)), *values, 2 * guess)
        design = np.column_stack([self.coordinates, terms, np.ones(count)])
        total = np.repeat(guess * np.exp(2 * SIZES), len(shares))[:, None]
        explained = total * np.tile(shares, len(SIZES))[:, None]
        errors = (total - explained) * oddness * np.ones(count) + noise
        priors = np.ones((len(total), len(design.T)))
        priors[:, :rank], priors[:, -1] = 1 / explained, 0

        weighted = design.T / errors[:, None, :]
        precisions = weighted @ design + priors[:, :, None] * np.eye(len(design.T))
        solved = np.linalg.solve(precisions, weighted)
        centred = values - values.mean()
        coefficients = solved @ centred
        misfit = (centred - coefficients @ design.T) / errors @ centred
        volume = np.linalg.slogdet(precisions)[1] + np.log(errors).sum(axis=1)
        volume += rank * np.log(explained[:, 0])
        posterior = softmax(np.repeat(SIZE_PRIOR, len(shares)) - (misfit + volume) / 2)

        leverages = np.sum(solved * design.T, axis=1)
        left_out = np.mean(errors / np.maximum(1 - leverages, TINY) - noise, axis=1)
        best = posterior @ coefficients
        weights = self.basis @ best[:rank]
        constant = values.mean() + best[-1] - self.sites.x.mean(axis=0) @ weights
        return Explained(weights, best[rank:-1], constant, np.exp(posterior @ np.log(left_out)))


class Scanner(Value):
    """Turns scans into scores, and takes off the part of a site's offset that its mean predicts."""

    weights: Array
    """(predictors, scores)."""
    corrections: Array
    """(predictors, scores): the predicted offset, from a site's mean less `centre`."""
    centre: Array
    constants: Array
    offset_variance: Array
    """Of what is left after a full correction."""
    correction_variance: Array
    """Between the sources."""
    correction_noise: Array
    """Between the people of one site."""
    feature_variance: Array
    """Within sites."""

    @classmethod
    def of(cls, sites: Sites, scores: list[Score], offsets: list[Explained]) -> Self:
        corrections = np.column_stack([offset.weights for offset in offsets])
        centre = sites.x.mean(axis=0)
        features = sites.predictors - sites.covariates
        return cls(
            weights=np.column_stack([score.weights for score in scores]),
            corrections=corrections,
            centre=centre,
            constants=np.array([offset.constant for offset in offsets]) + centre @ corrections,
            offset_variance=np.array([offset.variance for offset in offsets]),
            correction_variance=np.var(sites.x @ corrections, axis=0),
            correction_noise=np.sum(corrections * (sites.xx @ corrections), axis=0) / sites.freedom,
            feature_variance=sites.xx.diagonal()[:features] / sites.freedom,
        )

    def alone(self) -> "Reading":
        """For a subject of a site that has not been adapted to, as a site of one."""
        trust, variance = self._trust(1)
        shift = self.corrections * trust
        return Reading(self.weights - shift, self.centre @ shift - self.constants, variance, 1.0)

    def at(self, x: Array) -> "Reading":
        trust, variance = self._trust(len(x))
        shift = (x.mean(axis=0) - self.centre) @ self.corrections * trust
        return Reading(self.weights, -shift - self.constants, variance, self._scale(x))

    def _trust(self, people: int) -> tuple[Array, Array]:
        """How much of the correction a mean of so few people supports, and what that leaves."""
        between = self.correction_variance
        trust = between / (between + self.correction_noise / people + TINY)
        return trust, self.offset_variance + (1 - trust) * between

    def _scale(self, x: Array) -> float:
        """The site's noise, relative to the sources', judged by its features' spread."""
        people, features = len(x), len(self.feature_variance)
        if people < 3 or not features:
            return 1.0
        ratios = x[:, :features].var(axis=0, ddof=1) / np.maximum(self.feature_variance, TINY)
        chi_square_median = (1 - 2 / (9 * (people - 1))) ** 3
        ratio = np.clip(np.median(ratios) / chi_square_median, 1 / 9, 9)
        # The spread of a few features is mostly the target's, and that of a few people is chance.
        trust = people / (people + 5) * (features - 1) / (features + 2)
        return ratio ** (trust * SCALE_FROM_FEATURES / 2)


class Reading(NamedTuple):
    """At one site: x @ weights + intercept = link + offset + scale · noise."""

    weights: Array
    intercept: Array
    offset_variance: Array
    scale: float
