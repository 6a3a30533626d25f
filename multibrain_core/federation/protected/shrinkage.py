"""Allow for noise of known variance in a target's totals, by empirical Bayes."""

import numpy as np
from scipy.special import logsumexp, softmax

from multibrain_core.values import Array

SPREADS = np.geomspace(0.03, 1.5, 30)
"""Candidates for the standard deviation between cells' mean codes, all equally likely."""

SIGNALS = np.geomspace(1e-6, 10, 57)
"""The same for the variance of a feature's weight, as a multiple of the target's variance."""

TAILS = np.array([0.03, 0.3, 3])[:, None, None]
"""Each component's own multiple of that, since a disease often lies along a few of them."""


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
    products: Array, noise: Array, scatter: Array, units: Array, variance: float
) -> Array:
    """For each uncorrelated predictor, the factor by which noisy products pass for exact ones.

    An exact product has the signal S plus chance, N = `variance` × `scatter`, in its expected
    square, and a fit takes N off to judge itself. With noise V and a factor h, it finds
    h²(S + N + V) − N, where new people would show hS. The factor makes the two equal.

    S follows from a common prior on the features' weights. `units` are the squared lengths of the
    first predictors in the features' space. The rest are covariates, and each speaks for itself.
    """
    squares, chance = np.mean(products**2, axis=1), variance * scatter.clip(1e-9)

    def factor(signal: Array, own: slice) -> Array:
        total = signal + chance[own] + noise[own]
        return (signal + np.sqrt(signal**2 + 4 * chance[own] * total)) / (2 * total)

    features, covariates = slice(len(units)), slice(len(units), None)
    signals = variance * TAILS * SIGNALS[:, None] * scatter[features] ** 2 / units
    expected = signals + (chance + noise)[features]
    fit = -products.shape[1] * (squares[features] / expected + np.log(expected)) / 2
    posterior = softmax(logsumexp(fit, axis=0).sum(axis=1))[:, None] * softmax(fit, axis=0)
    return np.append(
        np.sum(posterior * factor(signals, features), axis=(0, 1)),
        factor(np.maximum(squares - chance - noise, 0)[covariates], covariates),
    )


def like_exact(
    products: Array, noise: Array, spreads: Array, scatter: Array, units: Array, people: int
) -> Array:
    """Groups' noisy (groups, predictors, codes) products, as exact ones might have been.

    `spreads` are each group's squares of a code, and `noise` the variance of its noise. Groups are
    weighed by their precision, so one with little to tell does not drown the others in its noise.
    Their differences are scaled down to what chance alone would give.
    """
    shares, variance = spreads[:, None] / spreads.sum(), spreads.sum() / people
    chance = shares * variance * scatter.clip(1e-9)
    both = chance + noise[:, None]
    weights = shares / both / np.sum(shares**2 / both, axis=0)
    total = np.sum(weights[..., None] * products, axis=0)
    added = np.sum(weights**2 * both - chance, axis=0)
    factors = calibrating_factors(total, added, scatter, units, variance)
    own = np.sqrt(chance / both)[..., None] * (products - shares[..., None] * total)
    return shares[..., None] * (factors[:, None] * total - own.sum(axis=0)) + own
