"""Class sums of smooth functions that only the site can evaluate."""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.kernels import measures, smooth_basis
from multibrain_core.data.sample import MemberSample
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.statistics.base import ALL_COLUMNS, Reach, Statistic
from multibrain_core.statistics.releases import PerCell, Releases, Scalars, Sizes
from multibrain_core.statistics.sums.moments import about_a_few
from multibrain_core.values import Array, Indices

MOST_FUNCTIONS = 40
MOST_BINS = 8


class Binned(NamedTuple):
    """A row for each class that the site has, or for each bin of a numeric target."""

    people: Array
    labels: Array
    """The index of the class, or the bin's mean in the target's units."""
    sums: Array
    """(bins, functions). The functions' second moments are the identity, so need not leave."""
    roughness: Array
    """(functions,)."""


class KernelMoments(Statistic[Binned]):
    """For each class or bin of the target: its size, and its sums in a basis that stays here.

    The basis has at most one function for every three people, and none that is mostly about one
    person. A site where the target sets only a few people apart releases nothing.
    """

    kind: Literal["kernel-moments"] = "kernel-moments"
    total = Binned
    reach = Reach.SITE
    reads = ALL_COLUMNS

    def releases(self, sizes: Sizes) -> Releases:
        return {
            "people": PerCell(whole=True),
            "labels": PerCell(),
            "sums": PerCell(MOST_FUNCTIONS),
            "roughness": Scalars(MOST_FUNCTIONS),
        }

    def compute(self, sample: MemberSample) -> Binned:
        members = np.eye((bins := bins_of(sample)).max() + 1)[bins]
        people = members.sum(axis=0)
        if not sample.policy.allows(*people) or about_a_few(sample)[sample.x.shape[1] :].any():
            return Binned(np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros(0))
        values, roughness = private_values(sample)
        return Binned(people, sample.y @ members / people, members.T @ values, roughness)


def bins_of(sample: MemberSample) -> Indices:
    """Each person's class among those present, or their bin among bins of equal size.

    No edge comes from outside, so every fold and rerun gets the same bins.
    """
    if sample.target.classes:
        return np.unique(sample.y, return_inverse=True)[1]
    count = int(np.clip(len(sample) // sample.policy.min_subjects, 1, MOST_BINS))
    return np.argsort(np.argsort(sample.y, kind="stable")) * count // len(sample)


def private_values(sample: MemberSample) -> tuple[Array, Array]:
    """(people, functions): the site's basis at its people. Then each function's roughness."""
    most = int(np.clip(len(sample) // PEOPLE_PER_DIMENSION - 1, 0, MOST_FUNCTIONS))
    if not most:
        return np.zeros((len(sample), 0)), np.zeros(0)
    basis, roughness = smooth_basis(sample, most)
    values = basis(measures(sample))
    spread = (np.max(values**2, axis=0) <= len(sample) / 2) | sample.policy.open
    return values[:, spread], roughness[spread]
