"""Random-effects meta-analysis of many features at once (DerSimonian and Laird 1986)."""

from typing import NamedTuple

import numpy as np

from multibrain_core.values import Array


class Pooled(NamedTuple):
    """Each feature's pooled estimate and heterogeneity. All are NaN with under two sites."""

    estimate: Array
    error: Array
    tau2: Array
    """The variance of the sites' true effects."""
    i2: Array
    """The share of the estimates' variance that is not sampling error."""


def meta_analyse(estimates: Array, errors: Array) -> Pooled:
    """Pool (sites, features) estimates. A site whose standard error is 0 has none."""
    given = errors > 0
    freedom = np.where(given.sum(axis=0) > 1, given.sum(axis=0) - 1, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.where(given, errors**-2.0, 0)
        total = weights.sum(axis=0)
        cochran = np.sum(weights * (estimates - np.sum(weights * estimates, 0) / total) ** 2, 0)
        excess = np.maximum(cochran - freedom, 0)
        tau2 = excess / (total - np.sum(weights**2, axis=0) / total)
        weights = np.where(given, 1 / (errors**2 + tau2), 0)
        total = weights.sum(axis=0) + 0 * freedom
        estimate = np.sum(weights * estimates, axis=0) / total
        return Pooled(estimate, total**-0.5, tau2, excess / np.maximum(cochran, freedom))
