"""Totals over everyone from which a shared basis is made. None of them sees a label."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from multibrain_core.data.sample import MemberSample, Reads
from multibrain_core.privacy.identifying_columns import MANY, influence
from multibrain_core.privacy.relations import coarsened
from multibrain_core.statistics.base import InWords, Reach, Stage
from multibrain_core.statistics.releases import Releases, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import Array


class BasisVectors(NamedTuple):
    """Sums of people's features under some weights."""

    columns: Array
    """(features, vectors)."""


class OverFeatures(InWords[BasisVectors]):
    """A total of the standardised features, from which their basis is made."""

    total = BasisVectors
    reach = Reach.EVERYONE
    stage = Stage.REDUCING
    reads = Reads.FEATURES
    word = np.int64

    features: PositiveInt
    """The features are this many of the first columns."""
    step: NonNegativeFloat = 0
    """To which they are rounded, so that no formula among them cancels all but one person."""

    @classmethod
    def serves(cls, study: Study) -> bool:
        return not study.voxelwise

    def rows(self, sample: MemberSample) -> Array:
        x = sample.x[:, : self.features]
        rows = coarsened(x, self.step) if self.step else x
        return rows if self.features <= MANY or sample.policy.open else rows * influence(x)[:, None]


class FeatureProducts(OverFeatures):
    """Cross-products of the features, summed over all groups."""

    kind: Literal["feature-products"] = "feature-products"

    def releases(self, sizes: Sizes) -> Releases:
        return {"columns": Vectors(self.features)}

    def compute(self, sample: MemberSample) -> BasisVectors:
        x = self.rows(sample)
        return BasisVectors(x.T @ x)


class Sketch(OverFeatures):
    """Mixtures of everyone's features, with random coefficients that stay secret at each site."""

    kind: Literal["sketch"] = "sketch"

    size: PositiveInt

    def releases(self, sizes: Sizes) -> Releases:
        return {"columns": Vectors(self.size)}

    def compute(self, sample: MemberSample) -> BasisVectors:
        return BasisVectors(self.rows(sample).T @ sample.secret_normals(self.size))


class ProductsAlong(OverFeatures):
    """Cross-products of the features with given combinations of them, summed over all groups."""

    kind: Literal["products-along"] = "products-along"

    directions: Array

    def releases(self, sizes: Sizes) -> Releases:
        return {"columns": Vectors(self.directions.size / self.features)}

    def compute(self, sample: MemberSample) -> BasisVectors:
        x = self.rows(sample)
        return BasisVectors(x.T @ (x @ self.directions))
