"""The counts that decide which groups and columns pass rule 1, and the sums that scale them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from multibrain_core.data.sample import RawSample
from multibrain_core.privacy.identifying_columns import (
    count_apart,
    count_varying,
    has_near_relation,
    has_outlier,
    is_flat,
    is_redundant,
)
from multibrain_core.privacy.relations import sees_any_relation
from multibrain_core.statistics.base import (
    ALL_COLUMNS,
    Reach,
    Stage,
    Statistic,
)
from multibrain_core.statistics.releases import (
    Counts,
    Flags,
    PerColumn,
    Releases,
    Sizes,
)
from multibrain_core.values import Array, Mask

NEGLIGIBLE = 1e-24
"""A squared deviation, in a column's rough unit, that is only rounding error."""


def measured(sample: RawSample) -> Array:
    """The predictors, then a numeric target and its log, which is 0 unless all are positive."""
    if not sample.target.numeric:
        return sample.x
    log = np.log(sample.y) if np.all(sample.y > 0) else np.zeros(len(sample))
    return np.column_stack([sample.x, sample.y, log])


def flat_columns(sample: RawSample, rows: Array) -> Mask:
    """Which of a sample's leading columns are constant in all but a few of its people."""
    flat = is_flat(rows, sample.policy.a_few(len(rows)))
    flat[list(sample.lacking)] = False
    return flat


class Screen(NamedTuple):
    """The counts by which site groups and columns are held to the count rule."""

    classes: Array
    """People in each class."""
    levels: Array
    """People in each class, and then at each level of each covariate."""
    reference_levels: Array
    """The same in the reference class."""
    apart: Array
    """For each pair of those, people in one but not the other, counted up to the minimum."""
    varying: Array
    """(3, measured columns and classes): people who differ from the rest of their site, of their
    scanner, and of its reference class, counted up to the minimum. Beside sites' means, a total
    singles them out."""
    flat: Array
    """For each measured column, sites at which it is constant in all but a few."""
    outlying: Array
    """Sites at which one value dwarfs the others."""
    redundant: Array
    """For each feature, sites at which it is a combination of others."""
    near_relations: float
    """Large sites at which one of the other features is nearly such a combination."""
    not_positive: float
    """Sites with a numeric target at or below zero."""


class Screening(Statistic[Screen]):
    """Counts of people by class and level, and of sites where a column would single people out."""

    kind: Literal["screening"] = "screening"
    total = Screen
    reach = Reach.GROUP
    stage = Stage.SCREENING
    reads = ALL_COLUMNS
    target_optional = True

    group_people: int
    features: NonNegativeInt
    levels: tuple[PositiveInt, ...]
    """How many levels each categorical covariate has."""
    reference: int | None

    def releases(self, sizes: Sizes) -> Releases:
        levels, columns = sizes.outcomes + sum(self.levels), sizes.columns + 2 + sizes.outcomes
        return {
            "classes": Counts(sizes.outcomes),
            "levels": Counts(levels),
            "reference_levels": Counts(levels),
            "apart": Counts(levels**2),
            "varying": Counts(3 * columns),
            "flat": Flags(columns),
            "outlying": Flags(columns),
            "redundant": Flags(self.features),
            "near_relations": Flags(),
            "not_positive": Flags(),
        }

    def compute(self, sample: RawSample) -> Screen:
        rows, policy = measured(sample), sample.policy
        classes = sample.outcomes if sample.target.classes else np.zeros((len(sample), 0))
        levels, both = np.hstack([classes, *self._levels(sample)]), np.hstack([rows, classes])
        scanners = [sample.scanner == scanner for scanner in np.unique(sample.scanner)]
        apart = sum(count_apart(levels[scanner]) for scanner in scanners)
        at_site = varying = count_varying(both)
        if len(scanners) > 1:
            varying = np.sum([count_varying(both[scanner]) for scanner in scanners], axis=0)
        in_reference = sample.y == (np.nan if self.reference is None else self.reference)
        among_reference = np.zeros(both.shape[1])
        for own in filter(np.any, (scanner & in_reference for scanner in scanners)):
            among_reference += count_varying(both[own])
        features, guarded = rows[:, : self.features], not policy.open
        redundant, near = np.zeros(features.shape[1], dtype=bool), False
        if guarded:
            redundant = is_redundant(features, policy.min_subjects)
            if sees_any_relation(*features.shape):
                near = has_near_relation(features[:, ~redundant], self.group_people)
        return Screen(
            classes=classes.sum(axis=0),
            levels=levels.sum(axis=0),
            reference_levels=levels[in_reference].sum(axis=0),
            apart=np.minimum(apart, policy.min_subjects),
            varying=np.minimum([at_site, varying, among_reference], policy.min_subjects),
            flat=flat_columns(sample, rows).astype(float),
            outlying=(guarded & has_outlier(rows, self.group_people)).astype(float),
            redundant=redundant.astype(float),
            near_relations=float(near),
            not_positive=float(sample.target.numeric and np.any(sample.y <= 0)),
        )

    def _levels(self, sample: RawSample) -> Iterator[Array]:
        """Each covariate's indicators, with one for its first level too."""
        indicators = sample.x[:, list(sample.discrete)]
        for count in self.levels:
            own, indicators = np.hsplit(indicators, [count - 1])
            yield np.column_stack([1 - own.sum(axis=1), own])


class ColumnTotals(NamedTuple):
    """One total for each column."""

    values: Array


class _OverColumns(Statistic[ColumnTotals]):
    total = ColumnTotals
    reach = Reach.GROUP
    stage = Stage.SCALING
    reads = ALL_COLUMNS
    target_optional = True

    with_log: bool
    """Whether the log of a numeric target passed the screening."""
    centre: Array
    unit: Array
    """A rough size of each column, which keeps the totals within the masks' range."""
    withheld: tuple[int, ...] = ()
    """Features whose sum would tell of one person. They count as zeros."""

    def deviations(self, sample: RawSample) -> Array:
        rows = measured(sample)
        if sample.target.numeric and not self.with_log:
            rows = rows[:, :-1]
        deviations = (rows - self.centre) / self.unit
        deviations[:, list(self.withheld)] = 0
        return deviations

    def releases(self, sizes: Sizes) -> Releases:
        return {"values": PerColumn()}


class ColumnSums(_OverColumns):
    """The sum of each column."""

    kind: Literal["column-sums"] = "column-sums"

    def compute(self, sample: RawSample) -> ColumnTotals:
        return ColumnTotals(self.deviations(sample).sum(axis=0))


class ColumnSquares(_OverColumns):
    """The sum of squares of each column."""

    kind: Literal["column-squares"] = "column-squares"

    def compute(self, sample: RawSample) -> ColumnTotals:
        return ColumnTotals(np.sum(self.deviations(sample) ** 2, axis=0))


class DominatedColumns(_OverColumns):
    """For each column, whether one person holds over half of the group's sum of squares."""

    kind: Literal["dominated-columns"] = "dominated-columns"

    squares: Array

    def releases(self, sizes: Sizes) -> Releases:
        return {"values": Flags(sizes.columns + 2)}

    def compute(self, sample: RawSample) -> ColumnTotals:
        largest = np.max(self.deviations(sample) ** 2, axis=0)
        return ColumnTotals((largest > self.squares / 2 + NEGLIGIBLE).astype(float))
