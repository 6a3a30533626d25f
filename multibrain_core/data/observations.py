"""A site's scans as rows of a linear model, and their split into parts that are independent."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt
from scipy.sparse import csr_array

from multibrain_core.numerics.linear.least_squares import Clusters, CrossProducts
from multibrain_core.values import Array, Indices, Mask, Value

COMPLETE = -1


class Partition(Value):
    """Which scans each feature is fitted on, and how repeated scans are weighted."""

    like: tuple[int, ...] = ()
    """For each feature, that whose absentees it leaves out, or `COMPLETE`. Empty if all are."""
    strata: tuple[PositiveInt, ...] = ()
    """With repeated scans, the fewest scans of a person in each stratum, rising from 1."""

    def patterns(self, features: int) -> list[tuple[int, Indices]]:
        """Each value of `like`, with the features that have it."""
        like = np.array(self.like or [COMPLETE] * features)
        found = np.unique(like).tolist() or [COMPLETE]
        return [(pattern, np.flatnonzero(like == pattern)) for pattern in found]


@dataclass(frozen=True)
class Observations:
    """Scans, with a row each. A person's are together, and in order."""

    design: Array
    features: Array
    """Standardised, with NaN where missing."""
    cells: Mask
    """(scans, the design's cells)."""
    person: Indices
    scanner: Indices
    """As in `MemberSample`: that of the person's first scan."""
    fitted: Mask
    """The scans that models are fitted on: reference people's, from that one scanner."""
    typical: Array | None = field(default=None, kw_only=True)
    """What fills each feature's gaps in all of the site's totals. By default the sources' mean."""

    def __len__(self) -> int:
        return len(self.person)

    def only(self, rows: Mask) -> Self:
        if rows.all():
            return self
        return replace(self, **{name: vars(self)[name][rows] for name in self.__match_args__})

    def of_features(self, columns: Indices) -> Self:
        typical = None if self.typical is None else self.typical[columns]
        return replace(self, features=self.features[:, columns], typical=typical)

    @cached_property
    def _people(self) -> tuple[Indices, Indices, Indices]:
        return np.unique(self.person, return_index=True, return_inverse=True, return_counts=True)[
            1:
        ]

    @property
    def first(self) -> Indices:
        """Each person's first row."""
        return self._people[0]

    @property
    def scans(self) -> Indices:
        """How many each person has."""
        return self._people[2]

    def per_person(self, values: NDArray[Any]) -> Array:
        """The mean of each person's rows."""
        return means(values, self._people[1])

    def absent(self, fewest: int) -> Mask:
        """(people, features): who lacks it in any scan, or is on a scanner where few have it."""
        lacking, scanner = self.per_person(np.isnan(self.features)) > 0, self.scanner[self.first]
        for own in (scanner == each for each in np.unique(scanner)):
            lacking[own] |= lacking[own].any(axis=0) & (np.sum(~lacking[own], axis=0) < fewest)
        return lacking

    def by_pattern(self, partition: Partition, fewest: int) -> Iterator[tuple[Self, Indices]]:
        """For each pattern, the scans that it keeps with its features alone, and their places."""
        if not partition.like:
            yield self, np.arange(self.features.shape[1])
            return
        absent = self.absent(fewest)
        for pattern, columns in partition.patterns(self.features.shape[1]):
            own = self.of_features(columns)
            if pattern != COMPLETE:
                own = own.only(~absent[self._people[1], pattern])
            yield own, columns

    def complete_cases(self) -> Iterator[tuple[Self, Indices]]:
        """For each set of features that the same scans have, those scans and their places."""
        missing = np.isnan(self.features)
        if not missing.any():
            yield self, np.arange(missing.shape[1])
            return
        patterns, which = np.unique(missing, axis=1, return_inverse=True)
        for index, gap in enumerate(patterns.T):
            columns = np.flatnonzero(which == index)
            yield self.of_features(columns).only(~gap), columns

    def filled(self) -> Array:
        """The features, with gaps filled from the person's other scans, or else with `typical`.

        No term has a say: totals with two fillings of one gap would differ by its person's terms.
        """
        missing = np.isnan(self.features)
        if not missing.any():
            return self.features
        share, sums = self.per_person(1.0 * ~missing), self.per_person(np.nan_to_num(self.features))
        usual = 0 if self.typical is None else self.typical
        fill = np.where(share > 0, sums / share.clip(1e-9), usual)
        return np.where(missing, fill[self._people[1]], self.features)

    def stratum(self, strata: tuple[int, ...]) -> Indices:
        """Each person's."""
        return np.searchsorted(strata or (1,), self.scans, side="right") - 1

    def cluster(self, strata: tuple[int, ...]) -> Indices:
        """Each person's scanner and stratum, as one number."""
        return self.scanner[self.first] * max(len(strata), 1) + self.stratum(strata)

    def layers(self, values: NDArray[Any], strata: tuple[int, ...]) -> list[Array]:
        """Deviations of a column for each scan: from its scanner's mean, if scans are not repeated.

        Else those from the person's mean, and then for each stratum those of people's means from
        their cluster's. Under random intercepts, these layers and the clusters are independent.
        """
        if not strata:
            return [values - means(values, self.scanner)[self.scanner]]
        own, cluster, stratum = self.per_person(values), self.cluster(strata), self.stratum(strata)
        between = own - means(own, cluster)[cluster]
        return [values - own[self._people[1]], *(between[stratum == k] for k in range(len(strata)))]

    def products(self, features: NDArray[Any], strata: tuple[int, ...]) -> Array:
        """(layers, terms + 1, features): D'X and then ΣX², in the precision of the features."""
        layers = zip(self.layers(self.design, strata), self.layers(features, strata), strict=True)
        return np.array(
            [np.vstack([d.T.astype(x.dtype) @ x, np.einsum("ij,ij->j", x, x)]) for d, x in layers]
        )

    def cluster_means(
        self, values: Array, strata: tuple[int, ...], count: int = 0
    ) -> tuple[Indices, Array]:
        """Each cluster's people, and the mean of their means."""
        cluster = self.cluster(strata)
        return np.bincount(cluster, minlength=count), means(self.per_person(values), cluster, count)

    def totals(self, features: NDArray[Any]) -> CrossProducts:
        """All that `fit_linear` needs to fit these scans by themselves."""
        strata = tuple(np.unique(self.scans).tolist()) if len(self.first) < len(self) else ()
        products = self.products(features, strata)
        totals = CrossProducts(
            scans=len(self),
            people=len(self.first),
            scanners=len(np.unique(self.scanner)),
            design=self.products(self.design, strata)[:, :-1],
            products=products[:, :-1],
            squares=products[:, -1],
        )
        if not strata:
            return totals
        people, design = self.cluster_means(self.design, strata)
        used, own = np.flatnonzero(people), self.cluster_means(features, strata)[1]
        return totals._replace(
            strata=np.array(strata, dtype=float),
            stratum_people=np.bincount(self.stratum(strata)).astype(float),
            clusters=Clusters(
                used // len(strata),
                used % len(strata),
                people[used].astype(float),
                design[used],
                own[used],
            ),
        )


def within_scanners(values: Array, scanner: Indices) -> Array:
    """A column standardised on each scanner, and 0 on one where it does not vary."""
    around = values - means(values, scanner)[scanner]
    spread = np.sqrt(means(around**2, scanner))[scanner]
    return np.divide(around, spread, out=np.zeros_like(around), where=spread > 1e-9)


def means(values: NDArray[Any], labels: Indices, count: int = 0) -> Array:
    """The mean row for each label from 0 up, and zeros for a label that nobody has."""
    sizes, rows = np.bincount(labels, minlength=count), np.arange(len(labels))
    weights = (1 / sizes[labels]).astype(np.result_type(values, np.float32))
    return np.asarray(csr_array((weights, (labels, rows)), (len(sizes), len(rows))) @ values)
