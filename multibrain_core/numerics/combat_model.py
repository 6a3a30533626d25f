"""ComBat (Johnson, Li, Rabinovic 2007), in the part that all sites share and the part of each.

A feature is β'c + σ(γ + δ ε), where c holds a person's covariates, ε is standard normal, and the
scanner gives γ and δ. Columns are centred over all sources, so there is no grand mean. The priors
of γ and δ are estimated over one scanner's features, so a scanner needs only β and σ from others.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import pinvh

from multibrain_core.values import Array, Indices, Mask, Value

FEWEST = 5
"""The mean of fewer people says more about them than about their scanner."""

DEGENERATE = 1e-9
"""A variance, in units of the column's own, that is only rounding error."""

MOST_ITERATIONS = 100
CONVERGED = 1e-4
"""neuroCombat's rule, so that the two agree: the relative change of every positive estimate."""


class ScannerPrior(NamedTuple):
    """The prior of one scanner's γ and δ², as sums that blocks of voxels can add to."""

    features: float
    means: float
    squared_means: float
    variances: float
    squared_variances: float

    @classmethod
    def of(cls, means: Array, variances: Array) -> "ScannerPrior":
        """The sums over features with these standardised means and variances."""
        estimates = np.array([means, _positive(variances)], dtype=float)
        sums = np.column_stack([estimates.sum(axis=1), np.vecdot(estimates, estimates)])
        return cls(len(means), *sums.ravel().tolist())

    def posterior(
        self, people: int | Indices, means: Array, variances: Array
    ) -> tuple[Array, Array]:
        """γ and δ from (x − β'c)/σ, with a normal prior on γ and an inverse gamma on δ²."""
        centre, width = self._moments(self.means, self.squared_means)
        typical, spread = self._moments(self.variances, self.squared_variances)
        # The inverse gamma's parameters, times its variance so that they are finite if that is 0.
        shape, rate = 2 * spread + typical**2, typical * spread + typical**3
        location, variances = means, _positive(variances)
        sums_of_squares = (people - 1) * variances
        for _ in range(MOST_ITERATIONS):
            before = location, variances
            location = (people * width * means + variances * centre) / (people * width + variances)
            squares = sums_of_squares + people * (means - location) ** 2
            variances = (spread / 2 * squares + rate) / (spread * (people / 2 - 1) + shape)
            if _settled(variances, before[1]) and _settled(location, before[0]):
                break
        return location, np.sqrt(variances)

    def _moments(self, total: float, squares: float) -> tuple[float, float]:
        mean = total / self.features
        return mean, max(squares - total * mean, 0) / max(self.features - 1, 1)


def _positive(variances: Array) -> Array:
    return np.where(variances < DEGENERATE, 1, variances)


def _settled(now: Array, before: Array) -> bool:
    """Single precision cannot tell a relative change in an estimate that is nearly 0."""
    noise = 4 * np.finfo(now.dtype).eps
    return bool(np.all((np.abs(now - before) <= CONVERGED * before + noise) | (before <= 0)))


class ScannerEffect(Value):
    """One scanner's shift and scaling of each feature."""

    location: Array
    """γ, a feature each."""
    scale: Array
    """δ."""

    @classmethod
    def none(cls, features: int) -> Self:
        """The effect that changes nothing."""
        return cls(location=np.zeros(features), scale=np.ones(features))

    @classmethod
    def of(cls, residuals: Array, variances: Array | float = 1) -> Self:
        """The empirical Bayes estimate from (x − β'c)/σ, whose cells have these variances if δ = 1.

        NaN is a missing cell, and the effect is NaN for a feature that too few people have.
        """
        present = ~np.isnan(residuals)
        known, effect = present.sum(axis=0) >= FEWEST, np.full((2, present.shape[1]), np.nan)
        if known.any():
            own, people = residuals[:, known], present.sum(axis=0)[known]
            usual = np.sum(variances * present, axis=0)[known] / people
            estimates = np.nanmean(own, axis=0), np.nanvar(own, axis=0, ddof=1) / usual
            effect[:, known] = ScannerPrior.of(*estimates).posterior(people, *estimates)
        return cls(location=effect[0], scale=effect[1])

    def removed(self, residuals: Array) -> Array:
        """The standardised residuals, as a scanner without an effect would have given them."""
        return (residuals - self.location) / self.scale


def without_scanners(
    residuals: Array, scanner: Indices, guides: Mask, variances: Array | float = 1
) -> Array:
    """Standardised residuals without each scanner's effect, as the cells in `guides` show it."""
    harmonised, variances = np.empty_like(residuals), np.broadcast_to(variances, residuals.shape)
    for own in (scanner == number for number in np.unique(scanner)):
        effect = ScannerEffect.of(np.where(guides[own], residuals[own], np.nan), variances[own])
        harmonised[own] = effect.removed(residuals[own])
    return harmonised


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
        """The least-squares fit, from products of terms and features around scanners' means."""
        slopes = pinvh(design, atol=DEGENERATE * people) @ products
        variances = (squares - np.sum(slopes * products, axis=0)) / people
        return cls(slopes=slopes, spread=np.sqrt(np.where(variances > DEGENERATE, variances, 1)))

    def residuals(self, rows: Array) -> Array:
        """(x − β'c)/σ."""
        features, terms = np.hsplit(rows, [len(self.spread)])
        return np.asarray((features - terms @ self.slopes) / self.spread)

    def restored(self, rows: Array, residuals: Array) -> Array:
        """The features that have these residuals, and the part of β'c that is kept."""
        features = self.spread * residuals + rows[:, len(self.spread) :] @ self.slopes
        return self.without_confounds(features, rows)

    def effect(self, rows: Array, expected: Array | float = 0) -> ScannerEffect:
        """The effect of these people's scanner, if their kind lies `expected` above β'c."""
        if len(rows) < FEWEST:
            return ScannerEffect.none(len(self.spread))
        return ScannerEffect.of(self.residuals(rows) - expected / self.spread)

    def harmonise(self, rows: Array, effect: ScannerEffect) -> Array:
        """The harmonised features: (x − β'c − σγ)/δ, and the part of β'c that is kept."""
        return self.restored(rows, effect.removed(self.residuals(rows)))

    def without_confounds(self, harmonised: Array, rows: Array) -> Array:
        """Take the confounds' effects out of features that were harmonised with all effects."""
        removed = list(self.removed)
        return harmonised - rows[:, len(self.spread) :][:, removed] @ self.slopes[removed]

    def harmonise_each(self, rows: Array, scanner: Indices) -> Array:
        """The features, with each scanner's effect estimated from its own rows."""
        features = np.empty((len(rows), len(self.spread)))
        for number in np.unique(scanner):
            own = rows[scanner == number]
            features[scanner == number] = self.harmonise(own, self.effect(own))
        return features
