"""Find a feature that isolates one person, where no site has the people to see it alone.

If a total is a combination of other features in all rows but one, that person's leverage h is 1,
and the features' cross-products hold their row. Leverage needs those very cross-products, so it is
found without them. With secret normal coefficients Ω, a row a person, the coordinator gets X'Ω and
rotates the mixtures so that those after the j-th hold nothing of the first j columns. A person's
coefficients in them have the variance 1 − h among those columns, which their own site can read.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from multibrain_core.data.sample import RawSample, Reads
from multibrain_core.privacy.relations import mixture_count
from multibrain_core.statistics.base import Reach, Stage, Statistic
from multibrain_core.statistics.releases import Draws, Flags, Releases, Sizes
from multibrain_core.values import Array

STEEP = 5
"""By how many times one more feature may divide a person's 1 − h.

At 10 the cross-products give their row with a cosine of 0.95, and this finds over nine in ten such
features. It was chosen on ABIDE and FCON1000, where up to 1% of small site groups lose a feature.
"""

MOST_SPARED = 1 / 3

ROUNDING = 1e-12


class ByFeature(NamedTuple):
    """A number or a row of them for each feature."""

    values: Array


class _OfLeverage(Statistic[ByFeature]):
    total = ByFeature
    reach = Reach.GROUP
    stage = Stage.SCALING
    reads = Reads.FEATURES

    spared: float = Field(default=0, ge=0, le=MOST_SPARED)
    """The share of a site's people who may be left out."""

    def coefficients(self, sample: RawSample, count: int) -> Array:
        """Ω. People with a gap get zeros if they can be spared, so that they break no relation."""
        spared = ~sample.complete & (np.cumsum(~sample.complete) <= self.spared * len(sample))
        return sample.secret_normals(count) * ~spared[:, None]


class FeatureMixtures(_OfLeverage):
    """Mixtures of people's features, with random coefficients that stay secret at each site.

    They are normal draws whose covariance is the cross-products, and so tell less than those. The
    first row is that of a constant.
    """

    kind: Literal["feature-mixtures"] = "feature-mixtures"

    unit: Array
    """A rough size of each feature, which keeps the totals within the masks' range."""

    def releases(self, sizes: Sizes) -> Releases:
        return {"values": Draws(self.unit.size)}

    def compute(self, sample: RawSample) -> ByFeature:
        x = np.column_stack([np.ones(len(sample)), sample.x[:, : self.unit.size] / self.unit])
        return ByFeature(x.T @ self.coefficients(sample, mixture_count(self.unit.size)))


class IsolatingFeatures(_OfLeverage):
    """For each feature, whether it sets one person apart once the earlier ones are given."""

    kind: Literal["isolating-features"] = "isolating-features"

    features: PositiveInt
    rotation: Array
    """Q of the mixtures' complete QR decomposition: the constant, the features, and the spare."""

    def releases(self, sizes: Sizes) -> Releases:
        return {"values": Flags(self.features)}

    def compute(self, sample: RawSample) -> ByFeature:
        squares = (self.coefficients(sample, len(self.rotation)) @ self.rotation[:, 1:]) ** 2
        left = np.cumsum(squares[:, ::-1], axis=1)[:, ::-1] + ROUNDING
        steps = left[:, : self.features] / left[:, 1 : self.features + 1]
        return ByFeature(np.any(steps > STEEP, axis=0).astype(float))
