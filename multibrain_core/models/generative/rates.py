"""The prior for a new site's class rates: a mixture of Dirichlet distributions.

Tuned on public data: the constants here were chosen with the held-out errors on ABIDE and FCON1000
in view.
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import betaincinv, gammaln, softmax

from multibrain_core.values import Array

CONCENTRATIONS = np.logspace(-1, 3, 33)
USUAL_CONCENTRATION, CONCENTRATION_SD = 10, 1.5
"""The log-normal prior for how closely sites agree in their rates."""

LIKE_THE_SOURCES, ANY_RATES, ONE_CLASS = 0.8, 0.14, 0.06
"""The probabilities of the three kinds of site."""

STATED_EFFECTIVE_N = 100
"""Rates that a site expects count for this many labels, and so does being a site of one class."""
NEVER_NONE = 0.2
"""Added for each class, so that no rate is exactly zero."""

DRAWS, NARROW_DRAWS = 64, 4


class Rates(NamedTuple):
    """Quadrature nodes for a site's rates, given its labels but not its scans."""

    nodes: Array
    """(nodes, classes)."""
    log_weights: Array
    log_open_weights: Array
    """The same without the assumption that the site may resemble the sources."""


def like_the_sources(counts: Array) -> Array:
    """The Dirichlet parameters for a further site, from the (sites, classes) counts."""
    people = counts.sum(axis=1)
    # A site's rates have the variance of one label times this, for each concentration.
    variances = 1 / (CONCENTRATIONS + 1)
    weights = 1 / (variances[:, None] + 1 / people)
    centres = weights @ (counts / people[:, None]) + NEVER_NONE
    centres /= centres.sum(axis=1, keepdims=True)
    log_posterior = -((np.log(CONCENTRATIONS / USUAL_CONCENTRATION) / CONCENTRATION_SD) ** 2) / 2
    parameters = (CONCENTRATIONS[:, None] * centres)[:, None, :]
    log_posterior += _log_evidence(parameters, counts).sum(axis=1)
    # The centre is fitted too, which would otherwise make few sites seem to agree.
    log_posterior -= (counts.shape[1] - 1) / 2 * np.log(weights.sum(axis=1))
    posterior = softmax(log_posterior)
    variance = min(posterior @ (variances + 1 / weights.sum(axis=1)), 0.8)
    return (1 / variance - 1) * posterior @ centres


def site_rates(sources: Array, labels: Array, expected: tuple[float, ...]) -> Rates:
    """The distribution of a site's rates, given its labels and any rates that it expects.

    `sources` as `like_the_sources` gives it, and the site's count of labels in each class.
    """
    classes = len(sources)
    if expected:
        kinds = [(STATED_EFFECTIVE_N * np.array(expected) + NEVER_NONE, 1.0, DRAWS)]
    else:
        kinds = [(sources, LIKE_THE_SOURCES, DRAWS), (np.ones(classes), ANY_RATES, DRAWS)]
        only = STATED_EFFECTIVE_N * np.eye(classes) + NEVER_NONE
        kinds += [(each, ONE_CLASS / classes, NARROW_DRAWS) for each in only]
    nodes = np.vstack([_dirichlet(prior + labels, draws) for prior, _, draws in kinds])
    log_weights = np.concatenate(
        [
            np.full(draws, np.log(weight / draws) + _log_evidence(prior, labels))
            for prior, weight, draws in kinds
        ]
    )
    resembles = (np.arange(len(nodes)) < DRAWS) & (not expected)
    return Rates(nodes, log_weights, np.where(resembles, -np.inf, log_weights))


def _log_evidence(parameters: Array, counts: Array) -> Array:
    """The log probability of a sequence of labels with these counts."""
    total = parameters.sum(axis=-1)
    ways = np.sum(gammaln(parameters + counts) - gammaln(parameters), axis=-1)
    return ways - gammaln(total + counts.sum(axis=-1)) + gammaln(total)


def _dirichlet(parameters: Array, draws: int) -> Array:
    """Evenly spread draws, by breaking a stick at Sobol points."""
    points = scipy.stats.qmc.Sobol(len(parameters) - 1, scramble=False).random(draws) + 0.5 / draws
    later = np.cumsum(parameters[::-1])[::-1][1:]
    breaks = betaincinv(parameters[:-1], later, points)
    left = np.cumprod(np.column_stack([np.ones(draws), 1 - breaks]), axis=1)
    return np.maximum(left * np.column_stack([breaks, np.ones(draws)]), 1e-6)
