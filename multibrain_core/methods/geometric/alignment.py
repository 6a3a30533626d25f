"""Place the classes of several sites in one latent space, from sums in the sites' private bases."""

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.special import softmax

from multibrain_core.statistics.sums.kernel_moments import Binned
from multibrain_core.values import Array

LABEL_WEIGHT = 0.9
"""μ."""

SIGNALS = np.logspace(-5, 6, 23, base=2)
KNEES = np.linspace(-1.5, 4, 12)


def align(sites: list[Binned], classes: list[Array], dimensions: int) -> tuple[Array, Array]:
    """KEMA's smallest eigenvalues, and each class's mean along their eigenvectors.

    `classes` holds (bins, classes) indicators for each site. A site's basis gains a constant, of
    no roughness, so that sites with different people can lie apart. Coordinates have variance 1.
    """
    pairs = list(zip(sites, classes, strict=True))
    sums = np.hstack([c.T @ np.column_stack([site.people, site.sums]) for site, c in pairs])
    people = np.sum([site.people @ c for site, c in pairs], axis=0)
    squares = np.concatenate([np.full(len(s.roughness) + 1, s.people.sum()) for s in sites])
    roughness = squares * np.concatenate([np.append(0, site.roughness) for site in sites])
    means = sums / np.maximum(people, 1)[:, None]
    within = np.diag(squares) - sums.T @ means
    cost = (1 - LABEL_WEIGHT) * np.diag(roughness) + LABEL_WEIGHT * within
    # One constant for everyone costs nothing and tells nothing. Pushed to the front, it is the
    # first eigenvector, and the others have mean zero.
    cost -= np.outer(sums.sum(axis=0), sums.sum(axis=0)) / people.sum()
    last = min(dimensions, len(squares) - 1)
    values, vectors = eigh(cost, np.diag(squares), subset_by_index=(0, last))
    return values[1:], means @ vectors[:, 1:] * np.sqrt(people.sum())


def axes(centres: Array, rates: Array) -> Array:
    """(classes, classes − 1): the centres along their principal axes, each of variance 1.

    Classes that the sources cannot tell apart still get axes, the last ones.
    """
    roots = np.sqrt(rates)[:, None]
    contrasts = null_space(roots.T)
    scatter = roots * centres @ centres.T * roots.T + 1e-6 * np.diag(np.arange(len(rates)))
    rotation = np.linalg.eigh(contrasts.T @ scatter @ contrasts)[1][:, ::-1]
    codes = contrasts @ rotation / roots
    return codes * np.where(codes[-1] < 0, -1, 1)


def prior_variances(roughness: Array, signal: Array | float, knee: float) -> Array:
    """The prior variance of each function's coefficient, relative to the noise.

    They are level up to exp(knee) times the least roughness, and then fall with its square.

    Together they are `signal`.
    """
    shares = 1 / (1 + (roughness / roughness[:1] / np.exp(knee)) ** 2)
    return np.multiply.outer(signal, shares / shares.sum())


def smoothness(sites: list[Binned], places: list[Array]) -> tuple[float, float]:
    """The signal and knee under which the sources' bins most likely have these places on an axis.

    Each site has its own mean and noise. Both numbers are posterior means over a grid.
    """
    fits = np.zeros((len(KNEES), len(SIGNALS)))
    for site, place in zip(sites, places, strict=True):
        people = site.people.sum()
        if not np.ptp(place) or not len(site.roughness):
            continue
        deviations = place - site.people @ place / people
        explained = (deviations @ site.sums) ** 2 / people
        for fit, knee in zip(fits, KNEES, strict=True):
            gains = people * prior_variances(site.roughness, SIGNALS, knee)
            left = site.people @ deviations**2 - (gains / (1 + gains)) @ explained
            fit -= (np.log1p(gains).sum(axis=1) + (people - 1) * np.log(left)) / 2
    posterior = softmax(fits)
    return np.exp(posterior.sum(axis=0) @ np.log(SIGNALS)), posterior.sum(axis=1) @ KNEES
