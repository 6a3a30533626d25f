"""Allow for noise of known variance in a target's totals, by empirical Bayes."""

import numpy as np
from scipy.special import softmax

from multibrain_core.values import Array

SPREADS = np.geomspace(0.03, 1.5, 30)
"""Candidates for the standard deviation between cells' mean codes, all equally likely."""

SIGNALS = np.geomspace(1e-6, 10, 57)
"""The same for the variance of a feature's weight, as a multiple of the target's variance."""


def shrunk_means(means: Array, variances: Array) -> tuple[Array, Array]:
    """The posterior means and variances of cells' codes, given noisy ones around one level."""
    weights = 1 / (SPREADS[:, None] ** 2 + variances)
    level = weights @ means / weights.sum(axis=1, keepdims=True)
    deviations = means - level[:, None]
    misfit = np.sum(weights[..., None] * deviations**2 - np.log(weights[..., None]), axis=(1, 2))
    misfit += means.shape[1] * np.log(weights.sum(axis=1))
    shrunk = means - (variances * weights)[..., None] * deviations
    posterior = softmax(-misfit / 2)
    return np.tensordot(posterior, shrunk, 1), posterior @ (variances * (1 - variances * weights))


def calibrating_factors(
    products: Array, noise: float, scatter: Array, units: Array, variance: float
) -> Array:
    """For each uncorrelated predictor, the factor by which noisy products pass for exact ones.

    An exact product has the signal S plus chance, N = `variance` × `scatter`, in its expected
    square, and a fit takes N off to judge itself. With noise V and a factor h, it finds
    h²(S + N + V) − N, where new people would show hS. The factor makes the two equal.

    S follows from a common prior on the features' weights. `units` are the squared lengths of the
    first predictors in the features' space. The rest are covariates, and each speaks for itself.
    """
    squares, chance = np.mean(products**2, axis=1), variance * scatter.clip(1e-9)
    features = slice(len(units))
    signals = variance * SIGNALS[:, None] * scatter[features] ** 2 / units
    expected = signals + chance[features] + noise
    misfit = products.shape[1] * np.sum(squares[features] / expected + np.log(expected), axis=1)
    signal = np.maximum(squares - chance - noise, 0)
    signal[features] = np.exp(softmax(-misfit / 2) @ np.log(signals.clip(1e-300)))
    total = signal + chance + noise
    return (signal + np.sqrt(signal**2 + 4 * chance * total)) / (2 * total)
