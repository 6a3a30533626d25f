"""The errors of a linear model of age among the reference people."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import with_intercept
from multibrain_core.statistics.base import ALL_COLUMNS, Gradient, Reach, Statistic, Total
from multibrain_core.statistics.gradients.logistic import LossGradient, bounded, round_gradient
from multibrain_core.statistics.linear.counts import OverDesign
from multibrain_core.statistics.releases import Counts, Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class _OfAge(Statistic[Total]):
    reach = Reach.SOURCES
    reads = ALL_COLUMNS
    target_optional = True

    coefficients: Array
    """For the components, and then the intercept."""
    age: NonNegativeInt
    """Its place among the predictors."""

    def errors(self, sample: MemberSample) -> tuple[Array, Array]:
        x = with_intercept(sample.x[:, : len(self.coefficients) - 1])
        return x, x @ self.coefficients - sample.x[:, self.age]


class Concentrations(NamedTuple):
    """Sums of absolute and of squared errors, over the reference people and over the others."""

    weights: Array
    squares: Array

    @property
    def effective_size(self) -> float:
        """The smaller, since the others' gradient follows from everyone's moments."""
        return float(np.min(self.weights**2 / self.squares.clip(1e-12)))


class AgeResiduals(_OfAge[Concentrations]):
    """Four sums of a model's errors in age, which show on how many people they fall."""

    kind: Literal["age-residuals"] = "age-residuals"
    total = Concentrations

    def releases(self, sizes: Sizes) -> Releases:
        return {"weights": Scalars(2), "squares": Scalars(2)}

    def compute(self, sample: MemberSample) -> Concentrations:
        errors, inside = self.errors(sample)[1], sample.observations.fitted
        sets = np.array([inside, ~inside])
        return Concentrations(sets @ np.abs(errors), sets @ errors**2)


class AgeGradient(Gradient[LossGradient], _OfAge[LossGradient]):
    """The reference people's squared error in age, and its gradient: one vector."""

    kind: Literal["age-gradient"] = "age-gradient"
    total = LossGradient
    weights_statistic = AgeResiduals

    def releases(self, sizes: Sizes) -> Releases:
        return {"loss": Scalars(), "gradient": Vectors()}

    def compute(self, sample: MemberSample) -> LossGradient:
        x, errors = self.errors(sample)
        weights = bounded(errors * sample.observations.fitted, sample)
        loss = np.sum(weights * (errors - weights / 2))
        return LossGradient(loss, round_gradient(weights @ x, sample))


class ErrorSums(NamedTuple):
    """Of rows (some of the design's columns, age, the error in age)."""

    people: float
    sums: Array
    within: Array
    """Their cross-products around each scanner's mean."""
    absolute: Array
    """The absolute sums of the errors: as they are, and around each scanner's mean."""


class AgeErrors(OverDesign[ErrorSums]):
    """Sums of the reference people's errors in age, and the errors' products with age."""

    kind: Literal["age-errors"] = "age-errors"
    total = ErrorSums
    reads = ALL_COLUMNS

    places: tuple[NonNegativeInt, ...]
    age: NonNegativeInt

    def releases(self, sizes: Sizes) -> Releases:
        width = len(self.places) + 2
        few = Scalars(width), Vectors(width**2 / sizes.columns), Scalars(2)
        return dict(zip(ErrorSums._fields, (Counts(), *few), strict=True))

    def weighting(self, sample: MemberSample) -> Array:
        """The test that follows has a slope in age on each scanner."""
        return (sample.scanner[:, None] == np.unique(sample.scanner)) * sample.x[:, [self.age]]

    def compute(self, sample: MemberSample) -> ErrorSums:
        scans, ages = sample.fitted, sample.x[sample.observations.fitted, self.age]
        rows = np.column_stack([scans.design[:, list(self.places)], ages, scans.features[:, 0]])
        (around,) = scans.layers(rows, ())
        absolute = np.abs([rows[:, -1], around[:, -1]]).sum(axis=1)
        return ErrorSums(len(rows), rows.sum(axis=0), around.T @ around, absolute)
