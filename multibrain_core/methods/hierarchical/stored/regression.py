"""The hierarchical model of a numeric target, and its posterior at a site.

The posterior over the site's scale, population and offset is summed on a grid. Offsets and scores
share one lattice, so that the likelihood of every combination is a product of three matrices. An
adapted model keeps only a table from a score to its median and interval.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import ndtr, softmax

from multibrain_core.data.sample import Sample
from multibrain_core.methods.hierarchical.stored.scanner import (
    SCALE_PRIOR,
    SCALES,
    TAILS,
    Scanner,
    ScannerEstimate,
    log_student,
)
from multibrain_core.models.base import COVERAGE, Model
from multibrain_core.values import Array, Indices, Value

EDGES = np.sinh(np.linspace(-3.08, 3.08, 161))
CELLS = (EDGES[1:] + EDGES[:-1]) / 2
MEANS = np.sinh(np.linspace(-2.76, 2.76, 73))
"""Grids of the working scale u, which is standardised over the sources."""

OUTLIER_SHARE = 0.01
"""The share of a site's people who could have come from any site."""

LEVELS = np.array([0.5, (1 - COVERAGE) / 2, (1 + COVERAGE) / 2])
KNOTS = np.sinh(np.linspace(-2.5, 2.5, 41))
"""The table's scores, in standard deviations from the site's mean."""

STEP = 0.25
"""Of the lattice, in units of the noise."""
FINEST_NOISE = 0.07
"""The noise counts as at least this share of the target's spread, which the grid can resolve."""

MOST_SCORES, MOST_LABELS = 40, 100
"""No site is exactly Gaussian, so larger samples count as this many people."""

UNUSUAL_OFFSET, UNUSUAL_POPULATION = 3.0, 4.0
"""In standard deviations of the prior for an offset, and of the sources' target."""


class Populations(Value):
    """The prior over a new site's mean and spread of the target, on a grid."""

    spreads: Array
    probabilities: Array
    """(MEANS, spreads)."""

    def masses(self) -> Array:
        """Each candidate's distribution, (populations, CELLS), in the order of `probabilities`."""
        below = ndtr((EDGES - MEANS[:, None, None]) / self.spreads[:, None])
        masses = np.diff(below.reshape(-1, len(EDGES)), axis=1)
        anywhere = self.probabilities.ravel() @ masses + 1e-12
        return (1 - OUTLIER_SHARE) * masses + OUTLIER_SHARE * anywhere


class Link(Value):
    """The rising curve that takes the working scale to the expected score."""

    scores: Array
    """The expected score in each of CELLS."""
    variances: Array = Field(alias="doubts")
    """Its variance, which grows with the distance from the sources."""

    @property
    def slope(self) -> float:
        """The rise over one standard deviation of the sources' target."""
        return float(np.ptp(np.interp([-1, 1], CELLS, self.scores)) / 2)


class Quadrature(Value):
    """An adapted model's table from a subject's score to the median and the interval."""

    weights: Array
    intercept: float
    scores: Array
    quantiles: Array
    """(LEVELS, scores), in the target's units."""
    offset: float
    """The site's expected offset, in standard deviations of the prior."""


class HierarchicalRegression(Model):
    """The hierarchical model of a numeric target: a score that follows it along a link."""

    kind: Literal["hierarchical-regression"] = "hierarchical-regression"
    scanner: Scanner
    populations: Populations
    link: Link
    values: Array
    """EDGES in the target's units."""
    log_scale: bool
    table: Quadrature | None = None
    """None until it is adapted."""
    plain: "HierarchicalRegression | None" = None
    """Beside a log scale, the same model on the plain one. Their quantiles are averaged: skewed
    labels do not tell whether the scans follow the target or its log."""

    def adapt(self, sample: Sample) -> Self:
        if not len(sample):
            return self
        table = self._tabulate(self.scanner.at(sample.x), sample.x, sample.y)
        return self.replace(table=table, plain=self.plain.adapt(sample) if self.plain else None)

    def predict(self, x: Array) -> Array:
        table = self.table or self._tabulate(self.scanner.alone(), x[:0], np.empty(0))
        scores = x @ table.weights + table.intercept
        own = np.column_stack([np.interp(scores, table.scores, row) for row in table.quantiles])
        return (own + self.plain.predict(x)) / 2 if self.plain else own

    def remarks(self, sample: Sample) -> list[str]:
        if self.table is None:
            return []
        middle = np.interp(np.median(self.table.quantiles[0]), self.values, EDGES)
        if abs(self.table.offset) < UNUSUAL_OFFSET and abs(middle) < UNUSUAL_POPULATION:
            return []
        return [
            "This site's scans differ from the sources' by more than the sources' scanners or "
            "populations explain. Check its processing; a few labels would settle its offset."
        ]

    def _tabulate(self, estimate: ScannerEstimate, x: Array, y: Array) -> Quadrature:
        noise = max(estimate.scale, FINEST_NOISE * self.link.slope)
        weights, intercept = estimate.weights[:, 0], estimate.intercept[0]
        step = STEP * noise
        scores = (x @ weights + intercept) / step
        site = _Site.of(self.populations, self.link, estimate.offset_variance[0], step)
        u = np.interp(y, self.values, EDGES)
        knots, masses, offset = site.posterior(scores, u)
        below = np.pad(np.cumsum(masses, axis=1), ((0, 0), (1, 0)))
        quantiles = [np.interp(LEVELS * row[-1], row, self.values) for row in below]
        return Quadrature(
            weights=weights,
            intercept=intercept,
            scores=knots * step,
            quantiles=np.transpose(quantiles),
            offset=offset,
        )


@dataclass(frozen=True)
class _Site:
    """What is believed of a site before its data are seen. Scores are in steps of the lattice."""

    prior: Array
    masses: Array
    link: Array
    offset_spread: Array
    """For each population."""

    @classmethod
    def of(cls, populations: Populations, link: Link, offset_variance: float, step: float) -> Self:
        """The prior on a lattice with this step."""
        prior, masses = populations.probabilities.ravel(), populations.masses()
        variances = np.repeat(np.interp(MEANS, CELLS, link.variances), len(populations.spreads))
        return cls(prior, masses, link.scores / step, np.sqrt(offset_variance + variances) / step)

    def posterior(self, scores: Array, u: Array) -> tuple[Array, Array, float]:
        """Some scores, the unnormalised masses of u at each, and the standardised offset."""
        offsets, knots = self._lattice(scores)
        scores = np.clip(scores, knots[0], knots[-1])
        labelled = ~np.isnan(u)
        standardised = offsets / self.offset_spread[:, None]
        log_prior = log_student(standardised) + np.log(self.prior / self.offset_spread)[:, None]
        log_posterior = np.log(SCALE_PRIOR)[:, None, None] + log_prior
        log_posterior += self._of_scores(scores[~labelled], offsets)
        log_posterior += self._of_labels(scores[labelled], u[labelled], offsets)
        posterior = softmax(log_posterior)

        likely = posterior.sum(axis=(0, 1)) > 1e-9
        points, rows = _differences(knots, offsets[likely])
        joint = posterior[:, :, likely].transpose(0, 2, 1) @ self.masses
        masses = sum(
            np.einsum("kbu,bu->ku", density[rows], weights)
            for density, weights in zip(
                self._noise(points[:, None] - self.link), joint, strict=True
            )
        )
        return knots.astype(float), np.asarray(masses), np.sum(posterior * standardised)

    def _lattice(self, scores: Array) -> tuple[Indices, Indices]:
        """The offsets that leave the site's mean on the link, and the table's scores."""
        if len(scores):
            centre = np.median(scores)
            low, high = np.interp(MEANS[[0, -1]], CELLS, self.link)
            margin = 4 / STEP
            offsets = np.arange(round(centre - high - margin), round(centre - low + margin) + 1)
        else:
            centre = np.interp(0, CELLS, self.link)
            reach = np.ceil(6 * self.prior @ self.offset_spread)
            offsets = np.unique(np.round(np.linspace(-reach, reach, 201))).astype(np.intp)
        overall = self.prior @ self.masses
        variance = overall @ (self.link - overall @ self.link) ** 2 + 1 / STEP**2
        if not len(scores):
            variance += self.prior @ self.offset_spread**2
        return offsets, np.unique(np.round(centre + np.sqrt(variance) * KNOTS)).astype(np.intp)

    def _of_scores(self, scores: Array, offsets: Indices) -> Array | float:
        """The log likelihood (scales, populations, offsets) of the unlabelled subjects."""
        # The subject who is predicted brings their own score, which must not count twice.
        effective_n = min(len(scores) - 1, MOST_SCORES)
        if effective_n < 1:
            return 0
        lower = np.floor(scores).astype(np.intp)
        bins, index = np.unique([lower, lower + 1], return_inverse=True)
        shares = np.bincount(index.ravel(), np.append(lower + 1 - scores, scores - lower))
        points, rows = _differences(bins, offsets)
        counts = np.zeros((len(points), len(offsets)))
        counts[rows, np.arange(len(offsets))] = shares[:, None] * effective_n / len(scores)
        return np.log(self.masses @ self._noise(points - self.link[:, None])) @ counts

    def _of_labels(self, scores: Array, u: Array, offsets: Indices) -> Array | float:
        """The same for the labelled subjects, whose population and offset separate."""
        if not len(u):
            return 0
        cells = np.clip(np.searchsorted(EDGES, u) - 1, 0, len(CELLS) - 1)
        of_targets = np.log(self.masses) @ np.bincount(cells, minlength=len(CELLS))
        residuals = (scores - np.interp(u, CELLS, self.link))[:, None] - offsets
        of_scores = np.log(self._noise(residuals)).sum(axis=1)
        return min(1, MOST_LABELS / len(u)) * (of_targets[:, None] + of_scores[:, None, :])

    @staticmethod
    def _noise(residuals: Array) -> Array:
        """The density of a matrix of residuals under each of SCALES."""
        widths = SCALES[:, None, None] * np.sqrt(1 - 2 / TAILS) / STEP
        return np.exp(log_student(residuals / widths)) / widths


def _differences(scores: Indices, offsets: Indices) -> tuple[Indices, Indices]:
    """The distinct values of score − offset, and where each (score, offset) is among them."""
    points, rows = np.unique(scores[:, None] - offsets, return_inverse=True)
    return points, rows.reshape(len(scores), len(offsets))
