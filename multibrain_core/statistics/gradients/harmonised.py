"""The gradient of a linear or logistic model on harmonised features.

Each scanner's features are scaled differently, so their cross-products would be a second matrix.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.numerics.design import with_intercept
from multibrain_core.statistics.base import ALL_COLUMNS, Gradient, Reach, Statistic, Total
from multibrain_core.statistics.gradients.logistic import (
    Concentration,
    LossGradient,
    bounded,
    round_gradient,
)
from multibrain_core.statistics.gradients.selector import pointwise_loss
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


def harmonised(sample: MemberSample, reference: Reference) -> MemberSample:
    """The same people, with harmonised features among their predictors."""
    features = sample.harmonised(reference)
    return replace(sample, x=np.hstack([features, sample.x[:, features.shape[1] :]]))


class _OnHarmonised(Statistic[Total]):
    reach = Reach.SOURCES
    reads = ALL_COLUMNS
    by_class = True

    reference: Reference
    coefficients: Array
    """(predictors + 1, 1) for the target's plain column, or (predictors + 1, classes − 1)."""

    def errors(self, sample: MemberSample) -> tuple[Array, Array, Array]:
        """The design, each person's loss, and its derivative in their scores."""
        x = with_intercept(harmonised(sample, self.reference).x)
        return x, *pointwise_loss(x @ self.coefficients, sample)


class HarmonisedResiduals(_OnHarmonised[Concentration]):
    """Two sums of a model's errors on harmonised features, to show on how many people they fall."""

    kind: Literal["harmonised-residuals"] = "harmonised-residuals"
    total = Concentration

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(), "squares": Scalars()}

    def compute(self, sample: MemberSample) -> Concentration:
        return Concentration.of(np.linalg.norm(self.errors(sample)[2], axis=1))


class HarmonisedGradient(Gradient[LossGradient], _OnHarmonised[LossGradient]):
    """The loss and gradient of a linear or logistic model on harmonised features."""

    kind: Literal["harmonised-gradient"] = "harmonised-gradient"
    total = LossGradient
    weights_statistic = HarmonisedResiduals

    def releases(self, sizes: Sizes) -> Releases:
        return {"loss": Scalars(), "gradient": Vectors(self.coefficients.shape[1])}

    def compute(self, sample: MemberSample) -> LossGradient:
        x, losses, residuals = self.errors(sample)
        unit = 1 if sample.target.classes else np.sqrt(np.mean(residuals**2)) or 1
        gradient = x.T @ bounded(residuals, sample)
        return LossGradient(losses.sum(), round_gradient(gradient, sample, unit))
