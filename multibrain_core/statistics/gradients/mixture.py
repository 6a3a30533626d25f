"""The totals of one step of expectation maximisation, for a mixture of two regressions.

Each person's responsibilities stay at the site. Only vectors leave, never a weighted matrix.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import logsumexp, softmax

from multibrain_core.data.mixture import FAMILIES, Mixture
from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.design import with_intercept
from multibrain_core.statistics.base import ALL_COLUMNS, Gradient, Reach, Statistic, Total
from multibrain_core.statistics.gradients.logistic import Concentration, bounded, round_gradient
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.values import Array


class _Expectation(Statistic[Total]):
    reach = Reach.SOURCES
    reads = ALL_COLUMNS

    mixture: Mixture
    sharpness: float = Field(gt=0, le=1)
    """Responsibilities are the posterior to this power. Below 1, more people share each one."""

    def responsibilities(self, sample: MemberSample) -> Array:
        return softmax(self.sharpness * self.mixture.log_joint(sample), axis=(1, 2))


class Likelihood(NamedTuple):
    """A mixture's log likelihood, with the sums for its effective sample size."""

    log_likelihood: float
    """Tempered by the sharpness: what a step cannot lower."""
    sums: Array
    squares: Array
    """Of each factor that people's rows have in `MixtureSums`, or in the change between two."""

    @property
    def effective_size(self) -> float:
        return Concentration(self.sums, self.squares).effective_size


class MixtureLikelihood(_Expectation[Likelihood]):
    """A mixture's likelihood, and sums that show on how many people each of its parts rests.

    Between steps only those people move whose component is in doubt, so they must be enough too.
    """

    kind: Literal["mixture-likelihood"] = "mixture-likelihood"
    total = Likelihood

    def releases(self, sizes: Sizes) -> Releases:
        factors = 2 * self.mixture.proportions.size + FAMILIES + 1
        return {"log_likelihood": Scalars(), "sums": Scalars(factors), "squares": Scalars(factors)}

    def compute(self, sample: MemberSample) -> Likelihood:
        shares = self.responsibilities(sample)
        components, families = shares.reshape(len(sample), -1), shares.sum(axis=2)
        errors = families * np.abs(self.mixture.residuals(sample))
        variances = components * (1 - components), families.prod(axis=1)
        factors = np.column_stack([components, errors, *variances])
        tempered = logsumexp(self.sharpness * self.mixture.log_joint(sample), axis=(1, 2))
        return Likelihood(tempered.sum() / self.sharpness, *Concentration.of(factors))


class Expected(NamedTuple):
    """The totals of one expectation step, weighted by the responsibilities."""

    people: Array
    """(families, components)."""
    sums: Array
    """(q, all components but the last, which follows from the plain sums)."""
    gradient: Array
    """(predictors + 1, families): of half the squared residuals."""
    squares: Array
    """(families,): the squared residuals."""


class MixtureSums(Gradient[Expected], _Expectation[Expected]):
    """The means of a mixture's components in a few directions, and its regressions' gradients."""

    kind: Literal["mixture-sums"] = "mixture-sums"
    total = Expected
    weights_statistic = MixtureLikelihood

    def releases(self, sizes: Sizes) -> Releases:
        components = self.mixture.proportions.size
        return {
            "people": Scalars(components),
            "sums": Vectors(components - 1),
            "gradient": Vectors(self.mixture.coefficients.shape[1]),
            "squares": Scalars(FAMILIES),
        }

    def compute(self, sample: MemberSample) -> Expected:
        shares, residuals = self.responsibilities(sample), self.mixture.residuals(sample)
        places = with_intercept(sample.x @ self.mixture.directions)
        # A component is often rare at a site, and its sums have only a few directions.
        components = bounded(shares.reshape(len(sample), -1), sample, among=3)
        sums = places.T @ components[:, :-1]
        weighted = shares.sum(axis=2) * residuals
        gradient = -with_intercept(sample.x).T @ bounded(weighted, sample)
        return Expected(
            people=components.sum(axis=0).reshape(shares.shape[1:]),
            sums=round_gradient(sums, sample)[:-1],
            gradient=round_gradient(gradient, sample, np.sqrt(self.mixture.noise)),
            squares=np.sum(weighted * residuals, axis=0),
        )
