"""Prototypes: the means of cells of similar people, which stand in for single subjects.

People who share a group, a scanner, a class and every covariate level form a stratum. Each stratum
is cut into cells of `min_subjects` people, and its last cell also takes those who are left over.

Other totals of a study (a site's mean, a group's sum over a class or level) add whole strata. So
the last cell of every stratum is kept back: whatever is subtracted from those totals, each stratum
in them remains whole or keeps at least `min_subjects` people.
"""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.kernels import measures, signed, squared_distances, units
from multibrain_core.data.sample import MemberSample
from multibrain_core.statistics.base import ALL_COLUMNS, Reach, Statistic
from multibrain_core.statistics.releases import CellMeans, PerCell, Releases, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices


def partition(sample: MemberSample) -> list[list[Indices]]:
    """The cells of each stratum that has enough people for one.

    They depend on the stratum's own people alone: not on the fold, the basis or the other sites.
    """
    keys = [sample.group, sample.scanner, sample.y, sample.x[:, list(sample.discrete)]]
    stratum = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1]
    columns = sample.columns if sample.own is None else np.hstack([sample.own, sample.columns])
    strata = (np.flatnonzero(stratum == index) for index in np.unique(stratum))
    size = sample.policy.min_subjects
    return [
        [people[cell] for cell in _cut(_standard(columns[people]), size)]
        for people in strata
        if len(people) >= size
    ]


def released_cells(sample: MemberSample) -> list[Indices]:
    """The rows of each cell that may leave: all but a stratum's last, which is kept back."""
    released = slice(None if sample.policy.open else -1)
    return [cell for stratum in partition(sample) for cell in stratum[released]]


def _standard(rows: Array) -> Array:
    varying = rows[:, np.ptp(rows, axis=0) > 0]
    return (varying - varying.mean(axis=0)) / varying.std(axis=0)


def _cut(rows: Array, size: int) -> list[Indices]:
    """Halve the rows along their first principal component, and so on, down to single cells."""
    cells = len(rows) // size
    if cells == 1 or size == 1:
        return np.array_split(np.arange(len(rows)), cells)
    deviations = rows - rows.mean(axis=0)
    component = signed(np.linalg.eigh(deviations @ deviations.T)[1][:, -1:])[:, 0]
    halves = np.split(np.argsort(component.round(9), kind="stable"), [cells // 2 * size])
    return [half[cell] for half in halves for cell in _cut(rows[half], size)]


def _means(rows: Array, cells: list[Indices]) -> Array:
    return np.array([rows[cell].mean(axis=0) for cell in cells]).reshape(len(cells), rows.shape[1])


class Cells(NamedTuple):
    """The size, class and mean predictors of each released cell."""

    people: Array
    labels: Array
    means: Array
    """(cells, predictors)."""


class Prototypes(Statistic[Cells]):
    """The class and mean predictors of cells of similar people, each of the minimum size."""

    kind: Literal["prototypes"] = "prototypes"
    total = Cells
    reach = Reach.SITE
    reads = ALL_COLUMNS

    @classmethod
    def serves(cls, study: Study) -> bool:
        return super().serves(study) and not study.own_features

    def releases(self, sizes: Sizes) -> Releases:
        return {"people": PerCell(whole=True), "labels": PerCell(whole=True), "means": CellMeans()}

    def weighting(self, sample: MemberSample) -> Array:
        people = np.arange(len(sample))
        cells = [np.isin(people, cell) for cell in released_cells(sample)]
        return np.array(cells, dtype=float).reshape(len(cells), len(sample)).T

    def compute(self, sample: MemberSample) -> Cells:
        cells = released_cells(sample)
        people = np.array([len(cell) for cell in cells], dtype=float)
        return Cells(people, sample.y[[cell[0] for cell in cells]], _means(sample.x, cells))


class CellDistances(NamedTuple):
    """The class of each released cell, and the distances between the cells' means."""

    labels: Array
    distances: Array
    """(cells, cells), squared."""


class PrototypeDistances(Statistic[CellDistances]):
    """The class of cells of at least the minimum size, and the distances between their means.

    It serves sites with their own features, of which no other total leaves. There is nothing to
    subtract a cell from, so none is kept back.
    """

    kind: Literal["prototype-distances"] = "prototype-distances"
    total = CellDistances
    reach = Reach.SITE
    reads = ALL_COLUMNS

    @classmethod
    def serves(cls, study: Study) -> bool:
        return super().serves(study) and study.own_features

    def releases(self, sizes: Sizes) -> Releases:
        return {"labels": PerCell(whole=True), "distances": PerCell(sizes.cells)}

    def compute(self, sample: MemberSample) -> CellDistances:
        cells = [cell for stratum in partition(sample) for cell in stratum]
        rows = measures(sample)
        means = _means((rows - rows.mean(axis=0)) / units(sample), cells)
        return CellDistances(sample.y[[cell[0] for cell in cells]], squared_distances(means, means))
