"""The gradient of a linear or logistic model on harmonised features.

Each scanner's features are scaled differently, so their cross-products would be a second matrix.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from multibrain_core.data.sample import Sample
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.numerics.design import with_intercept
from multibrain_core.statistics.base import Reach, Statistic, Total
from multibrain_core.statistics.gradients.logistic import (
    Concentration,
    LossGradient,
    round_gradient,
)
from multibrain_core.statistics.gradients.selector import pointwise_loss
from multibrain_core.values import Array


def harmonised(sample: Sample, reference: Reference) -> Sample:
    """The same people, with harmonised features among their predictors."""
    assert sample.harmonised is not None
    features = sample.harmonised(reference)
    return replace(sample, x=np.hstack([features, sample.x[:, features.shape[1] :]]))


class _OnHarmonised(Statistic[Total]):
    reach = Reach.SOURCES
    methods = ("combat",)

    reference: Reference
    coefficients: Array
    """(predictors + 1, 1) for the target's plain column, or (predictors + 1, classes − 1)."""

    def errors(self, sample: Sample) -> tuple[Array, Array, Array]:
        """The design, each person's loss, and its derivative in their scores."""
        x = with_intercept(harmonised(sample, self.reference).x)
        return x, *pointwise_loss(x @ self.coefficients, sample)

    def classwise(self) -> bool:
        return True


class HarmonisedResiduals(_OnHarmonised[Concentration]):
    """Two sums of a model's errors on harmonised features, to show on how many people they fall."""

    kind: Literal["harmonised-residuals"] = "harmonised-residuals"
    total = Concentration

    def compute(self, sample: Sample) -> Concentration:
        sizes = np.linalg.norm(self.errors(sample)[2], axis=1)
        return Concentration(sizes.sum(), np.sum(sizes**2))


class HarmonisedGradient(_OnHarmonised[LossGradient]):
    """The loss and gradient of a linear or logistic model on harmonised features."""

    kind: Literal["harmonised-gradient"] = "harmonised-gradient"
    total = LossGradient

    effective_n: float
    """The effective size that `HarmonisedResiduals` gave a round before."""

    def compute(self, sample: Sample) -> LossGradient:
        x, losses, residuals = self.errors(sample)
        unit = 1 if sample.target.classes else np.sqrt(np.mean(residuals**2)) or 1
        return LossGradient(losses.sum(), round_gradient(x.T @ residuals, sample, unit))

    def vectors(self, dimensions: int) -> float:
        return self.coefficients.shape[1]

    def effective_size(self, people: int) -> float:
        return min(self.effective_n, people)
