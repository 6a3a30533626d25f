"""The counts that decide on whom a linear model can be fitted under rule 1."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from multibrain_core.data.sample import MemberSample, Reads
from multibrain_core.statistics.base import Reach, Stage, Statistic, Total
from multibrain_core.statistics.releases import Counts, Flags, Releases, Scalars, Sizes
from multibrain_core.values import Array

MOST_SCANS = 32
"""People with more are counted with those who have this many."""


class OverDesign(Statistic[Total]):
    """A total over everyone's scans as rows of the study's linear model."""

    reach = Reach.EVERYONE
    stage = Stage.DESCRIBING
    reads = Reads.COVARIATES | Reads.TARGET
    target_optional = True


class CellCounts(NamedTuple):
    """People, and then those of them in each cell of the design, for each of several sets."""

    by_scans: Array
    """The sets are the fitted people with one scan, with two, and so on."""
    others: Array
    """One set: the people who are not reference people."""
    changing: Array
    """For each cell, the people who are in it at some of their scans only."""
    absent: Array
    """For each feature, the people who lack it."""
    sparse: Array
    """[a, b]: the sites with a scanner on which only a few have over a and at most b scans."""


class DesignCounts(OverDesign[CellCounts]):
    """Counts of people by the terms' levels, by their number of scans, and by what they lack."""

    kind: Literal["design-counts"] = "design-counts"
    total = CellCounts

    def releases(self, sizes: Sizes) -> Releases:
        return {
            "by_scans": Counts(MOST_SCANS * (sizes.design_cells + 1)),
            "others": Counts(sizes.design_cells + 1),
            "changing": Counts(sizes.design_cells),
            "absent": Counts(sizes.columns),
            "sparse": Flags((MOST_SCANS + 1) ** 2),
        }

    def compute(self, sample: MemberSample) -> CellCounts:
        every, fitted, fewest = sample.observations, sample.fitted, sample.policy.min_subjects
        shares = fitted.per_person(fitted.cells)
        cells = np.column_stack([np.ones(len(shares)), shares > 0])
        scans = fitted.scans.clip(max=MOST_SCANS)[:, None] == np.arange(1, MOST_SCANS + 1)
        scanners = np.unique(fitted.scanner)[:, None] == fitted.scanner[fitted.first]
        at_most = np.pad(np.cumsum(1.0 * scanners @ scans, axis=1), ((0, 0), (1, 0)))
        between = at_most[:, None] - at_most[:, :, None]
        others = every.first[~np.isin(every.person[every.first], fitted.person)]
        return CellCounts(
            by_scans=scans.T @ cells,
            others=np.append(len(others), every.cells[others].sum(axis=0)).astype(float),
            changing=np.sum((shares > 0) & (shares < 0.999), axis=0).astype(float),
            absent=fitted.absent(fewest).sum(axis=0).astype(float),
            sparse=np.any((between > 0) & (between < fewest), axis=0).astype(float),
        )


class Profiles(NamedTuple):
    """For some cells and then everyone: the people, and the sums and squares of each covariate."""

    people: Array
    sums: Array
    squares: Array


class LevelProfiles(OverDesign[Profiles]):
    """The mean and spread of each term's column, at each level of the tested one."""

    kind: Literal["level-profiles"] = "level-profiles"
    total = Profiles

    cells: tuple[NonNegativeInt, ...]

    def releases(self, sizes: Sizes) -> Releases:
        sums = Scalars((len(self.cells) + 1) * sizes.covariates)
        return {"people": Counts(len(self.cells) + 1), "sums": sums, "squares": sums}

    def compute(self, sample: MemberSample) -> Profiles:
        fitted = sample.fitted
        people = np.searchsorted(sample.member, fitted.person[fitted.first])
        rows = sample.columns[people, sample.columns.shape[1] - sample.covariates :]
        inside = np.vstack([fitted.cells[fitted.first].T[list(self.cells)], np.ones(len(rows))])
        return Profiles(inside.sum(axis=1), inside @ rows, inside @ rows**2)


class Absences(NamedTuple):
    """For some features, how many people lack each pair, and how many in each cell lack each."""

    pairs: Array
    cells: Array


class AbsenceCounts(OverDesign[Absences]):
    """Counts of people who lack two features, or lack one and have some level of a term."""

    kind: Literal["absence-counts"] = "absence-counts"
    total = Absences

    features: tuple[NonNegativeInt, ...]

    def releases(self, sizes: Sizes) -> Releases:
        count = len(self.features)
        return {"pairs": Counts(count**2), "cells": Counts(count * sizes.design_cells)}

    def compute(self, sample: MemberSample) -> Absences:
        fitted = sample.fitted
        absent = 1.0 * fitted.absent(sample.policy.min_subjects)[:, list(self.features)]
        return Absences(absent.T @ absent, absent.T @ (fitted.per_person(fitted.cells) > 0))
