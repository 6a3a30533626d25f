"""What a log-linear density ratio needs: a target's mean, and weighted means of the sources."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import with_intercept
from multibrain_core.privacy.identifying_columns import steadied
from multibrain_core.statistics.base import PREDICTORS, Reach, Statistic
from multibrain_core.statistics.gradients.logistic import LossGradient, round_gradient
from multibrain_core.statistics.releases import Counts, PerColumn, Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class Centre(NamedTuple):
    """A target site's number of people, and their sum of each feature."""

    people: float
    sums: Array


class TargetSums(Statistic[Centre]):
    """The site's mean of each feature, when the sources are weighted toward it."""

    kind: Literal["target-sums"] = "target-sums"
    total = Centre
    reach = Reach.SITE
    takes_target_site = True
    reads = PREDICTORS

    features: PositiveInt

    def releases(self, sizes: Sizes) -> Releases:
        return {"people": Counts(), "sums": PerColumn()}

    def compute(self, sample: MemberSample) -> Centre:
        x = steadied(sample.x[:, : self.features], sample.policy)
        return Centre(len(x), x.sum(axis=0))


class RatioGradient(Statistic[LossGradient]):
    """The sum of importance weights, and of the features weighted by them.

    Weights are exp(score) up to the bound. Their sum goes on in a straight line beyond it, so it
    stays convex and the weighted features stay its gradient.
    """

    kind: Literal["ratio-gradient"] = "ratio-gradient"
    total = LossGradient
    reach = Reach.SOURCES
    reads = PREDICTORS

    ratio: Array
    """(features + 1,): the score's weights for the first predictors, then its intercept."""
    bound: float = Field(gt=0, le=10)

    def releases(self, sizes: Sizes) -> Releases:
        return {"loss": Scalars(), "gradient": Vectors()}

    def compute(self, sample: MemberSample) -> LossGradient:
        x = with_intercept(sample.x[:, : len(self.ratio) - 1])
        scores = x @ self.ratio
        bounded = scores.clip(-self.bound, self.bound)
        weights = np.exp(bounded)
        return LossGradient(weights @ (1 + scores - bounded), round_gradient(weights @ x, sample))

    def effective_size(self, people: int) -> float:
        """Kantorovich's inequality."""
        return people / np.cosh(self.bound) ** 2
