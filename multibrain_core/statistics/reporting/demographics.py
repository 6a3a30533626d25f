"""Totals for the tables of a paper: who the people are, and how the features differ among them."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from multibrain_core.data.sample import MemberSample, Reads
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
    Scalars,
    Sizes,
    Vectors,
)
from multibrain_core.statistics.sums.moments import about_a_few
from multibrain_core.values import Array


def _covariates(sample: MemberSample, features: int) -> Array:
    return sample.columns[:, features:]


class Profile(NamedTuple):
    """Counts, sums and squares of the columns that describe a site's people."""

    people: Array
    """For each column, those who have a value in it."""
    sums: Array
    squares: Array
    withheld: Array


class Demographics(Statistic[Profile]):
    """The site's mean and spread of each covariate, each confound and the target."""

    kind: Literal["demographics"] = "demographics"
    total = Profile
    reach = Reach.SITE
    reads = Reads.COVARIATES | Reads.TARGET
    target_optional = True

    features: NonNegativeInt
    """The covariates' columns come after this many."""

    def releases(self, sizes: Sizes) -> Releases:
        n = sizes.covariates + sizes.outcomes
        return {
            "people": Counts(n),
            "sums": Scalars(n),
            "squares": Scalars(n),
            "withheld": Flags(n),
        }

    def compute(self, sample: MemberSample) -> Profile:
        rows = np.hstack([_covariates(sample, self.features), sample.outcomes])
        observed = np.ones(rows.shape, dtype=bool)
        observed[:, : sample.covariates] = sample.observed[:, self.features :]
        withheld = np.ones(rows.shape[1], dtype=bool)
        for column, present in enumerate(observed.T):
            if present.sum() >= max(sample.policy.min_subjects, 2):
                withheld[column] = about_a_few(sample.only(present))[column - len(withheld)]
        shown = observed & ~withheld
        rows[~shown] = 0
        people = shown.sum(axis=0).astype(float)
        return Profile(people, rows.sum(axis=0), np.sum(rows**2, axis=0), withheld.astype(float))


class Within(NamedTuple):
    """Cross-products of terms and features, around each scanner's mean."""

    scanners: float
    design: Array
    """(terms, terms)."""
    products: Array
    """(terms, features)."""
    squares: Array
    """(features,)."""


class WithinScanners(Statistic[Within]):
    """Cross-products of each feature with the target and covariates, around each scanner's mean."""

    kind: Literal["within-scanners"] = "within-scanners"
    total = Within
    reach = Reach.EVERYONE
    stage = Stage.DESCRIBING
    reads = ALL_COLUMNS
    target_optional = True

    features: NonNegativeInt
    terms: NonNegativeInt
    """The target's terms, a class but the first or its value, and then the covariates' columns."""

    def releases(self, sizes: Sizes) -> Releases:
        return {
            "scanners": Counts(),
            "design": PerColumn(self.terms),
            "products": Vectors(self.terms),
            "squares": PerColumn(),
        }

    def compute(self, sample: MemberSample) -> Within:
        target = sample.outcomes[:, 1:] if sample.target.classes else sample.outcomes[:, :1]
        rows = np.hstack([target, _covariates(sample, self.features)])[:, : self.terms]
        rows = np.hstack([rows, sample.columns[:, : self.features]])
        scanners = np.unique(sample.scanner)
        for scanner in scanners:
            rows[sample.scanner == scanner] -= rows[sample.scanner == scanner].mean(axis=0)
        design, features = np.hsplit(rows, [self.terms])
        squares = np.sum(features**2, axis=0)
        return Within(len(scanners), design.T @ design, design.T @ features, squares)
