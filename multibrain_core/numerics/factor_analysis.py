"""Group factor analysis from a scatter matrix (Klami, Virtanen and Kaski 2013).

A person's columns fall into views. View v is W_v z + Gaussian noise of one variance, with z
standard normal. Column k of W_v has a Gaussian prior with a variance of its own, its relevance, so
a factor ends up shared by some views, private to one, or unused.

Variational Bayes keeps q(z) q(W), with point estimates of relevance and noise. Every E[z] is the
same linear map of the person's row, so the updates need the rows' scatter and nothing else.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import inv

from multibrain_core.errors import FitError
from multibrain_core.values import Array, Mask

SWEEPS = 100
"""A fixed number, so that the result is a smooth function of the scatter."""

FIRST_NOISE = 0.05
"""Noise starts at this share of a view's variance: a factor can die later, but none is born."""

WEAK = 0.2
"""A factor may be dropped when E[z] varies less than this between people."""

DAMPING = 0.1
"""Steadies the rotation of two factors that the views can hardly tell apart."""


@dataclass
class View:
    """Some columns, with q(W) of their loadings."""

    columns: slice
    least_noise: float
    noise: float
    relevance: Array
    """(factors,): the prior variance of each factor's loadings."""
    loadings: Array
    """(width, factors): their posterior mean."""
    covariance: Array
    """(factors, factors): the posterior covariance of each row of loadings."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.loadings)

    @property
    def squares(self) -> Array:
        """E[W'W]."""
        return self.loadings.T @ self.loadings + self.width * self.covariance

    def divergence(self) -> float:
        """KL(q(W) ‖ prior)."""
        volume = np.log(self.relevance).sum() - np.linalg.slogdet(self.covariance)[1]
        spread = np.sum(np.diag(self.squares) / self.relevance - self.width)
        return (spread + self.width * volume) / 2


def infer(views: list[View]) -> tuple[Array, Array]:
    """q(z) given these views alone: the map from their centred columns to E[z], and Cov[z]."""
    precision = sum(view.squares / view.noise for view in views)
    covariance = inv(np.eye(len(views[0].relevance)) + precision)
    return np.vstack([view.loadings / view.noise for view in views]) @ covariance, covariance


@dataclass
class Factors:
    """The variational posterior. Each step of `sweep` raises `bound`."""

    scatter: Array
    people: float
    views: list[View]
    cross: Array
    """Σ row E[z]'."""
    squares: Array
    """Σ E[zz']."""
    covariance: Array
    """Cov[z], the same for everyone."""

    @classmethod
    def start(
        cls, scatter: Array, people: float, widths: list[int], floors: list[float], most: int
    ) -> Self:
        """The first posterior, from principal components.

        A view's floor is its least noise, as a share of its variance.
        """
        values, vectors = np.linalg.eigh(scatter / people)
        count = min(most, len(values))
        loadings = (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :count]
        views = []
        for end, width, floor in zip(np.cumsum(widths), widths, floors, strict=True):
            columns = slice(end - width, end)
            variance = np.diag(scatter)[columns].mean() / people
            if not variance > 0:
                raise FitError("a view does not vary among the sources")
            noise, relevance = max(floor, FIRST_NOISE) * variance, np.full(count, variance / count)
            certain = np.zeros((count, count))
            views.append(
                View(columns, floor * variance, noise, relevance, loadings[columns], certain)
            )
        factors = cls(scatter, people, views, loadings, np.eye(count), np.eye(count))
        factors.update_factors()
        return factors

    @property
    def count(self) -> int:
        """The number of factors."""
        return len(self.squares)

    def sweep(self) -> None:
        """Make each update once, in order."""
        self.update_loadings()
        self.update_noise()
        self.rotate()
        self.update_relevance()
        self.update_factors()
        self.drop_unused()

    def update_loadings(self) -> None:
        """Update q(W) of each view, given q(z)."""
        for view in self.views:
            view.covariance = inv(np.diag(1 / view.relevance) + self.squares / view.noise)
            view.loadings = self.cross[view.columns] @ view.covariance / view.noise

    def update_noise(self) -> None:
        """Set each view's noise to its mean squared residual, or to its floor."""
        for view in self.views:
            view.noise = max(self._residual(view) / (self.people * view.width), view.least_noise)

    def rotate(self) -> None:
        """Turn W into WR and z into R⁻¹z, which the likelihood does not notice but the priors do.

        The other updates creep along these directions for thousands of sweeps.
        """
        squares = np.array([view.squares for view in self.views])
        widths = np.array([view.width for view in self.views], dtype=float)
        rotation = _rotation(self.squares, self.people, squares, widths)
        inverse = inv(rotation)
        for view in self.views:
            view.loadings = view.loadings @ rotation
            view.covariance = rotation.T @ view.covariance @ rotation
        self.cross = self.cross @ inverse.T
        self.squares = inverse @ self.squares @ inverse.T
        self.covariance = inverse @ self.covariance @ inverse.T

    def update_relevance(self) -> None:
        """Set each factor's prior variance in each view to its mean squared loading."""
        for view in self.views:
            view.relevance = np.diag(view.squares) / view.width

    def update_factors(self) -> None:
        """Update q(z), given all views."""
        projection, self.covariance = infer(self.views)
        self.cross = self.scatter @ projection
        self.squares = projection.T @ self.cross + self.people * self.covariance

    def drop_unused(self) -> None:
        """Drop the weakest factor while that raises the bound. Left alone, it would fade slowly."""
        while self.count:
            strengths = np.diag(self.squares) / self.people - np.diag(self.covariance)
            if strengths.min() > WEAK:
                return
            fewer = self._only(np.arange(self.count) != strengths.argmin())
            if fewer.bound() < self.bound():
                return
            vars(self).update(vars(fewer))

    def _only(self, kept: Mask) -> Self:
        block = np.ix_(kept, kept)
        views = [
            replace(
                view,
                relevance=view.relevance[kept],
                loadings=view.loadings[:, kept],
                covariance=view.covariance[block],
            )
            for view in self.views
        ]
        squares, covariance = self.squares[block], self.covariance[block]
        return replace(
            self, views=views, cross=self.cross[:, kept], squares=squares, covariance=covariance
        )

    def bound(self) -> float:
        """The lower bound on the log evidence."""
        volume = self.count + np.linalg.slogdet(self.covariance)[1]
        bound = (self.people * volume - np.trace(self.squares)) / 2
        for view in self.views:
            normaliser = self.people * view.width * np.log(2 * np.pi * view.noise)
            bound -= (normaliser + self._residual(view) / view.noise) / 2 + view.divergence()
        return bound

    def _residual(self, view: View) -> float:
        """Σ E‖columns − Wz‖²."""
        total = np.diag(self.scatter)[view.columns].sum()
        explained = np.vdot(view.loadings, self.cross[view.columns])
        return total - 2 * explained + np.vdot(view.squares, self.squares)


def analyse(
    scatter: Array, people: float, widths: list[int], floors: list[float], most: int
) -> Factors:
    """Fit at most `most` factors to views of these widths, which lie side by side in `scatter`."""
    factors = Factors.start(scatter, people, widths, floors, most)
    for _ in range(SWEEPS):
        factors.sweep()
    if not np.isfinite(factors.bound()):
        raise FitError("the factor analysis diverged")
    return factors


def _rotation(factor_squares: Array, people: float, view_squares: Array, widths: Array) -> Array:
    """One Newton step for R from the identity, halved until the bound does not fall.

    With relevance at its optimum the bound is a joint diagonalisation of the views' E[W'W], and
    near the solution its Hessian couples R[j, k] with R[k, j] only.
    """
    identity, columns = np.eye(len(factor_squares)), widths.sum()

    def gain(rotation: Array) -> float:
        inverse = inv(rotation)
        lengths = np.sum(rotation * (view_squares @ rotation), axis=1)
        volume = 2 * (columns - people) * np.linalg.slogdet(rotation)[1]
        spread = np.vdot(inverse, inverse @ factor_squares)
        return (volume - spread - np.sum(widths @ np.log(lengths))) / 2

    lengths = np.diagonal(view_squares, axis1=1, axis2=2)
    scales = widths[:, None] / lengths
    gradient = factor_squares + (columns - people) * identity
    gradient -= np.sum(view_squares * scales[:, None, :], axis=0)
    own, mutual = people + (1 + DAMPING) * lengths.T @ scales, people + columns
    step = (own.T * gradient - mutual * gradient.T) / (own * own.T - mutual**2)
    before = gain(identity)
    for length in 0.5 ** np.arange(10):
        # Near the optimum the gain is below its own rounding error.
        if gain(identity + length * step) >= before - 1e-12 * abs(before):
            return identity + length * step
    return identity
