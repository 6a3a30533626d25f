"""Totals over everyone from which a shared basis is made. None of them sees a label."""

from typing import Literal, NamedTuple

from pydantic import PositiveInt

from multibrain_core.data.sample import Sample
from multibrain_core.privacy.identifying_columns import MANY, influence
from multibrain_core.statistics.base import Reach, Stage, Statistic
from multibrain_core.study.schema import Study
from multibrain_core.values import Array


class BasisVectors(NamedTuple):
    columns: Array
    """(features, vectors)."""


class OverFeatures(Statistic[BasisVectors]):
    total = BasisVectors
    reach = Reach.EVERYONE
    stage = Stage.REDUCING

    features: PositiveInt
    """The features are this many of the first columns."""

    @classmethod
    def serves(cls, study: Study) -> bool:
        return not study.voxelwise

    def rows(self, sample: Sample) -> Array:
        x = sample.x[:, : self.features]
        return x if self.features <= MANY or sample.policy.open else x * influence(x)[:, None]


class FeatureProducts(OverFeatures):
    """Cross-products of the features, summed over all groups."""

    kind: Literal["feature-products"] = "feature-products"

    def compute(self, sample: Sample) -> BasisVectors:
        x = self.rows(sample)
        return BasisVectors(x.T @ x)

    def vectors(self, dimensions: int) -> float:
        return self.features


class Sketch(OverFeatures):
    """Mixtures of everyone's features, with random coefficients that stay secret at each site."""

    kind: Literal["sketch"] = "sketch"

    size: PositiveInt

    def compute(self, sample: Sample) -> BasisVectors:
        assert sample.secret_normals is not None
        return BasisVectors(self.rows(sample).T @ sample.secret_normals(self.size))

    def vectors(self, dimensions: int) -> float:
        return self.size


class ProductsAlong(OverFeatures):
    """Cross-products of the features with given combinations of them, summed over all groups."""

    kind: Literal["products-along"] = "products-along"

    directions: Array

    def compute(self, sample: Sample) -> BasisVectors:
        x = self.rows(sample)
        return BasisVectors(x.T @ (x @ self.directions))

    def vectors(self, dimensions: int) -> float:
        return self.directions.size / self.features
