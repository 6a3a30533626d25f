"""Random intercepts for people and for scanners, by restricted maximum likelihood.

    x = Dβ + scanner + person + ε,   with variances λσ², γσ² and σ².

The mean of a person's k scans has precision a = k/(1 + γk). With z = (1, d, x), Z'V⁻¹Z is

    within people + Σ_strata a · between people + Σ_clusters a n mm' − Σ_scanners ss' λ/(1 + λA),

where a cluster has n people of mean m, s = Σ a n m and A = Σ a n over a scanner's clusters. Fixed
scanners are the limit of large λ. So one set of totals gives the likelihood at any γ and λ.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from multibrain_core.numerics.linear.least_squares import (
    Clusters,
    CrossProducts,
    LinearFit,
    least_squares,
    mean_square,
    projection,
)
from multibrain_core.values import Array

LOG_RATIOS = np.arange(-12.0, 12.1)
"""Where the search for a ratio starts."""

STEPS = (1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003)
"""Of the parabolas that then refine its logarithm."""

AT_ONCE = 4096
"""Features, each of which has its own matrix."""


def fit_linear(totals: CrossProducts, random_scanners: bool = False) -> LinearFit:
    """Fit every feature. People have random intercepts if their scans are repeated."""
    random_scanners = random_scanners and totals.scanners > 1
    if not (totals.repeated or random_scanners):
        return least_squares(totals)
    features = np.arange(totals.squares.shape[1])
    pieces = np.array_split(features, len(features) // AT_ONCE + 1)
    return LinearFit.gathered(
        [(_Likelihood.of(totals, own, random_scanners).maximum(), own) for own in pieces]
    )


class _Solution(NamedTuple):
    deviance: Array
    coefficients: Array
    precision: Array
    residual: Array


@dataclass(frozen=True)
class _Likelihood:
    """The totals in the design's estimable directions, after a column for the intercept."""

    totals: CrossProducts
    directions: Array
    design: Array
    products: Array
    squares: Array
    clusters: Clusters
    scanners: Array
    """(scanners, clusters): which belongs to which."""
    random_scanners: bool

    @classmethod
    def of(cls, totals: CrossProducts, features: np.ndarray, random_scanners: bool) -> Self:
        directions = totals.directions()
        padded = np.pad(directions, ((0, 0), (1, 0)))
        # With one stratum, fixed scanners absorb the clusters, and only their number matters.
        scanners = np.arange(round(totals.scanners))
        given = totals.clusters or Clusters(
            scanners,
            0 * scanners,
            np.full(len(scanners), totals.people / len(scanners)),
            np.zeros((len(scanners), len(directions))),
            np.zeros((len(scanners), totals.squares.shape[1])),
        )
        clusters = given._replace(
            design=given.design @ padded + np.eye(1, padded.shape[1]),
            features=given.features[:, features].T.astype(float),
        )
        return cls(
            totals,
            directions,
            padded.T @ totals.design @ padded,
            (padded.T @ totals.products[..., features]).transpose(2, 0, 1),
            totals.squares[:, features].T.astype(float),
            clusters,
            (np.unique(given.scanner)[:, None] == given.scanner).astype(float),
            random_scanners,
        )

    @property
    def _freedom(self) -> float:
        intercepts = 1 if self.random_scanners else len(self.scanners)
        return self.totals.scans - self.directions.shape[1] - intercepts

    def maximum(self) -> LinearFit:
        free = [i for i, on in enumerate((self.totals.repeated, self.random_scanners)) if on]
        logs = np.zeros((2, len(self.squares)))
        for axis in free:
            trial = logs[:, :1].copy() if axis == free[0] else logs.copy()
            deviances = []
            for trial[axis] in LOG_RATIOS:
                deviances.append(self._solve(trial).deviance)
            logs[axis] = LOG_RATIOS[np.argmin(deviances, axis=0)]
        for step in np.repeat(STEPS, len(free)):
            for axis in free:
                logs[axis] += self._move(logs, step * np.eye(2)[:, [axis]]) * step

        totals, directions, best = self.totals, self.directions, self._solve(logs)
        person, scanner = self._ratios(logs)
        # As if every term differed between people alone, which errs on the safe side.
        freedom = totals.people - totals.scanners - directions.shape[1]
        return LinearFit(
            coefficients=best.coefficients[:, 1:] @ directions.T,
            unscaled=directions @ np.linalg.inv(best.precision)[:, 1:, 1:] @ directions.T,
            variance=mean_square(best.residual, self.squares.sum(axis=1), self._freedom),
            freedom=np.array([freedom]),
            people=np.array([totals.people]),
            span=projection(directions),
            person_ratio=person,
            scanner_ratio=scanner,
        )

    def _move(self, logs: Array, step: Array) -> Array:
        """Toward the vertex of a parabola through three points, in steps."""
        below, here, above = (self._solve(logs + sign * step).deviance for sign in (-1, 0, 1))
        slope, curvature = (above - below) / 2, above - 2 * here + below
        return np.asarray(-slope / np.maximum(curvature, np.abs(slope) / 2 + 1e-12))

    def _ratios(self, logs: Array) -> tuple[Array, Array]:
        """γ and λ. The search has λ/(1 + γ), which depends less on γ."""
        person = np.exp(logs[0]) if self.totals.repeated else np.zeros(1)
        return person, np.exp(logs[1]) * (1 + person) if self.random_scanners else np.zeros(1)

    def _solve(self, logs: Array) -> _Solution:
        """Generalised least squares at each feature's ratios, or at one pair for them all."""
        (person, scanner), clusters = self._ratios(logs), self.clusters
        inflation = 1 + person[:, None] * self.totals.strata
        precision = self.totals.strata / inflation
        layers = np.pad(precision, ((0, 0), (int(self.totals.repeated), 0)), constant_values=1)
        weights = precision[:, clusters.stratum] * clusters.people
        totals = weights @ self.scanners.T
        spread = 1 + scanner[:, None] * totals if self.random_scanners else totals
        shrinkage = scanner[:, None] / spread if self.random_scanners else 1 / totals

        def whitened(means: Array) -> Array:
            """V⁻¹ applied to clusters' means, which are on the last axis."""
            sums = (means * weights) @ self.scanners.T
            return np.asarray(weights * (means - (shrinkage * sums) @ self.scanners))

        design, features = whitened(clusters.design.T[:, None]), whitened(clusters.features)
        matrix = np.tensordot(layers, self.design, 1) + design.transpose(1, 0, 2) @ clusters.design
        products = np.sum(layers[..., None] * self.products, axis=1) + features @ clusters.design
        squares = np.sum(layers * self.squares, axis=1) + np.sum(features * clusters.features, 1)
        if not self.random_scanners:
            matrix[:, 0, 0] += 1  # The scanners have absorbed the intercept.
        if len(matrix) == 1:
            coefficients = np.linalg.solve(matrix[0], products.T).T
        else:
            coefficients = np.linalg.solve(matrix, products[..., None])[..., 0]
        residual = squares - np.sum(coefficients * products, axis=1)
        deviance = (
            self._freedom * np.log(residual.clip(np.finfo(float).tiny))
            + np.linalg.slogdet(matrix)[1]
            + np.log(inflation) @ self.totals.stratum_people
            + np.log(spread).sum(axis=1)
        )
        return _Solution(deviance, coefficients, matrix, residual)
