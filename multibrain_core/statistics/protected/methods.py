"""The noisy sums of the methods that need more of a protected target than its plain products."""

from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from multibrain_core.data.sample import MemberSample, Target
from multibrain_core.numerics.design import contrasts, with_intercept
from multibrain_core.privacy.policy import PEOPLE_PER_DEGREE_OF_FREEDOM
from multibrain_core.statistics.base import Reach
from multibrain_core.statistics.protected.target import TargetProducts, clipped_rows, code
from multibrain_core.statistics.releases import Releases, Sizes, Vectors
from multibrain_core.statistics.sums.site_model import ridge_penalty
from multibrain_core.values import Array


class SummedSiteModels(TargetProducts):
    """The noisy sum of a group's sites' own ridge regressions. No site's own leaves."""

    kind: Literal["summed-site-models"] = "summed-site-models"  # type: ignore[assignment]

    def known(self, sample: MemberSample) -> Array:
        """A ridge fit is a sum of one row a person times their label. The rows fill the radius."""
        rows, _ = clipped_rows(sample, self.transform, self.radius)
        left, singular, right = np.linalg.svd(rows, full_matrices=False)
        penalty = ridge_penalty(singular**2, len(rows) / PEOPLE_PER_DEGREE_OF_FREEDOM)
        rows = left * (singular / (singular**2 + penalty)) @ right
        rows *= self.radius / np.median(np.linalg.norm(rows, axis=1))
        return np.column_stack([self.centre(sample), rows])


class ReweightedProducts(TargetProducts):
    """How a model's gradient changes when people are weighted for each target site, with noise."""

    kind: Literal["reweighted-products"] = "reweighted-products"  # type: ignore[assignment]
    reach = Reach.SOURCES

    selectors: Array
    """(predictors + 1, target sites): the log weights, which level off at ±`level`."""
    level: float = Field(gt=0, le=10)
    coefficients: Array
    """(predictors + 1, codes): the model's logits, or its standardised prediction."""
    classes: int

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Vectors(self.selectors.shape[-1] * self.coefficients.shape[-1])}

    def known(self, sample: MemberSample) -> Array:
        x, (rows, _) = with_intercept(sample.x), clipped_rows(sample, self.transform, self.radius)
        weights = np.exp(self.level * np.tanh(x @ self.selectors / self.level))
        changes = (weights / weights.mean(axis=0) - 1)[:, :, None] * rows[:, None]
        changes, expected = changes.reshape(len(x), -1), x @ self.coefficients
        if self.classes:
            basis = contrasts(self.classes)
            expected = softmax(expected @ basis, axis=1) @ basis.T
        return np.hstack([expected, changes - changes.mean(axis=0)])

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        expected, changes = np.split(known, [self.coefficients.shape[-1]])
        return np.outer(changes, code(y, target) - expected)
