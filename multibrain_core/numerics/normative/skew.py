"""Jones and Pewsey's (2009) skewed variable, sinh(asinh(u) + k) of a symmetric u, standardised."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from multibrain_core.values import Array

FURTHEST = 3
"""Standard deviations at which a residual is cut off in its moments, so that none dominates."""

_HYPOTENUSE = 1.354531
"""The mean of √(1 + u²) for a standard normal u."""


def skewed(u: Array, k: Array) -> Array:
    """From a standard normal variable to one of mean 0 and variance 1, leaning right if k > 0."""
    mean, deviation = _moments(k)
    return (np.sinh(np.arcsinh(u) + k) - mean) / deviation


def unskewed(e: Array, k: Array) -> tuple[Array, Array]:
    """The inverse of `skewed`, and its derivative."""
    mean, deviation = _moments(k)
    y = mean + deviation * e
    u = np.sinh(np.arcsinh(y) - k)
    return u, deviation * np.sqrt((1 + u**2) / (1 + y**2))


def skew_of(cubes: Array) -> Array:
    """The k at which a residual, cut off at `FURTHEST`, has this mean cube."""
    return np.asarray(np.interp(cubes, *_mean_cubes(FURTHEST)))


def skewness(k: Array) -> Array:
    """The third moment of `skewed`."""
    grid, cubes = _mean_cubes(np.inf)[::-1]
    return np.asarray(np.interp(k, grid, cubes))


def _moments(k: Array) -> tuple[Array, Array]:
    sinh = np.sinh(k)
    return _HYPOTENUSE * sinh, np.sqrt(1 + (3 - _HYPOTENUSE**2) * sinh**2)


@cache
def _mean_cubes(furthest: float) -> tuple[Array, Array]:
    k, u = np.linspace(-1, 1, 41), ndtri((np.arange(2000) + 0.5) / 2000)
    return np.mean(skewed(u[:, None], k).clip(-furthest, furthest) ** 3, axis=0), k
