"""Scale a classifier's evidence to what a site's few labels bear out."""

import numpy as np
from scipy.special import log_softmax, softmax

from multibrain_core.values import Array

RATES_WEIGHT = 15
"""The sources' class rates count as this many of a site's labels."""

DEVIATES = np.linspace(-3, 3, 25)
"""A grid for a standard normal prior."""


def site_rates(source_rates: Array, outcomes: Array) -> Array:
    """A site's class rates, estimated from its labels and shrunk toward the sources'."""
    return (RATES_WEIGHT * source_rates + outcomes.sum(axis=0)) / (RATES_WEIGHT + len(outcomes))


def sharpness(evidence: Array, outcomes: Array, rates: Array, prior_sd: float) -> float:
    """The t in logits = log(rates) + t · evidence, as the posterior mean of its logarithm.

    No row of `evidence` may have seen its own label. The prior is log t ~ N(0, prior_sd²).
    """
    logits = np.log(rates) + np.exp(prior_sd * DEVIATES)[:, None, None] * evidence
    fits = np.sum(outcomes * log_softmax(logits, axis=2), axis=(1, 2))
    return np.exp(prior_sd * softmax(fits - DEVIATES**2 / 2) @ DEVIATES)
