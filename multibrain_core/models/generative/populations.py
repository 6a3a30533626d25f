"""The prior for a new site's distribution of a numeric target.

On a working scale, the plain one or the log, a site is Gaussian with its own mean and spread, and
thins out beyond the range that the sources cover. So a site that is as wide as that range lies
near its middle. A new site either resembles one of the sources, as a second sample of students
resembles the first, or is a fresh draw from a Student distribution around them all.

Tuned on public data: all constants here but the grids.
"""

from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import ndtr

from multibrain_core.data.sample import Target
from multibrain_core.models.generative.sites import SiteMoments
from multibrain_core.models.generative.views import Candidates
from multibrain_core.values import Array, Value

PLAIN, LOG = 0, 1

CELLS, EVEN, FURTHEST = 100, 1.5, 10
"""The grid is about even within EVEN standard deviations of the sources, and widens to FURTHEST: a
few narrow sources can lie that far from a new site."""
SPREADS = np.exp(np.linspace(-2.6, 0.8, 12))
"""The candidates for a site's spread, relative to that of all sources."""

RANGE, EDGE = 2.0, 0.35
"""The sources cover what lies within RANGE standard deviations of some site's mean. A population
falls to about half at EDGE standard deviations of all sources beyond that."""

MEAN_VARIANCE, LOG_SPREAD_SD = 2.0, 0.4
"""Before any are seen, sites differ by so much, the mean in units of the variance within sites.
That guess counts for one further site."""

NOVELTY = 12
"""A new site is a fresh draw with probability NOVELTY / (NOVELTY + sources)."""
LIKE_MEAN, LIKE_LOG_SPREAD, LIKE_TAILS = 0.4, 0.25, 5
"""How closely a site resembles a source: its mean in units of that source's spread."""

OUTLIER_SHARE = 0.01
"""The share of a site's people who could have come from any site."""

MOST_LABELS = 100
"""No site is exactly Gaussian, so more labels count as this many."""


class PopulationPrior(Value):
    """The prior over a new site's mean and spread of the target, on a grid."""

    edges: Array
    """Of the cells, in the target's units."""
    places: Array
    """The same on the working scale, standardised over the sources."""
    envelope: Array
    """(cells,): 1 within the sources' range, and falling beyond it."""
    plausible: tuple[float, float]
    """That range and its edges, in the target's units."""
    probabilities: Array
    """(every other edge, SPREADS)."""

    @classmethod
    def of(cls, sites: SiteMoments, target: Target, column: int) -> Self:
        """The prior that these sources give, with this column as the working scale."""
        centre, unit = sites.outcome_mean[column], sites.outcome_spread[column]

        def placed(values: Array) -> Array:
            return (target.columns(values)[:, column] - centre) / unit

        edges = _edges(sites, target)
        places, (low, high) = placed(edges), placed(covered(sites, target))
        beyond = np.maximum(np.maximum(low - places[1:], places[:-1] - high), 0) / EDGE
        means, spreads = sites.outcomes[:, column] - centre, sites.spreads[:, column]
        return cls(
            edges=edges,
            places=places,
            envelope=(1 + beyond**2 / 3) ** -2,
            plausible=tuple(np.interp([low - EDGE, high + EDGE], places, edges)),
            probabilities=_prior(places[::2], means / unit, spreads / unit, sites.people),
        )

    @property
    def cells(self) -> Array:
        """The middle of each cell, in the target's units."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def spread(self) -> float:
        """One standard deviation of all sources on the working scale, in the target's units."""
        return float(np.ptp(np.interp([-1, 1], self.places, self.edges)) / 2)

    def candidates(self, labels: Array) -> Candidates:
        """Each mean and spread as a distribution over the cells, weighed by these labels."""
        prior = self.probabilities.ravel()
        masses = _masses(self.places.tobytes(), self.envelope.tobytes(), prior.tobytes())
        cells, counts = np.unique(np.searchsorted(self.edges[1:-1], labels), return_counts=True)
        of_labels = np.log(masses[:, cells]) @ counts * MOST_LABELS / max(len(labels), MOST_LABELS)
        return Candidates(masses, np.log(prior) + of_labels)


@lru_cache(maxsize=8)
def _masses(*arrays: bytes) -> Array:
    """(candidates, cells). Each adaptation needs them, so they are remembered by their inputs."""
    places, envelope, prior = map(np.frombuffer, arrays)
    below = ndtr((places - places[::2, None, None]) / SPREADS[:, None])
    masses = (np.diff(below.reshape(-1, len(places))) + 1e-12) * envelope
    masses /= masses.sum(axis=1, keepdims=True)
    masses = (1 - OUTLIER_SHARE) * masses + OUTLIER_SHARE * prior @ masses
    masses.flags.writeable = False
    return masses


def covered(sites: SiteMoments, target: Target) -> Array:
    """The lowest and highest values that the sources cover, from their means and spreads alone."""
    low = (sites.outcomes - RANGE * sites.spreads)[:, -1].min()
    high = (sites.outcomes + RANGE * sites.spreads)[:, PLAIN].max()
    return np.array([target.restore(low, log=target.positive), target.restore(high)])


def _edges(sites: SiteMoments, target: Target) -> Array:
    """The grid. A positive target's is laid on the log scale, but does not grow exponentially."""
    centre, unit = sites.outcome_mean[-1], sites.outcome_spread[-1]
    top = target.restore(sites.outcome_mean[:1] + FURTHEST * sites.outcome_spread[:1])
    high = (target.columns(top)[0, -1] - centre) / unit
    ends = np.arcsinh(np.array([-FURTHEST, high]) / EVEN)
    places = EVEN * np.sinh(np.linspace(ends[0], ends[1], CELLS + 1))
    return target.restore(centre + unit * places, log=target.positive)


def _prior(grid: Array, means: Array, spreads: Array, people: Array) -> Array:
    """The probability of each mean on the grid with each of SPREADS, given the sources' own."""
    count, sites = len(means), np.column_stack([means, np.log(spreads)])
    points = np.stack(np.meshgrid(grid, np.log(SPREADS), indexing="ij"), axis=-1)

    def student(centre: Array, scale: Array, freedom: float) -> Array:
        distances = np.sum((points - centre) @ np.linalg.inv(scale) * (points - centre), axis=-1)
        masses = (1 + distances / freedom) ** -(freedom / 2 + 1) * np.gradient(grid)[:, None]
        return masses / masses.sum()

    centre = sites.mean(axis=0)
    guess = np.diag([MEAN_VARIANCE * np.average(spreads**2, weights=people), LOG_SPREAD_SD**2])
    covariance = ((sites - centre).T @ (sites - centre) + guess) / count
    # Two sites always lie on a line, so the correlation needs more before it is believed.
    covariance *= np.where(np.eye(2), 1, max(count - 2, 0) / count)
    fresh = student(centre, covariance * (1 + 1 / count), count)

    # Predictions are for people, and a person is more likely to come from a large site.
    similar = sum(
        share * student(site, np.diag([like, LIKE_LOG_SPREAD]) ** 2, LIKE_TAILS)
        for share, site, like in zip(people / people.sum(), sites, LIKE_MEAN * spreads, strict=True)
    )
    return (NOVELTY * fresh + count * similar) / (NOVELTY + count)
