"""The spread and skew of a linear model's residuals, and how scanners differ in them."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import digamma, polygamma

from multibrain_core.data.observations import Observations, Partition, means
from multibrain_core.data.sample import ImageSample, MemberSample
from multibrain_core.numerics.normative.norm import ShapeSums
from multibrain_core.numerics.normative.skew import FURTHEST
from multibrain_core.statistics.base import ALL_COLUMNS
from multibrain_core.statistics.linear.counts import OverDesign
from multibrain_core.statistics.linear.voxels import OverVoxels
from multibrain_core.statistics.preparation.voxels import VoxelRows
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array, Indices, Mask, Value

FURTHER_ROWS = 1 + len(ShapeSums._fields)
"""Beside one for each column of the design."""


class MeanCurves(Value):
    """What takes features to their residuals, in standard deviations."""

    centre: Array
    slopes: Array
    """(terms, features)."""
    gains: Array

    def only(self, features: Indices) -> "MeanCurves":
        return self.replace(**{name: values[..., features] for name, values in self})

    def split(self, scans: Observations, x: Array) -> tuple[Array, Array, Array]:
        """Each scanner's mean and mean square of the residuals, and those standardised by both."""
        residuals = (x - self.centre - scans.design @ self.slopes) * self.gains
        offsets = means(residuals, scans.scanner)
        residuals -= offsets[scans.scanner]
        squares = means(residuals**2, scans.scanner).clip(1e-4)
        return (
            offsets,
            squares,
            (residuals / squares[scans.scanner] ** 0.5).clip(-FURTHEST, FURTHEST),
        )

    def rows(self, scans: Observations, x: Array, fewest: int) -> Array:
        """D'U and ΣU² of the `sizes` U, and then `ShapeSums` over scanners that pass rule 1."""
        offsets, squares, e = self.split(scans, x)
        people = np.bincount(scans.scanner)
        large, ones = people >= max(fewest, 3), np.ones(x.shape[1])
        half = (people[large, None] - 1) / 2
        logs = np.log(squares[large] * people[large, None] / 2) - digamma(half)
        by_scanner = offsets[large], offsets[large] ** 2, logs, logs**2, polygamma(1, half) * ones
        sums = len(x) * ones, np.sum(e * e * e, axis=0), large.sum() * ones
        return np.vstack([*scans.products(sizes(e), ()), *sums, *(v.sum(0) for v in by_scanner)])


def sizes(standard: Array) -> Array:
    """Absolute residuals over their mean, whose slopes are those of the relative spread."""
    return np.abs(standard) * np.sqrt(np.pi / 2)


def _counted(scans: Observations, fewest: int) -> Mask:
    """Reference people's first scans, and all on a scanner where the others are only a few."""
    first = np.isin(np.arange(len(scans)), scans.first)
    others = np.bincount(scans.scanner, first & ~scans.fitted)
    return first & (scans.fitted | (others < fewest)[scans.scanner])


class ShapeTotals(NamedTuple):
    """`MeanCurves.rows`, and over all scanners that pass rule 1, their count and mean terms."""

    rows: Array
    design: Array


class ResidualShape(OverDesign[ShapeTotals]):
    """Sums of the residuals' sizes and cubes, and of the scanners' offsets and scales."""

    kind: Literal["residual-shape"] = "residual-shape"
    total = ShapeTotals
    reads = ALL_COLUMNS

    partition: Partition
    curves: MeanCurves

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Vectors(sizes.terms + FURTHER_ROWS), "design": Scalars(sizes.terms + 1)}

    def weighting(self, sample: MemberSample) -> Array:
        """The sum of the scanners' offsets weights each person by their scanner's size."""
        scans, fewest = sample.observations, sample.policy.min_subjects
        counted = _counted(scans, fewest)[scans.first]
        people = np.bincount(sample.scanner, counted)[sample.scanner]
        return (counted * (people >= max(fewest, 3)) / people.clip(1))[:, None]

    def compute(self, sample: MemberSample) -> ShapeTotals:
        fewest = sample.policy.min_subjects
        scans = sample.observations.only(_counted(sample.observations, fewest))
        rows = np.zeros((scans.design.shape[1] + FURTHER_ROWS, scans.features.shape[1]))
        for own, columns in scans.by_pattern(self.partition, fewest):
            if len(own):
                rows[:, columns] = self.curves.only(columns).rows(own, own.filled(), fewest)
        design = means(np.column_stack([np.ones(len(scans)), scans.design]), scans.scanner)
        return ShapeTotals(rows, design[np.bincount(scans.scanner) >= max(fewest, 3)].sum(axis=0))


class VoxelResidualShape(OverVoxels):
    """Each voxel's sums of residuals' sizes and cubes, and of scanners' offsets and scales."""

    kind: Literal["voxel-residual-shape"] = "voxel-residual-shape"

    curves: MeanCurves

    def releases(self, sizes: Sizes) -> Releases:
        return {"rows": Vectors(sizes.terms + FURTHER_ROWS, len(self.voxel_range))}

    def compute(self, sample: ImageSample) -> VoxelRows:
        fewest, start, pieces = sample.policy.min_subjects, 0, []
        scans = sample.observations.only(counted := _counted(sample.observations, fewest))
        for tile in sample.voxels.tiles(self.voxel_range, self.kept):
            curves = self.curves.only(np.arange(start, start := start + tile.shape[1]))
            pieces.append(curves.rows(scans, tile[counted] / self.unit, fewest))
        return VoxelRows(np.hstack(pieces))
