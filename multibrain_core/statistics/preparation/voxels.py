"""Totals over everyone for one block of voxels, from which the basis of images is made.

None of them sees a label. They are long, so they travel as words of 32 or 64 bits.
"""

from abc import abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from multibrain_core.data.sample import Sample
from multibrain_core.images.blocks import VoxelBlock, VoxelRange, Voxels
from multibrain_core.statistics.base import Reach, Stage, Statistic, Total
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, VoxelArray


class VoxelRows(NamedTuple):
    rows: VoxelArray
    """(any, voxels)."""


class OverImages(Statistic[Total]):
    reach = Reach.EVERYONE
    stage = Stage.REDUCING

    @classmethod
    def serves(cls, study: Study) -> bool:
        return study.voxelwise and super().serves(study)

    def compute(self, sample: Sample) -> Total:
        if sample.voxels is None:
            raise ValueError("the images are open only to everyone, before their basis is made")
        return self.over(sample.voxels, sample)

    @abstractmethod
    def over(self, voxels: Voxels, sample: Sample) -> Total: ...


class OverBlock(OverImages[VoxelRows]):
    word: ClassVar[type[np.signedinteger]] = np.int32

    limit: PositiveFloat
    """On the size of any site's numbers. It sets the step between two words."""


class VoxelScreening(OverBlock):
    """For each voxel, the number of sites where it is constant or would single someone out."""

    kind: Literal["voxel-screening"] = "voxel-screening"
    total = VoxelRows

    voxel_range: VoxelRange

    def over(self, voxels: Voxels, sample: Sample) -> VoxelRows:
        return VoxelRows(voxels.unsafe(self.voxel_range)[None].astype(np.float32))


class VoxelMoments(OverBlock):
    """The sum and the sum of squares of each voxel that passed, over all groups."""

    kind: Literal["voxel-moments"] = "voxel-moments"
    total = VoxelRows
    word = np.int64

    voxel_range: VoxelRange
    kept: VoxelArray
    unit: PositiveFloat

    def over(self, voxels: Voxels, sample: Sample) -> VoxelRows:
        return VoxelRows(
            voxels.moments(self.voxel_range, self.kept) / [[self.unit], [self.unit**2]]
        )


class Mixtures(OverBlock):
    """Weighted sums of people's images. A block is charged its share of each vector."""

    total = VoxelRows

    block: VoxelBlock

    def over(self, voxels: Voxels, sample: Sample) -> VoxelRows:
        coefficients = self.coefficients(voxels, sample) * voxels.influence[:, None]
        return VoxelRows(coefficients.T.astype(np.float32) @ voxels.standard(self.block))

    @abstractmethod
    def coefficients(self, voxels: Voxels, sample: Sample) -> Array: ...


class VoxelSketch(Mixtures):
    """Mixtures of everyone's images, with random coefficients that stay secret at each site."""

    kind: Literal["voxel-sketch"] = "voxel-sketch"

    size: PositiveInt

    def coefficients(self, voxels: Voxels, sample: Sample) -> Array:
        assert sample.secret_normals is not None
        return sample.secret_normals(self.size)

    def vectors(self, dimensions: int) -> float:
        return self.size


class VoxelProducts(Mixtures):
    """Cross-products of each voxel with people's scores on the sketch, summed over all groups."""

    kind: Literal["voxel-products"] = "voxel-products"

    whitening: Array
    """(sketch, any): the combinations of the scores that are wanted."""

    def coefficients(self, voxels: Voxels, sample: Sample) -> Array:
        return voxels.scores @ self.whitening * voxels.influence[:, None]

    def vectors(self, dimensions: int) -> float:
        return max(self.whitening.shape, default=0)


class ScoreTotals(NamedTuple):
    products: Array


class ScoreProducts(OverImages[ScoreTotals]):
    """Cross-products of people's scores on the sketch of the images, summed over all groups.

    They follow from the sketch and the voxels' products, and come first only to whiten those.
    """

    kind: Literal["score-products"] = "score-products"
    total = ScoreTotals

    size: PositiveInt
    unit: PositiveFloat

    def over(self, voxels: Voxels, sample: Sample) -> ScoreTotals:
        scores = voxels.scores[:, : self.size] * voxels.influence[:, None] / self.unit
        return ScoreTotals(scores.T @ scores)


class VoxelsWithinScanners(OverBlock):
    """Each voxel's products with the covariates and with itself, around each scanner's mean.

    The study's `within-scanners` follows from these for the covariates, and bears their charge.
    """

    kind: Literal["voxels-within-scanners"] = "voxels-within-scanners"
    total = VoxelRows
    methods = ("combat",)

    block: VoxelBlock

    def over(self, voxels: Voxels, sample: Sample) -> VoxelRows:
        values, (terms, scanners) = voxels.standard(self.block), _within_scanners(sample)
        sums = np.hstack([terms, scanners]).T.astype(np.float32) @ values
        products, means = np.vsplit(sums, [terms.shape[1]])
        squares = np.einsum("ij,ij->j", values, values) - np.sum(means**2, axis=0)
        return VoxelRows(np.vstack([products, squares]))


class Design(NamedTuple):
    products: Array


class CovariatesWithinScanners(OverImages[Design]):
    """Cross-products of the covariates around each scanner's mean, summed over all groups."""

    kind: Literal["covariates-within-scanners"] = "covariates-within-scanners"
    total = Design
    methods = ("combat",)

    def over(self, voxels: Voxels, sample: Sample) -> Design:
        terms, _ = _within_scanners(sample)
        return Design(terms.T @ terms)


def _within_scanners(sample: Sample) -> tuple[Array, Array]:
    """The covariates around each scanner's mean, and the scanners' indicators of unit length."""
    assert sample.scanner is not None
    scanners = sample.scanner[:, None] == np.unique(sample.scanner)
    scanners = scanners / np.sqrt(scanners.sum(axis=0))
    return sample.x - scanners @ (scanners.T @ sample.x), scanners
