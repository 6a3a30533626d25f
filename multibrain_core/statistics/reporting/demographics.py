"""Totals for a paper's table of who the people are."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from multibrain_core.data.sample import MemberSample, Reads
from multibrain_core.statistics.base import Reach, Statistic
from multibrain_core.statistics.releases import Counts, Flags, Releases, Scalars, Sizes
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
        for present in {each.tobytes(): each for each in observed.T}.values():
            if present.sum() >= max(sample.policy.min_subjects, 2):
                alike = np.all(present == observed.T, axis=1)
                withheld[alike] = about_a_few(sample.only(present))[-len(withheld) :][alike]
        shown = observed & ~withheld
        rows[~shown] = 0
        people = shown.sum(axis=0).astype(float)
        return Profile(people, rows.sum(axis=0), np.sum(rows**2, axis=0), withheld.astype(float))
