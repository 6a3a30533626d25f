"""Fit subjects' rows to released sums.

A row is z = (x, y, 1). Every vector that a study releases is Σ w(z)·(x, 1) over some rows, with
weights that the coordinator knows as a function of a few projections of z. So it can look for rows
that give the same sums, by least squares.

An optimiser's steps are close together, which makes their sums nearly equal: what they tell lies
in small differences. The misfit is therefore whitened across the sums, more strongly at each stage.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, inv
from scipy.optimize import minimize

from multibrain_core.values import Array, Indices

FLOORS = (1e-2, 1e-4, 1e-6, 1e-9)
"""For each stage: combinations of the sums that vary less than this are not magnified further."""

LABEL = -2
"""The place of y in a row."""

STEP = 1e-7
"""Of the finite differences that give a weight's slopes."""


@dataclass(frozen=True)
class WeightedSums:
    """k sums over the same rows, whose weights have one form."""

    rows: Indices
    projections: tuple[Array, ...]
    """Each is (d + 2, k)."""
    weigh: Callable[..., Array]
    """From the projected rows, each (n, k), to their weights, element by element."""
    totals: Array
    """(d + 1, k)."""
    roundings: int = 0
    """How many sites rounded their share to about a whole number."""

    @classmethod
    def over(
        cls,
        truth: Array,
        rows: Indices,
        projections: tuple[Array, ...],
        weigh: Callable[..., Array],
        rounded: bool = False,
    ) -> Self:
        """The sums that these rows would release, perhaps rounded as a site rounds them."""
        totals = cls(rows, projections, weigh, np.empty(0)).of(truth)
        if rounded:
            totals[:-1] = totals[:-1].round()
        return cls(rows, projections, weigh, totals, roundings=int(rounded))

    def project(self, z: Array) -> list[Array]:
        return [z[self.rows] @ projection for projection in self.projections]

    def weights(self, z: Array) -> Array:
        return self.weigh(*self.project(z))

    def of(self, z: Array) -> Array:
        """The totals that these rows would give."""
        return without_label(z[self.rows]).T @ self.weights(z)


def without_label(z: Array) -> Array:
    """Rows without the column of their label."""
    return np.delete(z, LABEL, axis=1)


@dataclass(frozen=True)
class Population:
    """What everyone's moments say of a row: its mean, and a root of its covariance."""

    people: int
    mean: Array
    root: Array

    @classmethod
    def of(cls, people: int, mean: Array, covariance: Array) -> Self:
        return cls(people, mean, cholesky(covariance))

    def rows(self, white: Array) -> Array:
        return np.column_stack([self.mean + white @ self.root, np.ones(len(white))])

    def noise(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal((self.people, len(self.mean)))

    def whiten(self, x: Array) -> Array:
        """Predictors as uncorrelated deviations of unit variance."""
        return (x - self.mean[:-1]) @ inv(self.root[:-1, :-1])


def fit_rows(
    sums: Sequence[WeightedSums], population: Population, iterations: int, rng: np.random.Generator
) -> Iterator[Array]:
    """The rows after each stage of this many L-BFGS steps, from a random start."""
    variances, axes = _principal_sums(sums, population, rng)
    root = np.vstack([population.root[:-1, :-1], population.mean[:-1]])
    root = np.column_stack([root, np.eye(len(root))[-1]])
    among_columns = inv(root.T @ root)

    def objective(flat: Array, among_sums: Array) -> tuple[float, Array]:
        z = population.rows(flat.reshape(population.people, -1))
        value, gradient = misfit(sums, z, among_columns, among_sums)
        return value, (gradient[:, :-1] @ population.root.T).ravel()

    white = population.noise(rng).ravel()
    options = {"maxiter": iterations, "ftol": 0, "gtol": 1e-6}
    for floor in FLOORS:
        among_sums = (axes / (variances + floor)) @ axes.T
        white = minimize(objective, white, (among_sums,), "L-BFGS-B", True, options=options).x
        yield population.rows(white.reshape(population.people, -1))


def misfit(
    sums: Sequence[WeightedSums], z: Array, among_columns: Array, among_sums: Array
) -> tuple[float, Array]:
    """Half the squared residuals under these two precisions, and its gradient in z."""
    x = without_label(z)
    projected = [each.project(z) for each in sums]
    weights = [each.weigh(*at) for each, at in zip(sums, projected, strict=True)]
    missed = np.hstack([x[s.rows].T @ w - s.totals for s, w in zip(sums, weights, strict=True)])
    pulls = among_columns @ missed @ among_sums
    directly, through_weights = np.zeros_like(x), np.zeros_like(z)
    for each, at, w, pull in zip(sums, projected, weights, _blocks(pulls, sums), strict=True):
        directly[each.rows] += w @ pull.T
        on_weights = x[each.rows] @ pull
        for index, projection in enumerate(each.projections):
            slopes = (each.weigh(*at[:index], at[index] + STEP, *at[index + 1 :]) - w) / STEP
            through_weights[each.rows] += (on_weights * slopes) @ projection.T
    gradient = through_weights + np.insert(directly, LABEL + 1, 0, axis=1)
    return float(np.vdot(missed, pulls)) / 2, gradient


def _blocks(columns: Array, sums: Sequence[WeightedSums]) -> list[Array]:
    return np.hsplit(columns, np.cumsum([each.totals.shape[1] for each in sums])[:-1])


def _principal_sums(
    sums: Sequence[WeightedSums], population: Population, rng: np.random.Generator
) -> tuple[Array, Array]:
    """How the sums, each scaled to unit size, vary together over random rows and rounding."""
    count = sum(each.totals.shape[1] for each in sums)
    draws = 3 + 4 * count // population.people
    products = np.diag([each.roundings / 12 for each in sums for _ in each.totals.T])
    for _ in range(draws):
        z, weights = population.rows(population.noise(rng)), np.zeros((population.people, count))
        for each, block in zip(sums, _blocks(weights, sums), strict=True):
            block[each.rows] = each.weights(z)
        products += weights.T @ weights / draws
    sizes = np.sqrt(np.diag(products)).clip(1e-12)
    variances, axes = np.linalg.eigh(products / np.outer(sizes, sizes))
    return variances.clip(0), axes / sizes[:, None]
