"""The gradients of one support vector regression for each region of the brain.

The loss is the squared excess of an error over a margin. It differs from least squares, which the
moments give, by the people inside the margin. So they must be enough, as must those outside it.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import with_intercept
from multibrain_core.statistics.base import ALL_COLUMNS, Gradient, Reach, Statistic, Total
from multibrain_core.statistics.gradients.logistic import Concentration, LossGradient, bounded
from multibrain_core.statistics.releases import Counts, Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class _Regional(Statistic[Total]):
    reach = Reach.SOURCES
    reads = ALL_COLUMNS

    columns: Array
    """(predictors + 1, all regions' columns): each as a combination of the predictors and 1."""
    widths: tuple[PositiveInt, ...]
    """How many of them each region has."""
    coefficients: Array
    """One for each of them, for the target's plain column."""
    margin: float = Field(gt=0)

    def excess(self, sample: MemberSample) -> tuple[Array, Array]:
        """The regions' columns, and (people, regions) errors beyond the margin."""
        design = with_intercept(sample.x) @ self.columns
        starts = np.cumsum((0, *self.widths[:-1]))
        errors = (
            np.add.reduceat(design * self.coefficients, starts, axis=1) - sample.outcomes[:, :1]
        )
        return design, errors - errors.clip(-self.margin, self.margin)


class Margins(NamedTuple):
    """For each region, the people inside the margin, and sums of the errors outside it."""

    inside: Array
    sums: Array
    squares: Array

    @property
    def effective_size(self) -> float:
        return min(self.inside.min(), Concentration(self.sums, self.squares).effective_size)


class RegionResiduals(_Regional[Margins]):
    """Three sums of each region's errors, which show on how many people they fall."""

    kind: Literal["region-residuals"] = "region-residuals"
    total = Margins

    def releases(self, sizes: Sizes) -> Releases:
        regions = len(self.widths)
        return {"inside": Counts(regions), "sums": Scalars(regions), "squares": Scalars(regions)}

    def compute(self, sample: MemberSample) -> Margins:
        sizes = np.abs(self.excess(sample)[1])
        return Margins(np.sum(sizes == 0, axis=0), *Concentration.of(sizes))


class RegionGradient(Gradient[LossGradient], _Regional[LossGradient]):
    """The loss of the regions' support vector regressions, and its gradient."""

    kind: Literal["region-gradient"] = "region-gradient"
    total = LossGradient
    weights_statistic = RegionResiduals

    def releases(self, sizes: Sizes) -> Releases:
        return {
            "loss": Scalars(),
            "gradient": Vectors(max(self.coefficients.size / (sizes.predictors + 1), 1)),
        }

    def compute(self, sample: MemberSample) -> LossGradient:
        design, excess = self.excess(sample)
        gradient = np.sum(design * np.repeat(bounded(excess, sample), self.widths, axis=1), axis=0)
        if not sample.policy.open:
            # Exact differences between nearby steps would be about those who cross the margin.
            gradient = np.round(gradient / self.margin) * self.margin
        return LossGradient(np.sum(excess**2) / 2, gradient)
