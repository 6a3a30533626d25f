"""ComBat (Johnson, Li, Rabinovic 2007), in the part that all sites share and the part of each.

A feature is β'c + σ(γ + δ ε), where c holds a person's covariates, ε is standard normal, and the
scanner gives γ and δ. Columns are centred over all sources, so there is no grand mean. The priors
of γ and δ are estimated over one scanner's features, so a scanner needs only β and σ from others.
"""

from typing import Self

import numpy as np
from scipy.linalg import pinvh

from multibrain_core.values import Array, Indices, Value

FEWEST = 5
"""The mean of fewer people says more about them than about their scanner."""

DEGENERATE = 1e-9
"""A variance, in units of the column's own, that is only rounding error."""

MOST_ITERATIONS = 100
CONVERGED = 1e-4
"""neuroCombat's rule, so that the two agree: the relative change of every positive estimate."""


class ScannerEffect(Value):
    location: Array
    """γ, a feature each."""
    scale: Array
    """δ."""

    @classmethod
    def none(cls, features: int) -> Self:
        return cls(location=np.zeros(features), scale=np.ones(features))

    @classmethod
    def of(cls, people: int, means: Array, variances: Array) -> Self:
        """Empirical Bayes from (x − β'c)/σ, with a normal prior on γ and an inverse gamma on δ²."""
        features, variances = len(means), np.where(variances < DEGENERATE, 1, variances)
        sums_of_squares = (people - 1) * variances
        centre, width = means.mean(), means.var(ddof=features > 1)
        # The inverse gamma's parameters, times its variance so that they are finite if that is 0.
        typical, doubt = variances.mean(), variances.var(ddof=features > 1)
        shape, rate = 2 * doubt + typical**2, typical * doubt + typical**3
        location = means
        for _ in range(MOST_ITERATIONS):
            before = np.array([location, variances])
            location = (people * width * means + variances * centre) / (people * width + variances)
            squares = sums_of_squares + people * (means - location) ** 2
            variances = (doubt * squares / 2 + rate) / (doubt * (people / 2 - 1) + shape)
            if np.all(
                (np.abs([location, variances] - before) <= CONVERGED * before) | (before <= 0)
            ):
                break
        return cls(location=location, scale=np.sqrt(variances))


class Reference(Value):
    """What every scanner is harmonised to. Its methods take rows of features and then terms."""

    slopes: Array
    """β: (terms, features)."""
    spread: Array
    """σ."""
    removed: tuple[int, ...] = ()
    """The terms that are confounds. The effects of the others are kept."""

    @classmethod
    def of(cls, people: float, design: Array, products: Array, squares: Array) -> Self:
        """Least squares, from the products of terms and features around each scanner's mean."""
        slopes = pinvh(design, atol=DEGENERATE * people) @ products
        variances = (squares - np.sum(slopes * products, axis=0)) / people
        return cls(slopes=slopes, spread=np.sqrt(np.where(variances > DEGENERATE, variances, 1)))

    def effect(self, rows: Array) -> ScannerEffect:
        """Of the scanner that these people were scanned on."""
        features, terms = np.hsplit(rows, [len(self.spread)])
        if len(rows) < FEWEST:
            return ScannerEffect.none(len(self.spread))
        means = features.mean(axis=0) - terms.mean(axis=0) @ self.slopes
        # Wide rows make each temporary array costly, so there is only this one.
        residuals = _fitted(terms, self.slopes, means)
        residuals -= features
        variances = np.einsum("ij,ij->j", residuals, residuals) / (len(rows) - 1)
        return ScannerEffect.of(len(rows), means / self.spread, variances / self.spread**2)

    def harmonise(self, rows: Array, effect: ScannerEffect) -> Array:
        """The features alone: (x − β'c − σγ)/δ, and the part of β'c that is kept."""
        features, terms = np.hsplit(rows, [len(self.spread)])
        kept = np.isin(np.arange(len(self.slopes)), self.removed, invert=True)
        slopes = self.slopes * (np.outer(kept, effect.scale) - 1)
        harmonised = _fitted(terms, slopes, -self.spread * effect.location)
        harmonised += features
        harmonised /= effect.scale
        return harmonised

    def harmonise_each(self, rows: Array, scanner: Indices) -> Array:
        """The features, with each scanner's effect estimated from its own rows."""
        if not np.ptp(scanner):
            return self.harmonise(rows, self.effect(rows))
        features = np.empty((len(rows), len(self.spread)))
        for number in np.unique(scanner):
            own = rows[scanner == number]
            features[scanner == number] = self.harmonise(own, self.effect(own))
        return features


def _fitted(terms: Array, slopes: Array, intercept: Array) -> Array:
    return np.column_stack([terms, np.ones(len(terms))]) @ np.vstack([slopes, intercept])
