"""Least squares of every feature on one design, with an intercept for each scanner."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from multibrain_core.values import Array, Indices, Mask

DEGENERATE = 1e-9
"""A direction with less variance than this for each scan is fixed by the scanner or the others."""


class Clusters(NamedTuple):
    """The people on one scanner with about the same number of scans: their counts and means."""

    scanner: Indices
    stratum: Indices
    people: Array
    design: Array
    """(clusters, terms)."""
    features: Array
    """(clusters, features)."""


class CrossProducts(NamedTuple):
    """D'D, D'X and ΣX² of features that the same people have, for each of `Observations.layers`."""

    scans: float
    people: float
    scanners: float
    design: Array
    """(layers, terms, terms)."""
    products: Array
    """(layers, terms, features)."""
    squares: Array
    """(layers, features)."""
    strata: Array = np.ones(1)
    """With repeated scans, the harmonic mean of each stratum's scans a person."""
    stratum_people: Array = np.zeros(1)
    clusters: Clusters | None = None
    """Needed for random scanners, and for several strata."""

    @property
    def repeated(self) -> bool:
        return len(self.design) > 1

    def directions(self) -> Array:
        """(terms, rank): combinations of the columns that are orthonormal within scanners."""
        values, vectors = np.linalg.eigh(self.design.sum(axis=0))
        kept = values > DEGENERATE * max(self.scans, 1)
        return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


@dataclass(frozen=True)
class LinearFit:
    """Each feature's coefficients and their uncertainty.

    The first axis is the features'. It has length 1 in an array that they all share.
    """

    coefficients: Array
    """(features, terms)."""
    unscaled: Array
    """(features, terms, terms): the coefficients' covariance over `variance`."""
    variance: Array
    """Of the residual, without the random intercepts. NaN where nothing is left of it."""
    freedom: Array
    people: Array
    span: Array
    """(features, terms, terms): the projection on the contrasts that can be estimated."""
    person_ratio: Array
    scanner_ratio: Array
    """The random intercepts' variances over `variance`."""

    @property
    def spread(self) -> Array:
        """The residual standard deviation among people on one scanner."""
        return np.sqrt(self.variance * (1 + self.person_ratio))

    def estimable(self, contrast: Array) -> Mask:
        """Whether a contrast, or every row of several, is free of the scanners and other terms."""
        rows = np.atleast_2d(contrast)
        return np.abs(rows @ self.span - rows).max(axis=(1, 2)) < 1e-6 * np.abs(rows).max()

    def contrast(self, weights: Array) -> tuple[Array, Array]:
        """A combination of the coefficients, and its standard error: NaN where there is none."""
        factor = np.where(self.estimable(weights), self.unscaled @ weights @ weights, np.nan)
        kind = self.coefficients.dtype
        return self.coefficients @ weights.astype(kind), np.sqrt(
            self.variance * factor.astype(kind)
        )

    def joint(self, contrasts: Array) -> Array:
        """Wald's F for all rows being zero, on as many degrees of freedom and `freedom`."""
        estimates = self.coefficients @ contrasts.T
        precision = np.linalg.pinv(contrasts @ self.unscaled @ contrasts.T, hermitian=True)
        squares = np.einsum("...i,...ij,...j->...", estimates, precision, estimates)
        return np.where(self.estimable(contrasts), squares / len(contrasts) / self.variance, np.nan)

    def only(self, features: Indices) -> Self:
        """The fit of some features."""
        arrays, count = vars(self).values(), len(self.variance)
        return type(self)(*(own[features] if len(own) == count else own for own in arrays))

    @classmethod
    def gathered(cls, parts: list[tuple[Self, Indices]]) -> Self:
        """One fit from those of several sets of features, each with its features' places."""
        if len(parts) == 1:
            return parts[0][0]
        order = np.argsort(np.concatenate([places for _, places in parts]))

        def joined(name: str) -> Array:
            arrays = ((getattr(fit, name), len(places)) for fit, places in parts)
            return np.concatenate([np.broadcast_to(a, (n, *a.shape[1:])) for a, n in arrays])[order]

        return cls(*map(joined, cls.__match_args__))


def least_squares(totals: CrossProducts) -> LinearFit:
    """The fit to scans that are independent. It keeps the precision of the products."""
    directions, (products,), (squares,) = totals.directions(), totals.products, totals.squares
    narrow = directions.astype(products.dtype)
    scores = narrow.T @ products
    freedom = totals.scans - totals.scanners - directions.shape[1]
    return LinearFit(
        coefficients=(narrow @ scores).T,
        unscaled=(directions @ directions.T)[None],
        variance=mean_square(squares - np.einsum("ij,ij->j", scores, scores), squares, freedom),
        freedom=np.array([freedom]),
        people=np.array([totals.people]),
        span=projection(directions),
        person_ratio=np.zeros(1),
        scanner_ratio=np.zeros(1),
    )


def mean_square(residual: Array, total: Array, freedom: float) -> Array:
    """A residual sum of squares over its degrees of freedom, or NaN if it is rounding error."""
    left = (residual > 100 * np.finfo(residual.dtype).resolution * total) & (freedom >= 1)
    return np.where(left, residual / max(float(freedom), 1), np.nan)


def projection(directions: Array) -> Array:
    """(1, terms, terms): on the span of orthogonal directions."""
    unit = directions / np.linalg.norm(directions, axis=0)
    return np.asarray((unit @ unit.T)[None])
