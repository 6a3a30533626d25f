"""Ways in which a column's cross-products can be about one person, or a few (rule 1)."""

from collections.abc import Iterator

import numpy as np

from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.relations import (
    broken_relations,
    heaviest_first,
    simple_relations,
    unexplained_shares,
)
from multibrain_core.quantiles import low_median, median, quantile
from multibrain_core.values import Array, Mask

FEWEST_TO_JUDGE = 5
"""Among fewer people, which only the open policy admits, equal values are chance."""

REDUNDANT = 1e-6
"""The share of a column's variance that is left if it is a sum of others, but for rounding."""

NEAR = 10
"""In a group's sum of squares, a bad cell of six standard deviations is four times this."""

MANY = 200
"""With more features than this, what is one person's own can stand out from all the others'."""

MOST_NOVELTY = 2
"""How many times the median person's own variance someone may bring into a basis."""


def count_varying(rows: Array) -> Array:
    """For each column, how many values differ from its median: few, if it is nearly constant."""
    return np.count_nonzero(rows != low_median(rows), axis=0).astype(float)


def count_apart(indicators: Array) -> Array:
    """`count_varying` of the difference of each pair of 0/1 columns, without forming those."""
    people = len(indicators)
    ones = indicators.sum(axis=0)[:, None] - indicators.T @ indicators
    minus_ones, middle = ones.T, (people - 1) // 2
    at_median = np.select(
        [minus_ones > middle, people - ones > middle],
        [minus_ones, people - ones - minus_ones],
        ones,
    )
    return np.asarray(people - at_median, dtype=float)


def is_flat(rows: Array, a_few: float) -> Mask:
    """Which columns are constant in all but a few rows, if there are enough rows to judge."""
    return (count_varying(rows) < a_few) & (len(rows) >= FEWEST_TO_JUDGE)


def steadied(rows: Array, policy: Policy) -> Array:
    """A target site's columns, which no screening has seen, with the nearly constant made so."""
    flat = count_varying(rows) < policy.a_few(len(rows))
    return np.where(flat, low_median(rows), rows)


def extremity(rows: Array) -> Array:
    """For each column, how many other people's squared deviations its largest is worth."""
    squares = np.sort((rows - median(rows)) ** 2, axis=0)
    others = np.mean(squares[:-1], axis=0)
    return np.divide(squares[-1], others, out=np.zeros_like(others), where=others > 0)


def has_outlier(rows: Array, group_people: int) -> Mask:
    """Whether one value would be most of a group's sum of squares, before that sum is known."""
    return extremity(rows) > 2 * group_people


def influence(rows: Array) -> Array:
    """Factors of at most 1 for wide rows, that keep anyone's from being a vector of a basis.

    What is a person's own, such as an artefact, is what the others' rows cannot explain.
    """
    deviations = rows - median(rows)
    spread = np.sqrt(np.mean(np.square(deviations), axis=0))
    typical = quantile(np.abs(deviations), 0.75)
    deviations /= np.where(spread > 0, np.maximum(typical, spread / 4), 1)
    deviations = deviations.astype(float, copy=False)
    products = deviations @ deviations.T
    if not (ridge := 1e-3 * np.median(np.diag(products))):
        return np.ones(len(rows))
    own = 1 / np.diag(np.linalg.inv(products + ridge * np.eye(len(rows))))
    return np.sqrt(np.minimum(MOST_NOVELTY * np.median(own) / own, 1))


def is_redundant(rows: Array, spare_people: int) -> Mask:
    """Whether a column is a combination of others, for everyone or for all but a few.

    One filled or mistyped cell breaks the relation for one person, and the combination's
    cross-products are then that person's row.
    """
    kept = np.arange(width := rows.shape[1])
    while found := [first for first, *_ in relations(rows, spare_people)]:
        rows, kept = np.delete(rows, found, axis=1), np.delete(kept, found)
    return ~np.isin(np.arange(width), kept)


def has_near_relation(rows: Array, group_people: int) -> bool:
    """Whether one bad cell could outweigh what the others leave of a column in a whole group.

    A mean thickness beside its regions is such a column. Only a large site can tell.
    """
    rows = rows[:, count_varying(rows) > len(rows) / 2]
    return rows.shape[1] > 1 and bool(np.any(unexplained_shares(rows) * group_people < NEAR))


def relations(rows: Array, spare_people: int) -> Iterator[list[int]]:
    """Each such column, then those that may make it. Few people show only simple relations."""
    people, columns = rows.shape
    if people <= columns + spare_people:
        yield from simple_relations(rows)
        return
    basis, leverage = np.zeros((columns, people)), np.full(people, 1 / people)
    kept: list[int] = []
    for column in np.flatnonzero(np.ptp(rows, axis=0)).tolist():
        values = rows[:, column] - rows[:, column].mean()
        residual = values - basis[: len(kept)] @ values @ basis[: len(kept)]
        left = residual @ residual
        on_one = residual**2 > 0.99 * left * (1 - leverage)
        if on_one.any() or left < REDUNDANT * (values @ values):
            yield heaviest_first([column, *kept], rows[~on_one])
        else:
            basis[len(kept)] = residual / np.sqrt(left)
            leverage += basis[len(kept)] ** 2
            kept.append(column)
    for place, obeying in broken_relations(rows[:, kept], basis[: len(kept)]).items():
        yield heaviest_first([kept[place], *kept[:place]], rows[obeying])
