"""The prior for a site's offset: a whole vector, in the noise's whitened axes.

A scanner shifts a scan in every direction, and the target only along its patterns. So the rest of
a site's mean shows how large its offset is, and predicts a part of it along the patterns.
"""

from typing import Self

import numpy as np

from multibrain_core.models.generative.patterns import Noise
from multibrain_core.values import Array, Value

USUAL_OFFSET, USUAL_EFFECTIVE_N = 0.3, 4
"""The variance of an offset along an axis before any is seen, and for how many that counts."""
SMALLEST_OFFSET = 0.02

POWER, SHAPE_EFFECTIVE_N = 0.25, 16
"""Tuned on public data. Whitened offsets vary as this power of the noise's variance, so that broad
patterns shift most. Beside the sources' own offsets, that shape counts for this many sites."""

ODDNESS_SHARE = 0.7
"""Tuned on public data. A scanner that is unusual in other directions is likely so along the
patterns: this share of its offset's variance follows the size of the rest of its mean."""


class OffsetPrior(Value):
    """A Gaussian with covariance diag(variances) + factors' factors."""

    variances: Array
    factors: Array
    """(at most the sources, axes): the span of the sources' own offsets."""

    @classmethod
    def of(cls, noise: Noise, offsets: Array, width: float) -> Self:
        """The prior after these centred (sites, axes) offsets, its variance times `width`."""
        count, features = len(offsets), noise.features
        sampling = np.mean(1 / noise.sites.people)
        shape = noise.variances[:features] ** POWER
        shape /= np.mean(shape) if features else 1
        squares = np.sum(offsets**2, axis=0)
        beyond_chance = np.sum((squares[:features] - (count - 1) * sampling) / shape)
        seen = (count - 1) * features
        size = (beyond_chance + USUAL_EFFECTIVE_N * USUAL_OFFSET) / (seen + USUAL_EFFECTIVE_N)
        # Sites can differ in a covariate by any amount, whatever their scanners do.
        of_covariates = USUAL_OFFSET + squares[features:] / count
        variances = np.append(max(size, SMALLEST_OFFSET) * shape, of_covariates)

        weight = width * (1 + 1 / count) / (count - 1 + SHAPE_EFFECTIVE_N)
        _, sizes, axes = np.linalg.svd(offsets, full_matrices=False)
        return cls(
            variances=weight * SHAPE_EFFECTIVE_N * variances + sampling / count,
            factors=np.sqrt(weight) * sizes[:, None] * axes,
        )

    def solve(self, vectors: Array, people: int) -> Array:
        """Divide columns by the covariance of an offset plus the mean noise of these people."""
        diagonal = (self.variances + 1 / people)[:, None]
        scaled = self.factors.T / diagonal
        inner = np.eye(len(self.factors)) + self.factors @ scaled
        return vectors / diagonal - scaled @ np.linalg.solve(inner, scaled.T @ vectors)

    def along(self, basis: Array, people: int) -> tuple[Array, Array]:
        """What the rest of the mean of so many people says of the offset along a basis.

        Returns the map from that mean to the expected offset, and the covariance that is left.
        """
        solved = self.solve(basis, people)
        covariance = np.linalg.inv(basis.T @ solved)
        return basis - solved @ covariance, covariance - np.eye(len(covariance)) / people

    def oddness(self, mean: Array, basis: Array, people: int) -> float:
        """By how much a site's offset has more variance than usual, to judge by that rest."""
        rest = mean - basis @ ((basis - self.along(basis, people)[0]).T @ mean)
        distance = rest @ self.solve(rest[:, None], people)[:, 0]
        others = len(basis) - len(basis.T)
        return float(1 + ODDNESS_SHARE * (distance - others) / (others + USUAL_EFFECTIVE_N))
