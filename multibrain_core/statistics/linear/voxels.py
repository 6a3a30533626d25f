"""The linear model's totals for one block of voxels. They travel as words of 64 bits."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from multibrain_core.data.observations import means
from multibrain_core.data.sample import ImageSample
from multibrain_core.images.blocks import VoxelRange, rows_of
from multibrain_core.statistics.base import ALL_COLUMNS, Reach
from multibrain_core.statistics.linear.sites import Contrast, ScannerMeans, own_estimates
from multibrain_core.statistics.preparation.voxels import OverBlock, VoxelRows
from multibrain_core.statistics.releases import Releases, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import VoxelArray


class OverVoxels(OverBlock):
    """A total for a linear model of the voxels of a block that passed the screening."""

    total = VoxelRows
    reads = ALL_COLUMNS
    target_optional = True
    word = np.int64

    voxel_range: VoxelRange
    kept: VoxelArray
    unit: PositiveFloat
    """The images' rough size, in which the results are given."""


class VoxelTermProducts(OverVoxels):
    """Each voxel's sum, and its products with the terms and itself around each scanner's mean."""

    kind: Literal["voxel-term-products"] = "voxel-term-products"

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Vectors(sizes.terms + 2, len(self.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        scans, pieces = sample.observations, []
        scanners = [scans.fitted & (scans.scanner == each) for each in np.unique(scans.scanner)]
        designs = [
            (rows_of(own), (scans.design[own] - scans.design[own].mean(axis=0)).astype(np.float32))
            for own in scanners
            if own.any()
        ]
        for tile in sample.voxels.tiles(self.voxel_range, self.kept):
            pieces.append(totals := np.zeros((scans.design.shape[1] + 2, tile.shape[1]), "f4"))
            totals[-1] = np.ones(len(tile), np.float32) @ tile
            for own, design in designs:
                values = tile[own]
                around = values - np.ones(len(values), np.float32) @ values / len(values)
                totals[:-2] += design.T @ around
                totals[-2] += np.einsum("ij,ij->j", around, around)
        rows = np.hstack(pieces) / np.float32(self.unit)
        rows[-2] /= self.unit
        return VoxelRows(rows)


class VoxelScannerMeans(OverVoxels):
    """Each scanner's mean image."""

    kind: Literal["voxel-scanner-means"] = "voxel-scanner-means"
    reach = Reach.SITE

    scanners: PositiveInt

    @classmethod
    def serves(cls, study: Study) -> bool:
        return ScannerMeans.serves(study) and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Vectors(self.scanners, len(self.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        fitted = sample.observations.fitted
        scanner, tiles = sample.scanner[fitted], sample.voxels.tiles(self.voxel_range, self.kept)
        shown = np.bincount(scanner, minlength=self.scanners) >= sample.policy.min_subjects
        rows = np.hstack([means(tile[fitted], scanner, self.scanners) for tile in tiles])
        return VoxelRows(rows * shown[:, None] / self.unit)


class VoxelSiteEstimates(OverVoxels):
    """The site's own map of each tested effect, and of its standard error."""

    kind: Literal["voxel-site-estimates"] = "voxel-site-estimates"
    reach = Reach.SITE

    contrasts: tuple[Contrast, ...]

    @classmethod
    def serves(cls, study: Study) -> bool:
        return "meta" in study.model and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Vectors(2 * len(self.contrasts), len(self.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        scans, fewest = sample.observations, sample.policy.min_subjects
        x = np.hstack(list(sample.voxels.tiles(self.voxel_range, self.kept)))[scans.fitted]
        shown = np.zeros((2, len(self.contrasts), x.shape[1]))
        if len(x) >= fewest:
            shown = own_estimates(scans.only(scans.fitted), x, self.contrasts, fewest)[:2]
        return VoxelRows(np.vstack([*shown]) / self.unit)
