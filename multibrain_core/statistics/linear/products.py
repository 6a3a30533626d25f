"""D'D, D'X and ΣX² of the design D and the features X, in the layers of `Observations.layers`."""

from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.observations import Partition
from multibrain_core.data.sample import MemberSample
from multibrain_core.statistics.base import ALL_COLUMNS
from multibrain_core.statistics.linear.counts import OverDesign
from multibrain_core.statistics.releases import Counts, PerColumn, Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class DesignTotals(NamedTuple):
    """For each pattern of missing features: its scans, people and scanners, and D'D."""

    counts: Array
    products: Array
    """(patterns, layers, terms, terms)."""


class DesignProducts(OverDesign[DesignTotals]):
    """Cross-products of the terms around each scanner's mean, and any person's."""

    kind: Literal["design-products"] = "design-products"
    total = DesignTotals

    partition: Partition

    def releases(self, sizes: Sizes) -> Releases:
        patterns, layers = len(set(self.partition.like)) or 1, len(self.partition.strata) + 1
        products = Scalars(patterns * layers * sizes.terms**2)
        return {"counts": Counts(3 * patterns), "products": products}

    def compute(self, sample: MemberSample) -> DesignTotals:
        counts, products = [], []
        for own, _ in sample.fitted.by_pattern(self.partition, sample.policy.min_subjects):
            counts.append([len(own), len(own.first), len(np.unique(own.scanner))])
            products.append([d.T @ d for d in own.layers(own.design, self.partition.strata)])
        return DesignTotals(np.array(counts, dtype=float), np.array(products))


class FeatureTotals(NamedTuple):
    """D'X, (layers, terms, features), and ΣX², (layers, features)."""

    products: Array
    squares: Array


class TermProducts(OverDesign[FeatureTotals]):
    """Each feature's products with the terms and with itself, around the same means."""

    kind: Literal["term-products"] = "term-products"
    total = FeatureTotals
    reads = ALL_COLUMNS

    partition: Partition

    def releases(self, sizes: Sizes) -> Releases:
        layers = len(self.partition.strata) + 1
        squares = Vectors(layers) if self.partition.strata else PerColumn()
        return {"products": Vectors(layers * sizes.terms), "squares": squares}

    def compute(self, sample: MemberSample) -> FeatureTotals:
        fitted, strata = sample.fitted, self.partition.strata
        totals = np.zeros((len(strata) + 1, fitted.design.shape[1] + 1, fitted.features.shape[1]))
        for own, columns in fitted.by_pattern(self.partition, sample.policy.min_subjects):
            totals[..., columns] = own.products(own.filled(), strata)
        return FeatureTotals(totals[:, :-1], totals[:, -1])
