"""A site's scanner: the offset and the scale of its scores, as far as its features tell."""

from typing import NamedTuple

import numpy as np

from multibrain_core.values import Array, Value

TINY = 1e-12

SCALE_FROM_FEATURES = 0.6
"""The power of the features' spread at a site that the score's noise follows."""

SCALES = np.exp(0.12 * np.sqrt(3) * np.array([-1, 0, 1]))
SCALE_PRIOR = np.array([1, 4, 1]) / 6
"""Gauss–Hermite nodes for what is still unknown of that scale: about 12%."""

TAILS = 8
"""The degrees of freedom of Student distributions for offsets and noise."""


def log_student(z: Array) -> Array:
    """The log density of Student's distribution with `TAILS` degrees, up to a constant."""
    return -(TAILS + 1) / 2 * np.log1p(z**2 / TAILS)


class ScannerEstimate(NamedTuple):
    """One site's scanner: x @ weights + intercept = link + offset + scale · noise."""

    weights: Array
    intercept: Array
    offset_variance: Array
    scale: float


class Scanner(Value):
    """The map from scans to scores, less the part of a site's offset that its mean predicts."""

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

    def alone(self) -> ScannerEstimate:
        """The estimate for a subject whose site has not been adapted to, as a site of one."""
        shrinkage, variance = self._shrinkage(1)
        shift = self.corrections * shrinkage
        return ScannerEstimate(
            self.weights - shift, self.centre @ shift - self.constants, variance, 1.0
        )

    def at(self, x: Array) -> ScannerEstimate:
        """The estimate for a site whose subjects have these predictors."""
        shrinkage, variance = self._shrinkage(len(x))
        shift = (x.mean(axis=0) - self.centre) @ self.corrections * shrinkage
        return ScannerEstimate(self.weights, -shift - self.constants, variance, self._scale(x))

    def _shrinkage(self, people: int) -> tuple[Array, Array]:
        """How much of the correction a mean of so few people supports, and what that leaves."""
        between = self.correction_variance
        shrinkage = between / (between + self.correction_noise / people + TINY)
        return shrinkage, self.offset_variance + (1 - shrinkage) * between

    def _scale(self, x: Array) -> float:
        """The site's noise, relative to the sources', judged by its features' spread."""
        people, features = len(x), len(self.feature_variance)
        if people < 3 or not features:
            return 1.0
        ratios = x[:, :features].var(axis=0, ddof=1) / np.maximum(self.feature_variance, TINY)
        chi_square_median = (1 - 2 / (9 * (people - 1))) ** 3
        ratio = np.clip(np.median(ratios) / chi_square_median, 1 / 9, 9)
        # The spread of a few features is mostly the target's, and that of a few people is chance.
        shrinkage = people / (people + 5) * (features - 1) / (features + 2)
        return ratio ** (shrinkage * SCALE_FROM_FEATURES / 2)
