"""Regress confounds out of the features."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from multibrain_core.data.sample import Sample
from multibrain_core.values import Array, Value

AnySample = TypeVar("AnySample", bound=Sample)


class Adjustment(Value):
    """One fold's fit of the features on the confounds. Methods see only what it leaves."""

    confounds: tuple[int, ...]
    covariates: tuple[int, ...]
    """Both are columns of the predictors. A column can be in both."""
    slopes: Array
    """(confounds, features)."""

    def predictors(self, x: Array) -> Array:
        features = x[:, : self.slopes.shape[1]] - x[:, list(self.confounds)] @ self.slopes
        return np.hstack([features, x[:, list(self.covariates)]])

    def apply(self, sample: AnySample) -> AnySample:
        places = enumerate(self.covariates, start=self.slopes.shape[1])
        discrete = tuple(place for place, column in places if column in sample.discrete)
        return replace(sample, x=self.predictors(sample.x), discrete=discrete)
