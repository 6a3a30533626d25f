"""The noisy sums from which a clinical target is scaled, counted and fitted."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from multibrain_core.data.sample import MemberSample, Reads, Target
from multibrain_core.numerics.design import contrasts
from multibrain_core.statistics.base import ALL_COLUMNS, PREDICTORS, Reach, Stage, Statistic
from multibrain_core.statistics.protected.base import Protected
from multibrain_core.statistics.releases import PerColumn, Releases, Scalars, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

CENTRINGS = 3
"""Clipping moves a scanner's mean row, and centring lengthens some rows. This many turns settle."""


def code(y: Array, target: Target) -> Array:
    """A person's class as a corner of a simplex around zero, or their standardised value."""
    columns = target.columns(y)[0]
    return contrasts(len(columns)) @ columns if target.classes else columns


class TargetHistogram(Protected):
    """Noisy counts of everyone's target in some bins, which show its rough size."""

    kind: Literal["target-histogram"] = "target-histogram"
    reach = Reach.EVERYONE
    stage = Stage.SCALING
    reads = Reads.TARGET

    edges: Array

    @classmethod
    def serves(cls, study: Study) -> bool:
        return not study.classes and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(self.edges.size + 1)}

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        return 1.0 * (np.arange(self.edges.size + 1) == np.sum(y >= self.edges))


class TargetTotal(Protected):
    """Noisy counts of each class, or a noisy sum of the target, on each of the site's scanners."""

    kind: Literal["target-total"] = "target-total"
    reach = Reach.SITE
    reads = Reads.TARGET

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(sizes.outcomes)}

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        return code(y, target)


def clipped_rows(sample: MemberSample, transform: Array, radius: float) -> tuple[Array, Array]:
    """The transformed predictors around each scanner's mean and within a radius, and the gains.

    A person's gain is how much of a small shift in their row is left after the clipping.
    """
    rows, gains = sample.x @ transform, np.ones(len(sample))
    for _ in range(CENTRINGS):
        for own in (sample.scanner == scanner for scanner in np.unique(sample.scanner)):
            rows[own] -= rows[own].mean(axis=0)
        factors = radius / np.maximum(np.linalg.norm(rows, axis=1), radius)
        rows, gains = rows * factors[:, None], gains * factors
    return rows, gains * np.where(gains < 0.99, 1 - 1 / rows.shape[1], 1)


class _AroundScanners(Protected):
    centres: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """A numeric target's noisy mean on each scanner of each site, or on all of a site's."""
    cut: float = 1
    """How far from there a value counts. A class's code is within 1 of zero."""

    def centre(self, sample: MemberSample) -> Array:
        return np.take(self.centres.get(sample.site, [0.0]), sample.scanner, mode="clip")


class TargetVariation(_AroundScanners):
    """A noisy sum of how far everyone's target lies from their scanner's mean."""

    kind: Literal["target-variation"] = "target-variation"
    reach = Reach.EVERYONE
    reads = Reads.TARGET

    @classmethod
    def serves(cls, study: Study) -> bool:
        return not study.classes and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars()}

    def known(self, sample: MemberSample) -> Array:
        return self.centre(sample)

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        """The deviation times itself as it is cut, less the middle of the range that counts."""
        deviation = code(y, target) - known
        return deviation * deviation.clip(-self.cut, self.cut) - self.bound


class TargetProducts(_AroundScanners):
    """Noisy products of the target with the clipped predictors, within scanners."""

    kind: Literal["target-products"] = "target-products"
    reach = Reach.GROUP
    reads = ALL_COLUMNS

    transform: Array
    radius: float

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": PerColumn(sizes.outcomes)}

    def known(self, sample: MemberSample) -> Array:
        rows, _ = clipped_rows(sample, self.transform, self.radius)
        return np.column_stack([self.centre(sample), rows])

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        return np.outer(known[1:], (code(y, target) - known[0]).clip(-self.cut, self.cut))


class Gains(NamedTuple):
    """Summed over people."""

    gains: float


class ClippingGain(Statistic[Gains]):
    """One number for how much clipping shortens the predictors. No label enters it."""

    kind: Literal["clipping-gain"] = "clipping-gain"
    total = Gains
    reach = Reach.GROUP
    reads = PREDICTORS

    transform: Array
    radius: float

    @classmethod
    def serves(cls, study: Study) -> bool:
        return study.protected and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"gains": Scalars()}

    def compute(self, sample: MemberSample) -> Gains:
        return Gains(clipped_rows(sample, self.transform, self.radius)[1].sum())
