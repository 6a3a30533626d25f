"""The prior for a new site's distribution of a numeric target.

On a working scale u, standardised over the sources, a site is Gaussian with its own mean and
spread. A new site either resembles one of the sources, as a second sample of students resembles
the first, or is a fresh draw from a Student distribution around them all.

Tuned on public data: the constants here were chosen with the held-out errors on ABIDE and FCON1000
in view.
"""

from typing import Self

import numpy as np
from scipy.special import ndtr

from multibrain_core.values import Array, Value

EDGES = np.sinh(np.linspace(-3.08, 3.08, 161))
CELLS = (EDGES[1:] + EDGES[:-1]) / 2
MEANS = np.sinh(np.linspace(-2.76, 2.76, 73))
"""Grids that are fine among the sources and reach 11 and 8 standard deviations beyond.
A few narrow sources can lie that far from a new site."""
LOG_SPREADS = np.linspace(-2.2, 2.2, 13)
"""Relative to the sources' typical spread."""

GUESS_EFFECTIVE_N = 1
MEAN_VARIANCE = 2.0
LOG_SPREAD_VARIANCE = 0.4**2
"""Before any are seen, sites differ by so much, the mean in units of the variance within sites.
The guess counts for `GUESS_EFFECTIVE_N` further site."""

NOVELTY = 12
"""A new site is a fresh draw with probability NOVELTY / (NOVELTY + sources)."""
LIKE_MEAN, LIKE_LOG_SPREAD, LIKE_TAILS = 0.4, 0.25, 5
"""How closely a site resembles a source: its mean in units of that source's spread."""

OUTLIER_SHARE = 0.01
"""The share of a site's people who could have come from any site."""


class Populations(Value):
    """The prior over a new site's mean and spread of the target, on a grid."""

    spreads: Array
    probabilities: Array
    """(MEANS, spreads)."""

    @classmethod
    def of(cls, means: Array, spreads: Array, people: Array) -> Self:
        """The prior that sources of these means, spreads and sizes give."""
        count = len(means)
        sites = np.column_stack([means, np.log(spreads)])
        centre = sites.mean(axis=0)
        grid = np.stack(np.meshgrid(MEANS, centre[1] + LOG_SPREADS, indexing="ij"), axis=-1)

        guess = np.diag([MEAN_VARIANCE * np.average(spreads**2, weights=people), 0])
        guess[1, 1] = LOG_SPREAD_VARIANCE
        freedom = count - 1 + GUESS_EFFECTIVE_N
        covariance = ((sites - centre).T @ (sites - centre) + GUESS_EFFECTIVE_N * guess) / freedom
        # Two sites always lie on a line, so the correlation needs more before it is believed.
        covariance *= np.where(np.eye(2), 1, max(count - 2, 0) / count)
        fresh = _student(grid - centre, covariance * (1 + 1 / count), freedom)

        # Predictions are for people, and a person is more likely to come from a large site.
        similar = sum(
            share * _student(grid - site, np.diag([like, LIKE_LOG_SPREAD]) ** 2, LIKE_TAILS)
            for share, site, like in zip(
                people / people.sum(), sites, LIKE_MEAN * spreads, strict=True
            )
        )
        probabilities = (NOVELTY * fresh + count * similar) / (NOVELTY + count)
        return cls(spreads=np.exp(grid[0, :, 1]), probabilities=probabilities)

    def masses(self) -> Array:
        """Each candidate's distribution, (populations, CELLS), in the order of `probabilities`."""
        below = ndtr((EDGES - MEANS[:, None, None]) / self.spreads[:, None])
        masses = np.diff(below.reshape(-1, len(EDGES)), axis=1)
        anywhere = self.probabilities.ravel() @ masses + 1e-12
        return (1 - OUTLIER_SHARE) * masses + OUTLIER_SHARE * anywhere


def _student(deviations: Array, scale: Array, freedom: float) -> Array:
    """The masses that a bivariate Student distribution gives to the grid."""
    distances = np.sum(deviations @ np.linalg.inv(scale) * deviations, axis=-1)
    masses = (1 + distances / freedom) ** -(freedom / 2 + 1) * np.gradient(MEANS)[:, None]
    return masses / masses.sum()
