"""Pooled ridge regression on the target or on its log, whichever it predicts better."""

from dataclasses import replace
from typing import Self

import numpy as np

from multibrain_core.data.sample import Sample, Target
from multibrain_core.models.linear import Linear
from multibrain_core.models.ridge import Ridge
from multibrain_core.numerics.moments import Moments
from multibrain_core.values import Array, Value

LARGEST_LOG = 700
"""Its exponential is still a finite number."""


class ScaledRidge(Value):
    """A linear model of the target, or of its logarithm."""

    linear: Linear
    log: bool

    @classmethod
    def of(cls, groups: list[Moments], target: Target, least_penalty: float) -> Self:
        """The fit to the column of which it leaves the smaller share unexplained."""
        d = len(groups[0].sums) - target.width
        ridges = [
            Ridge.tuned([group.select([*range(d), column]) for group in groups], d, least_penalty)
            for column in range(d, d + target.width)
        ]
        best = min(ridges, key=lambda ridge: ridge.error_within / ridge.path.moments.scatter[d, d])
        if best is ridges[0]:
            return cls(linear=Linear.from_ridge(best, target), log=False)
        logs = Target(centre=np.log(target.centre), scale=target.scale / target.centre)
        return cls(linear=Linear.from_ridge(best, logs), log=True)

    def adapt(self, sample: Sample) -> Self:
        """This model with its intercept moved by a site's labels."""
        scaled = replace(sample, y=np.log(sample.y)) if self.log else sample
        return self.replace(linear=self.linear.adapt(scaled))

    def predict(self, x: Array) -> Array:
        """The prediction and its interval, in the target's units."""
        predictions = self.linear.predict(x)
        return np.exp(predictions.clip(max=LARGEST_LOG)) if self.log else predictions
