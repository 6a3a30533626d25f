"""The counts that decide which groups and columns pass rule 1, and the sums that scale them."""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.sample import Sample
from multibrain_core.statistics.base import Reach, Stage, Statistic
from multibrain_core.values import Array, Mask

FEWEST_TO_JUDGE = 5
"""Among fewer people, which only the open policy admits, equal values are chance."""

NEGLIGIBLE = 1e-24
"""A squared deviation, in a column's rough unit, that is only rounding error."""


def measured(sample: Sample) -> Array:
    """The predictors, then a numeric target and its log, which is 0 unless all are positive."""
    if sample.target.classes:
        return sample.x
    log = np.log(sample.y) if np.all(sample.y > 0) else np.zeros(len(sample))
    return np.column_stack([sample.x, sample.y, log])


def count_varying(rows: Array) -> Array:
    """For each column, how many values differ from its median: few, if it is nearly constant."""
    return np.sum(rows != np.quantile(rows, 0.5, axis=0, method="lower"), axis=0).astype(float)


def is_flat(rows: Array, a_few: float) -> Mask:
    return (count_varying(rows) < a_few) & (len(rows) >= FEWEST_TO_JUDGE)


def extremity(rows: Array) -> Array:
    """For each column, how many other people's squared deviations its largest is worth."""
    squares = np.sort((rows - np.median(rows, axis=0)) ** 2, axis=0)
    others = np.mean(squares[:-1], axis=0)
    return np.divide(squares[-1], others, out=np.zeros_like(others), where=others > 0)


def is_wild(rows: Array, group_people: int) -> Mask:
    """Whether one value would be most of a group's sum of squares, before that sum is known."""
    return extremity(rows) > 2 * group_people


class Screen(NamedTuple):
    classes: Array
    """People in each class."""
    levels: Array
    """People at each indicated level of a covariate."""
    reference_levels: Array
    """The same in the reference class."""
    varying: Array
    """(2, measured columns and classes): people who differ from the rest of their site, and of
    their scanner, counted up to the minimum. Beside sites' means, a total singles them out."""
    flat: Array
    """Sites at which it is constant in all but a few."""
    wild: Array
    """Sites at which one value dwarfs the others."""
    not_positive: float
    """Sites with a numeric target at or below zero."""


class Screening(Statistic[Screen]):
    """Counts of people by class and level, and of sites where a column would single people out."""

    kind: Literal["screening"] = "screening"
    total = Screen
    reach = Reach.GROUP
    stage = Stage.SCREENING

    group_people: int
    reference: int | None = None

    def compute(self, sample: Sample) -> Screen:
        assert sample.scanner is not None
        rows, policy = measured(sample), sample.policy
        classes = sample.outcomes if sample.target.classes else np.zeros((len(sample), 0))
        levels, both = sample.x[:, list(sample.discrete)], np.hstack([rows, classes])
        by_scanner = sum(count_varying(both[sample.scanner == s]) for s in set(sample.scanner))
        in_reference = sample.y == (np.nan if self.reference is None else self.reference)
        return Screen(
            classes=classes.sum(axis=0),
            levels=levels.sum(axis=0),
            reference_levels=levels[in_reference].sum(axis=0),
            varying=np.minimum([count_varying(both), by_scanner], policy.min_subjects),
            flat=is_flat(rows, policy.a_few(len(rows))).astype(float),
            wild=(is_wild(rows, self.group_people) & (not policy.open)).astype(float),
            not_positive=float(not sample.target.classes and np.any(sample.y <= 0)),
        )


class PerColumn(NamedTuple):
    values: Array


class _OverColumns(Statistic[PerColumn]):
    total = PerColumn
    reach = Reach.GROUP
    stage = Stage.SCALING

    with_log: bool
    """Whether the log of a numeric target passed the screening."""
    centre: Array
    unit: Array
    """A rough size of each column, which keeps the totals within the masks' range."""

    def deviations(self, sample: Sample) -> Array:
        rows = measured(sample)
        if not sample.target.classes and not self.with_log:
            rows = rows[:, :-1]
        return (rows - self.centre) / self.unit


class ColumnSums(_OverColumns):
    """The sum of each column."""

    kind: Literal["column-sums"] = "column-sums"

    def compute(self, sample: Sample) -> PerColumn:
        return PerColumn(self.deviations(sample).sum(axis=0))


class ColumnSquares(_OverColumns):
    """The sum of squares of each column."""

    kind: Literal["column-squares"] = "column-squares"

    def compute(self, sample: Sample) -> PerColumn:
        return PerColumn(np.sum(self.deviations(sample) ** 2, axis=0))


class DominatedColumns(_OverColumns):
    """For each column, whether one person holds over half of the group's sum of squares."""

    kind: Literal["dominated-columns"] = "dominated-columns"

    squares: Array

    def compute(self, sample: Sample) -> PerColumn:
        largest = np.max(self.deviations(sample) ** 2, axis=0)
        return PerColumn((largest > self.squares / 2 + NEGLIGIBLE).astype(float))
