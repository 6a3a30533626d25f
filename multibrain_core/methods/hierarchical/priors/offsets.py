"""What a site's mean scan says about its scanner.

A scanner shifts every feature, not the score alone. The rest of a site's mean, apart from the
target's pattern, therefore shows how large offsets are, even with two sources. With more, it
predicts part of the offset, and part of the population. Both are Bayesian regressions with one row
a site.

Tuned on public data: the constants here were chosen with the held-out errors on ABIDE and FCON1000
in view.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.methods.hierarchical.scores import TINY, Score
from multibrain_core.methods.hierarchical.sites import SiteMoments
from multibrain_core.values import Array

USUAL_OFFSET = 0.3
"""The variance of an offset, as a share of the noise's, before any has been seen."""
SMALLEST_OFFSET = 0.02
USUAL_EFFECTIVE_N = 4
"""How many observed offsets that first guess counts for."""

SIZES = np.linspace(-2.5, 2.5, 15)
SIZE_PRIOR = -3.5 * np.log1p((SIZES / 0.45) ** 2 / 6)
"""Log ratios of a true standard deviation to its guess, under a Student prior."""

SHARES = np.array([0.03, 0.1, 0.25, 0.4, 0.6, 0.8])
"""Equally likely shares of the variance between sites that the rest of the mean explains."""

ODD_THROUGHOUT = 0.7
"""A scanner that is unusual in other directions is likely so in the score's. This share of its
offset's variance follows the size of the rest of its mean."""


class Explained(NamedTuple):
    """A regression of one number a site, such as its offset, on the site's mean predictors."""

    weights: Array
    """On a site's mean x."""
    coefficients: Array
    """On the further terms."""
    variances: Array
    """The posterior variances of those coefficients."""
    constant: float
    variance: float
    """Of the error at a new site, without its sampling noise and those variances."""


@dataclass(frozen=True)
class Rest:
    """The sites' means, whitened, without the pattern that the score looks for."""

    sites: SiteMoments
    coordinates: Array
    """(sites, rank), with variances that sum to 1."""
    basis: Array
    """(predictors, rank): from a centred mean to its coordinates."""
    offset_variance: float
    """A guess: as much as sites differ in each other direction."""

    @classmethod
    def of(cls, sites: SiteMoments, scores: list[Score]) -> Self:
        """What is left of the sites' means beside these scores."""
        apart = np.eye(sites.predictors) - sum(np.outer(s.weights, s.pattern) for s in scores)
        projection = apart @ scores[0].whitening
        rest = (sites.x - sites.x.mean(axis=0)) @ projection
        seen = (len(sites) - 1) * max(scores[0].dimensions - len(scores), 0)
        # Sampling noise, and what the patterns' own errors leave of the target.
        leak = sum(np.var(sites.outcomes @ score.coding) for score in scores) / sites.freedom
        beyond_noise = np.sum(rest**2) - seen * (np.mean(1 / sites.people) + leak)
        guess = (beyond_noise + USUAL_EFFECTIVE_N * USUAL_OFFSET) / (seen + USUAL_EFFECTIVE_N)
        _, sizes, axes = np.linalg.svd(rest, full_matrices=False)
        axes = axes[sizes > 1e-6].T * np.sqrt((len(sites) - 1) / (np.sum(sizes**2) + TINY))
        guess = max(guess if seen else USUAL_OFFSET, SMALLEST_OFFSET)
        return cls(sites, rest @ axes, projection @ axes, guess)

    def explain_offsets(self, offsets: Array, terms: Array) -> Explained:
        """The regression of the sites' offsets.

        `terms` (sites, k) are errors of the link, each with a standard normal coefficient.
        """
        sizes = np.sum(self.coordinates**2, axis=1) + TINY
        inflation = 1 + ODD_THROUGHOUT * (sizes / sizes.mean() - 1)
        return self._explain(offsets, self.offset_variance, terms, inflation, 1 / self.sites.people)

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
        inflation: Array | float = 1,
        noise: Array | float = 0,
        shares: Array = SHARES,
    ) -> Explained:
        """Average over the total variance and the explained share, by marginal likelihood."""
        count, rank = self.coordinates.shape
        if count == 1:
            none = np.zeros(len(terms.T))
            return Explained(np.zeros(len(self.basis)), none, none + 1, values[0], 2 * guess)
        design = np.column_stack([self.coordinates, terms, np.ones(count)])
        total = np.repeat(guess * np.exp(2 * SIZES), len(shares))[:, None]
        explained = total * np.tile(shares, len(SIZES))[:, None]
        errors = (total - explained) * inflation * np.ones(count) + noise
        priors = np.ones((len(total), len(design.T)))
        priors[:, :rank], priors[:, -1] = 1 / explained, 0

        weighted = design.T / errors[:, None, :]
        precisions = weighted @ design + priors[:, :, None] * np.eye(len(design.T))
        covariances = np.linalg.inv(precisions)
        centred = values - values.mean()
        coefficients = (covariances @ weighted) @ centred
        misfit = (centred - coefficients @ design.T) / errors @ centred
        volume = np.linalg.slogdet(precisions)[1] + np.log(errors).sum(axis=1)
        volume += rank * np.log(explained[:, 0])
        posterior = softmax(np.repeat(SIZE_PRIOR, len(shares)) - (misfit + volume) / 2)

        own = [*range(rank), -1]
        solved = np.linalg.solve(precisions[:, own][:, :, own], weighted[:, own])
        leverages = np.sum(solved * design.T[own], axis=1)
        left_out = np.mean(errors / np.maximum(1 - leverages, TINY) - noise, axis=1)
        best = posterior @ coefficients
        weights = self.basis @ best[:rank]
        constant = values.mean() + best[-1] - self.sites.x.mean(axis=0) @ weights
        variances = posterior @ (
            covariances.diagonal(axis1=1, axis2=2) + (coefficients - best) ** 2
        )
        variance = np.exp(posterior @ np.log(left_out))
        return Explained(weights, best[rank:-1], variances[rank:-1], constant, variance)
