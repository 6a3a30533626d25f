"""What a fold needs to fit the features on the confounds."""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import with_intercept
from multibrain_core.statistics.base import ALL_COLUMNS, Reach, Statistic
from multibrain_core.statistics.releases import PerColumn, Releases, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

BETWEEN = 0.001
"""The weight of differences between scanners, whose offsets would bias the slopes. A
confound that varies no more than this leaves, such as the field strength, gets no slope."""


class Products(NamedTuple):
    """The summed products of the confounds with the predictors."""

    with_confounds: Array
    """(confounds + 1, predictors + 1): both sides end in a column of ones."""


class ConfoundProducts(Statistic[Products]):
    """Products of confounds and predictors within scanners, in the reference class or everyone."""

    kind: Literal["confound-products"] = "confound-products"
    total = Products
    reach = Reach.GROUP
    reads = ALL_COLUMNS
    target_optional = True
    by_class = True

    confounds: tuple[int, ...]
    reference: int | None

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.adjust_for) and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"with_confounds": PerColumn(len(self.confounds) + 1)}

    def compute(self, sample: MemberSample) -> Products:
        people = sample if self.reference is None else sample.only(sample.y == self.reference)
        rows = with_intercept(people.x)
        for own in (people.scanner == scanner for scanner in np.unique(people.scanner)):
            rows[own] -= (1 - np.sqrt(BETWEEN)) * rows[own].mean(axis=0)
        return Products(rows[:, [*self.confounds, -1]].T @ rows)
