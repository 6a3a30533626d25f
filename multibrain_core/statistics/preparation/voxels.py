"""Totals over everyone for one block of voxels, from which the basis of images is made.

None of them sees a label. They are long, so they travel as machine words.
"""

from abc import abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from multibrain_core.data.sample import ImageSample, Reads
from multibrain_core.images.blocks import VoxelBlock, VoxelRange
from multibrain_core.images.products import mixed
from multibrain_core.privacy.machine_words import Words
from multibrain_core.statistics.base import PREDICTORS, InWords, Reach, Stage, Statistic, Total
from multibrain_core.statistics.releases import Flags, Matrix, PerColumn, Releases, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, VoxelArray


class VoxelRows(NamedTuple):
    """Rows of totals, with an entry for each voxel of a block."""

    rows: VoxelArray
    """(any, voxels)."""


class OverImages(Statistic[Total]):
    """A total over everyone's images, before they have a basis."""

    reach = Reach.EVERYONE
    stage = Stage.STREAMING
    reads = Reads.FEATURES

    @classmethod
    def serves(cls, study: Study) -> bool:
        """The basis needs no covariate, so a total that reads one must be declared."""
        return study.voxelwise and (
            Reads.COVARIATES not in cls.reads or cls.name() in study.statistics
        )


class OverBlock(OverImages[VoxelRows], InWords[VoxelRows]):
    """A total for one block of voxels."""


class VoxelScreening(OverBlock):
    """For each voxel, the number of sites where it is constant or would single someone out."""

    kind: Literal["voxel-screening"] = "voxel-screening"
    total = VoxelRows
    word = np.int16

    voxel_range: VoxelRange

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Flags(len(self.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        return VoxelRows(sample.voxels.unsafe(self.voxel_range)[None].astype(np.float32))


class VoxelMoments(OverBlock):
    """The sum and the sum of squares of each voxel that passed, over all groups."""

    kind: Literal["voxel-moments"] = "voxel-moments"
    total = VoxelRows
    word = np.int64

    voxel_range: VoxelRange
    kept: VoxelArray
    unit: PositiveFloat

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": PerColumn(2, len(self.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        return VoxelRows(
            sample.voxels.moments(self.voxel_range, self.kept) / [[self.unit], [self.unit**2]]
        )


class Mixtures(OverBlock):
    """Weighted sums of people's images. A block is charged its share of each vector."""

    total = VoxelRows

    block: VoxelBlock

    def compute(self, sample: ImageSample) -> VoxelRows:
        coefficients = self.coefficients(sample) * sample.voxels.influence[:, None]
        return VoxelRows(mixed(coefficients.T, sample.voxels.standard(self.block)))

    @abstractmethod
    def coefficients(self, sample: ImageSample) -> Array: ...


class VoxelSketch(Mixtures):
    """Mixtures of everyone's images, with random coefficients that stay secret at each site."""

    kind: Literal["voxel-sketch"] = "voxel-sketch"

    size: PositiveInt

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Vectors(self.size, len(self.block.voxel_range))}

    def coefficients(self, sample: ImageSample) -> Array:
        return sample.secret_normals(self.size)


class VoxelProducts(Mixtures):
    """Cross-products of each voxel with people's scores on the sketch, summed over all groups."""

    kind: Literal["voxel-products"] = "voxel-products"

    whitening: Array
    """(sketch, any): the combinations of the scores that are wanted."""
    short: bool = False
    """Whether 16 bits will do."""

    def words(self, sites: int) -> Words:
        """Whitened scores and a standardised voxel are both √N long, which bounds the total too."""
        return Words(np.int16 if self.short else self.word, self.limit, self.limit)

    def releases(self, sizes: Sizes) -> Releases:
        count = max(self.whitening.shape, default=0)
        return {"rows": Vectors(count, len(self.block.voxel_range))}

    def coefficients(self, sample: ImageSample) -> Array:
        return sample.voxels.scores @ self.whitening * sample.voxels.influence[:, None]


class ScoreTotals(NamedTuple):
    """The summed cross-products of people's scores on the sketch."""

    products: Array


class ScoreProducts(OverImages[ScoreTotals]):
    """Cross-products of people's scores on the sketch of the images, summed over all groups.

    They follow from the sketch and the voxels' products, and come first only to whiten those.
    """

    kind: Literal["score-products"] = "score-products"
    total = ScoreTotals

    size: PositiveInt
    unit: PositiveFloat

    def releases(self, sizes: Sizes) -> Releases:
        return {"products": Matrix(self.size)}

    def compute(self, sample: ImageSample) -> ScoreTotals:
        scores = sample.voxels.scores[:, : self.size] * sample.voxels.influence[:, None] / self.unit
        return ScoreTotals(scores.T @ scores)


class VoxelsWithinScanners(OverBlock):
    """Each voxel's products with the covariates and with itself, around each scanner's mean.

    The study's `term-products` follows from these for the covariates, and bears their charge.
    """

    kind: Literal["voxels-within-scanners"] = "voxels-within-scanners"
    total = VoxelRows
    reads = PREDICTORS

    block: VoxelBlock

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": PerColumn(sizes.covariates + 1, len(self.block.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        values, (terms, scanners) = sample.voxels.standard(self.block), _within_scanners(sample)
        sums = mixed(np.hstack([terms, scanners]).T, values)
        products, means = np.vsplit(sums, [terms.shape[1]])
        squares = np.einsum("ij,ij->j", values, values) - np.sum(means**2, axis=0)
        return VoxelRows(np.vstack([products, squares]))


class CovariateProducts(NamedTuple):
    """The summed cross-products of the covariates within scanners."""

    products: Array


class CovariatesWithinScanners(OverImages[CovariateProducts]):
    """Cross-products of the covariates around each scanner's mean, summed over all groups."""

    kind: Literal["covariates-within-scanners"] = "covariates-within-scanners"
    total = CovariateProducts
    reads = PREDICTORS

    def releases(self, sizes: Sizes) -> Releases:
        return {"products": Matrix(sizes.covariates)}

    def compute(self, sample: ImageSample) -> CovariateProducts:
        terms, _ = _within_scanners(sample)
        return CovariateProducts(terms.T @ terms)


def _within_scanners(sample: ImageSample) -> tuple[Array, Array]:
    """The covariates around each scanner's mean, and the scanners' indicators of unit length."""
    scanners = sample.scanner[:, None] == np.unique(sample.scanner)
    scanners = scanners / np.sqrt(scanners.sum(axis=0))
    return sample.covariates - scanners @ (scanners.T @ sample.covariates), scanners
