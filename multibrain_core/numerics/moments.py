"""Means and cross-products that can be pooled and taken apart."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from multibrain_core.values import Array


class Moments(NamedTuple):
    """Totals over rows z = (x, the target's columns)."""

    people: float
    sums: Array
    products: Array

    @classmethod
    def of(cls, rows: Array) -> "Moments":
        return cls(len(rows), rows.sum(axis=0), rows.T @ rows)

    @classmethod
    def pool(cls, parts: Iterable["Moments"]) -> "Moments":
        return cls._make(map(sum, zip(*parts, strict=True)))

    @property
    def mean(self) -> Array:
        return self.sums / self.people

    @property
    def scatter(self) -> Array:
        """Σ (z − mean)(z − mean)'."""
        return self.products - np.outer(self.sums, self.mean)

    def without(self, part: "Moments") -> "Moments":
        return Moments(
            self.people - part.people, self.sums - part.sums, self.products - part.products
        )

    def select(self, columns: list[int]) -> "Moments":
        return Moments(self.people, self.sums[columns], self.products[np.ix_(columns, columns)])
