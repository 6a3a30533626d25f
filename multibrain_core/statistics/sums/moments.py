"""Means and second moments of the predictors and the target."""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.moments import Moments
from multibrain_core.privacy.identifying_columns import count_varying
from multibrain_core.statistics.base import ALL_COLUMNS, Reach, Statistic
from multibrain_core.statistics.releases import Counts, Flags, Matrix, PerColumn, Releases, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Mask


class SecondMoments(Statistic[Moments]):
    """Sums and cross-products of the predictors and the target: a group's one matrix."""

    kind: Literal["second-moments"] = "second-moments"
    total = Moments
    reach = Reach.GROUP
    reads = ALL_COLUMNS
    target_optional = True
    by_class = True

    def releases(self, sizes: Sizes) -> Releases:
        width = sizes.predictors + sizes.outcomes
        return {"people": Counts(), "sums": PerColumn(), "products": Matrix(width)}

    def compute(self, sample: MemberSample) -> Moments:
        return Moments.of(np.hstack([sample.x, sample.outcomes]))


class Sums(NamedTuple):
    """A site's number of people and its column sums, with those withheld marked."""

    people: float
    sums: Array
    withheld: Array
    """1 where the sum was left at zero, because it would be about a few people."""


class SiteSums(Statistic[Sums]):
    """The site's mean of each predictor and of the target."""

    kind: Literal["site-sums"] = "site-sums"
    total = Sums
    reach = Reach.SITE
    reads = ALL_COLUMNS
    target_optional = True

    @classmethod
    def serves(cls, study: Study) -> bool:
        return super().serves(study) or (study.protected and "target-products" in study.statistics)

    def releases(self, sizes: Sizes) -> Releases:
        width = sizes.predictors + sizes.outcomes
        return {"people": Counts(), "sums": PerColumn(), "withheld": Flags(width)}

    def compute(self, sample: MemberSample) -> Sums:
        sums = np.hstack([sample.x, sample.outcomes]).sum(axis=0)
        withheld = about_a_few(sample)
        return Sums(len(sample), np.where(withheld, 0, sums), withheld.astype(float))


def about_a_few(sample: MemberSample) -> Mask:
    """The predictors and target's columns whose sum at this site alone would break rule 1."""
    people, dimensions = sample.x.shape
    rows = np.hstack([sample.x, sample.outcomes])
    varying = count_varying(rows)
    withheld = (varying > 0) & (varying < sample.policy.a_few(people))
    # Levels are withheld together, since the others' counts would give a small one away.
    classes = range(dimensions, dimensions + len(sample.target.classes))
    for columns in (list(sample.discrete), list(classes)):
        counts = [np.unique(rows[:, column], return_counts=True)[1] for column in columns]
        rest = np.all(rows[:, columns] <= 0, axis=1).sum()
        withheld[columns] = not all(sample.policy.allows(rest, *count) for count in counts)
    return withheld
