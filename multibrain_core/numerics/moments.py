"""Means and cross-products that can be pooled and taken apart."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from multibrain_core.values import Array


class Moments(NamedTuple):
    """The count, sums and cross-products of rows z = (x, the target's columns)."""

    people: float
    sums: Array
    products: Array

    @classmethod
    def of(cls, rows: Array) -> "Moments":
        """The moments of these rows."""
        return cls(len(rows), rows.sum(axis=0), rows.T @ rows)

    @classmethod
    def pool(cls, parts: Iterable["Moments"]) -> "Moments":
        """The moments of several disjoint sets of people together."""
        return cls._make(map(sum, zip(*parts, strict=True)))

    @property
    def mean(self) -> Array:
        """The mean of each column."""
        return self.sums / self.people

    @property
    def scatter(self) -> Array:
        """The scatter matrix, Σ (z − mean)(z − mean)'."""
        return self.products - np.outer(self.sums, self.mean)

    def without(self, part: "Moments") -> "Moments":
        """The moments that remain when some of these people are left out."""
        return Moments(
            self.people - part.people, self.sums - part.sums, self.products - part.products
        )

    def select(self, columns: list[int]) -> "Moments":
        """The moments of these columns alone."""
        return Moments(self.people, self.sums[columns], self.products[np.ix_(columns, columns)])

    def gram(self, predictors: int) -> Array:
        """X'X of the first columns, with a column of ones after them."""
        sums, products = self.sums[:predictors], self.products[:predictors, :predictors]
        return np.block([[products, sums[:, None]], [sums, np.array([self.people])]])
