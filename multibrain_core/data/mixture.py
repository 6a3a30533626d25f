"""The mixture of two regressions by which `mixture-regression` weights people."""

import numpy as np

from multibrain_core.data.sample import Sample
from multibrain_core.numerics.design import with_intercept
from multibrain_core.values import Array, Value

FAMILIES = 2


class Mixture(Value):
    """Two families, each of two Gaussian components over a few directions and one regression."""

    directions: Array
    """(predictors, q)."""
    proportions: Array
    """(families, components)."""
    means: Array
    """(families, components, q)."""
    variances: Array
    """(q,): all components have this diagonal covariance."""
    coefficients: Array
    """(predictors + 1, families), for the target's plain column."""
    noise: Array
    """(families,): the variance about each regression."""

    def log_densities(self, x: Array) -> Array:
        """(people, families, components), of the predictors alone."""
        deviations = (x @ self.directions)[:, None, None] - self.means
        return -np.sum(deviations**2 / self.variances + np.log(self.variances), axis=-1) / 2

    def residuals(self, sample: Sample) -> Array:
        return sample.outcomes[:, :1] - with_intercept(sample.x) @ self.coefficients

    def log_joint(self, sample: Sample) -> Array:
        """(people, families, components): log p(x, y, component), up to a constant."""
        fit = -(self.residuals(sample) ** 2 / self.noise + np.log(self.noise)) / 2
        return np.log(self.proportions) + self.log_densities(sample.x) + fit[..., None]
