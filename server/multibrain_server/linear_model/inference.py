"""From a fit and a hypothesis to estimates, p-values and effect sizes, for all features at once."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from multibrain_core.numerics.linear.least_squares import LinearFit
from multibrain_core.values import Array
from multibrain_server.linear_model.hypotheses import Hypothesis
from multibrain_server.results import CONFIDENCE

FALSE_DISCOVERY_RATE = 0.05

NORMAL = np.array([1e12])
"""Degrees of freedom at which t is normal."""


class Inference(NamedTuple):
    """One hypothesis at each standardised feature, with NaN where it cannot be tested."""

    estimate: Array
    error: Array
    """Both are NaN in a joint test."""
    statistic: Array
    """t, or in a joint test F."""
    freedom: Array
    joint: int = 0
    """The numerator's degrees of freedom, in a joint test."""

    @classmethod
    def of(cls, fit: LinearFit, hypothesis: Hypothesis) -> Self:
        if hypothesis.joint:
            ratio = fit.joint(hypothesis.weights)
            none = np.full_like(ratio, np.nan)
            return cls(none, none, ratio, fit.freedom, len(hypothesis.weights))
        estimate, error = fit.contrast(hypothesis.weights[0])
        return cls(estimate, error, estimate / error, fit.freedom)

    @property
    def p(self) -> Array:
        return tail(self.statistic, self.freedom, self.joint)

    @property
    def margin(self) -> Array:
        """Half the width of the estimate's interval."""
        return np.asarray(stdtrit(self.freedom, (1 + CONFIDENCE) / 2) * self.error)

    def sizes(self, hypothesis: Hypothesis, within: LinearFit) -> tuple[Array, Array, Array]:
        """The effect size and its interval, on the scale of the fit within scanners."""
        freedom, critical = within.freedom, stdtrit(self.freedom, (1 + CONFIDENCE) / 2)
        if hypothesis.joint:
            explained = self.joint * self.statistic
            return np.sqrt(explained / (explained + freedom)), self.error, self.error
        if hypothesis.measure == "d":
            size = self.estimate / within.spread
            half = critical * np.sqrt((self.error / within.spread) ** 2 + size**2 / (2 * freedom))
            return size, size - half, size + half
        unit = within.contrast(hypothesis.weights[0])[1] * np.sqrt(freedom)
        fisher, half = np.arcsinh(self.estimate / unit), critical * self.error / unit
        return np.tanh(fisher), np.tanh(fisher - half), np.tanh(fisher + half)


def tail(statistic: Array, freedom: Array | float, joint: int = 0) -> Array:
    """The two-sided p-value of t, or that of F with `joint` degrees of freedom above."""
    if joint:
        return np.asarray(fdtrc(joint, freedom, statistic))
    return np.asarray(2 * stdtr(freedom, -np.abs(statistic)))
