"""Gaussian differential privacy (Dong, Roth and Su 2022): its accounts, and the size of its noise.

A release is μ-private if telling two values of one person's clinical column apart by it is as hard
as telling N(0, 1) from N(μ, 1). Over several releases the squares of μ add.
"""

from functools import cache

import numpy as np
import scipy
from scipy.special import log_ndtr, ndtr

from multibrain_core.values import Array

DELTA = 1e-5
"""The δ at which μ is stated as an ε."""

GRID = 2**14
"""A protected total is in whole steps, of which one person's vector is at most this many long."""


def delta(epsilon: float, mu: float) -> float:
    """The least δ for which μ-privacy is (ε, δ)-differential privacy."""
    return ndtr(mu / 2 - epsilon / mu) - np.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu))


@cache
def mu_of(epsilon: float) -> float:
    """The largest μ that is within this ε at `DELTA`."""
    return scipy.optimize.brentq(lambda mu: delta(epsilon, mu) - DELTA, 1e-6, 100, xtol=1e-12)


def epsilon_of(mu: float) -> float:
    """The least ε that this μ is within at `DELTA`."""
    if not mu or delta(0, mu) <= DELTA:
        return 0
    return scipy.optimize.brentq(
        lambda epsilon: delta(epsilon, mu) - DELTA, 0, mu * (mu + 10), xtol=1e-12
    )


def best_guess(mu: float) -> float:
    """How often anyone can be right between two values that were equally likely beforehand."""
    return float(ndtr(mu / 2))


def in_steps(vectors: Array, bound: float) -> Array:
    """Each person's vector, clipped to the bound, as whole steps. Its norm is at most `GRID`."""
    steps = np.nan_to_num(vectors.reshape(len(vectors), -1) / bound).clip(-1e100, 1e100) * GRID
    room = GRID - np.sqrt(steps.shape[1]) / 2  # Rounding adds at most the rest.
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    return np.rint(steps * (room / np.maximum(lengths, room))).reshape(vectors.shape)


def share_deviation(mu: float, sites: int) -> float:
    """The standard deviation, in steps, of the noise that each of a total's sites adds.

    Two vectors within the bound are at most twice that apart. All sites but one must add enough
    between them, as that one may be the coordinator's.
    """
    return 2 * GRID / mu / np.sqrt(max(sites - 1, 1))
