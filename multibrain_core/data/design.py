"""The design matrix of a study's terms. Sites and the coordinator each make it from the space.

It has no intercept, since scanners bring their own. A factor has an indicator for each level but
the first. Numbers and splines are zero at their column's mean, so beside a product `a:b` the
effect of `a` is that at the first level, or the mean, of `b`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy.special import ndtri

from multibrain_core.data.feature_space import Space
from multibrain_core.values import Array, Mask

KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)
"""Harrell's for four knots, taken of a normal distribution: only a mean and spread are released."""

Values = Mapping[str, Array]
"""For each column, people's numbers in its own units, or the indices of their levels."""


class Factor(NamedTuple):
    """A column as it enters a term: itself, or a smooth curve of it."""

    column: str
    spline: bool = False

    def __str__(self) -> str:
        return f"spline({self.column})" if self.spline else self.column


Term = tuple[Factor, ...]
"""The product of its factors."""


class Coding(NamedTuple):
    """How one column becomes columns of a design."""

    levels: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    knots: tuple[float, ...] = ()

    def names(self, factor: Factor) -> list[str]:
        if self.levels:
            return [f"{factor}[{level}]" for level in self.levels[1:]]
        if factor.spline:
            return [f"{factor}[{i}]" for i in range(1, len(self.knots))]
        return [factor.column]

    def columns(self, factor: Factor, values: Array) -> Array:
        if self.levels:
            return (values[:, None] == np.arange(1, len(self.levels))).astype(float)
        if factor.spline:
            return self._spline(values) - self._spline(np.array([self.centre]))
        return (values[:, None] - self.centre) / self.scale

    def sets(self, values: Array) -> dict[str, Mask]:
        """Who is at each level, or in each shortest range to which a spline can be confined."""
        if self.levels:
            return {level: values == index for index, level in enumerate(self.levels)}
        knots = self.knots
        inner = zip(knots, knots[4:], strict=False)
        return {
            f"below {knots[2]:.4g}": values < knots[2],
            **{f"from {a:.8g} to {b:.8g}": (a < values) & (values < b) for a, b in inner},
            f"above {knots[-3]:.4g}": values > knots[-3],
        }

    def _spline(self, values: Array) -> Array:
        """A natural cubic spline: straight beyond its knots, so no column rests on a few people."""
        basis = scipy.interpolate.make_interp_spline(
            self.knots, np.eye(len(self.knots))[:, 1:], bc_type="natural"
        )
        inside = values.clip(self.knots[0], self.knots[-1])
        return np.asarray(basis(inside) + (values - inside)[:, None] * basis(inside, nu=1))


@dataclass(frozen=True)
class Design:
    """The map from people's covariates and target to the columns of a linear model."""

    terms: tuple[Term, ...]
    codings: dict[str, Coding]
    space: Space
    target: str

    @classmethod
    def of(
        cls, terms: Sequence[Term], space: Space, target: str, knots: Mapping[str, Sequence[float]]
    ) -> Self:
        """The design of those terms whose columns the space has."""
        codings, at = {}, len(space.layout.features)
        for each in space.layout.covariates:
            codings[each.name] = Coding(each.levels, space.centre[at], space.scale[at])
            at += each.width
        if not space.target.absent:
            codings[target] = Coding(space.target.classes, space.target.centre, space.target.scale)
        known = tuple(term for term in terms if all(factor.column in codings for factor in term))
        for name in {factor.column for term in known for factor in term if factor.spline}:
            usual = codings[name].centre + codings[name].scale * ndtri(KNOT_QUANTILES)
            codings[name] = codings[name]._replace(knots=tuple(map(float, knots.get(name, usual))))
        return cls(known, codings, space, target)

    @cached_property
    def names(self) -> list[str]:
        """Each column's, such as `age`, `diagnosis[autism]` or `spline(age)[2]:sex[m]`."""
        return [name for term in self.terms for name in self._names(term)]

    @cached_property
    def units(self) -> Array:
        """What takes each column's coefficient to one for a unit of its numbers."""
        scales = [
            np.prod([self.codings[f.column].scale for f in term if self._is_number(f)])
            for term in self.terms
        ]
        return 1 / np.repeat(scales, [len(self._names(term)) for term in self.terms])

    @property
    def knots(self) -> dict[str, tuple[float, ...]]:
        """Those of each column that has a spline."""
        return {name: coding.knots for name, coding in self.codings.items() if coding.knots}

    def places(self, term: Term) -> list[int]:
        """Where a term's columns are, in whichever order its factors are given."""
        (own,) = (each for each in self.terms if set(each) == set(term))
        return [self.names.index(name) for name in self._names(own)]

    def values(self, covariates: Array, y: Array) -> Values:
        """Each column's values, from the covariates' columns as read and the labels."""
        values, at = {self.target: y}, 0
        for each in self.space.layout.covariates:
            own = covariates[:, at : (at := at + each.width)]
            values[each.name] = own @ np.arange(1, each.width + 1)
        return values

    def matrix(self, values: Values) -> Array:
        """(people, columns). A row has NaN wherever it needs a missing value."""
        none = np.empty((len(next(iter(values.values()))), 0))
        blocks = (reduce(row_products, (self._columns(f, values) for f in t)) for t in self.terms)
        return np.hstack([none, *blocks])

    @cached_property
    def cell_names(self) -> list[dict[str, str]]:
        """The sets of people whom the terms tell apart: by levels, and by parts of splines."""
        return [
            dict(zip(map(str, factors), names, strict=True))
            for factors in self._dividing
            for names in product(*(self.codings[f.column].sets(np.empty(0)) for f in factors))
        ]

    def cells(self, values: Values) -> Mask:
        """(people, cells): who is in each."""
        inside = [
            np.logical_and.reduce(masks)
            for factors in self._dividing
            for masks in product(
                *(self.codings[f.column].sets(values[f.column]).values() for f in factors)
            )
        ]
        return np.array(inside, bool).reshape(len(inside), len(next(iter(values.values())))).T

    @cached_property
    def _dividing(self) -> list[Term]:
        terms = (tuple(sorted(f for f in term if not self._is_number(f))) for term in self.terms)
        return list(filter(None, dict.fromkeys(terms)))

    def factors(self, term: Term) -> tuple[str, ...]:
        """The columns of a term that have levels."""
        return tuple(sorted(f.column for f in term if self.codings[f.column].levels))

    def _is_number(self, factor: Factor) -> bool:
        return not (factor.spline or self.codings[factor.column].levels)

    def _names(self, term: Term) -> list[str]:
        return list(map(":".join, product(*(self.codings[f.column].names(f) for f in term))))

    def _columns(self, factor: Factor, values: Values) -> Array:
        own = np.asarray(values[factor.column], dtype=float)
        return np.where(
            np.isnan(own)[:, None], np.nan, self.codings[factor.column].columns(factor, own)
        )


def row_products(left: Array, right: Array) -> Array:
    """Each column of one matrix times each of another."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)
