"""The generative model of a numeric target: medians and intervals, and what a site is told."""

from typing import Literal, Self

import numpy as np
from scipy.special import ndtri

from multibrain_core.data.sample import Sample, Target
from multibrain_core.models.base import COVERAGE, Model
from multibrain_core.models.generative.patterns import RANK_TOLERANCE, Noise
from multibrain_core.models.generative.populations import LOG, PLAIN, PopulationPrior
from multibrain_core.models.generative.views import Posterior, Views
from multibrain_core.values import Array

LEVELS = np.array([0.5, (1 - COVERAGE) / 2, (1 + COVERAGE) / 2])
NORMAL_HALF_WIDTH = ndtri(LEVELS[2])

TAILS = 8
"""Of a person's scores. A failed scan fits no value, and so gets about its site's distribution."""

WIDTH, SLOPES_DIFFER = 1.5, 0.7
"""Tuned on public data. Offsets have WIDTH times as much variance along the patterns as elsewhere.
A pattern differs between sites by SLOPES_DIFFER of its size."""

OWN_RANGE = np.array([0.005, 0.995])
"""These quantiles of a site's own population are plausible too, if beyond the sources' range."""
FEW = 4
"""So many people extend that range half of the way."""

UNUSUAL = 3.0
"""An offset of this many standard deviations is remarked on."""
DOUBTFUL, SETTLED = 0.7, 0.25
"""A site's shared error, relative to a person's own, that is remarked on and that is slight."""

BLOCK = 2000
"""People predicted at a time, which bounds the memory."""


class GenerativeNumbers(Model):
    """The generative model of scans, given a numeric target."""

    kind: Literal["generative-numbers"] = "generative-numbers"
    views: Views
    populations: PopulationPrior
    posterior: Posterior | None = None
    """None until it is adapted."""
    plausible: tuple[float, float]
    """The range that no prediction leaves: the sources', and once adapted the site's own too."""

    @classmethod
    def of(cls, noise: Noise, target: Target, curved: bool = True) -> Self:
        """The model of a curve and log-normal populations, or of a line and Gaussian ones."""
        sites, curved = noise.sites, curved and target.positive
        populations = PopulationPrior.of(sites, target, LOG if curved else PLAIN)
        codings = _curve(noise) if curved else [np.eye(target.width)[PLAIN]]
        scaled = np.column_stack([c / np.sqrt(c @ sites.yy @ c / sites.freedom) for c in codings])
        patterns = np.hstack([noise.patterns(coding[:, None]) for coding in scaled.T])
        cells = target.columns(populations.cells) @ scaled
        # Beyond the sources the curve goes on as a line.
        within = populations.cells.clip(*populations.plausible)
        cells[:, 1:] = target.columns(within) @ scaled[:, 1:]
        means = sites.outcomes @ scaled
        views = Views.of(noise, _between_sites(noise, patterns, means), means, cells, WIDTH)
        return cls(views=views, populations=populations, plausible=populations.plausible)

    def adapt(self, sample: Sample) -> Self:
        if not len(sample):
            return self
        cells, candidates = self.populations.cells, self.populations.candidates
        known = np.column_stack([np.interp(sample.y, cells, each) for each in self.views.curve.T])
        posterior, _ = self.views.at(sample.x, known, candidates(sample.y[sample.labelled]))
        own = _quantiles(posterior.masses[None], self.populations.edges, OWN_RANGE)[0]
        low, high = self.populations.plausible
        # Unlabelled scans that lie far out have more likely failed than found a new population,
        # if they are few or their scanner is unusual.
        counts = np.array([len(sample) - 1, sample.labelled.sum()])
        trust = max(counts / (counts + FEW) * [posterior.usualness, 1])
        plausible = low + trust * min(own[0] - low, 0), high + trust * max(own[1] - high, 0)
        return self.replace(posterior=posterior, plausible=tuple(map(float, plausible)))

    def predict(self, x: Array) -> Array:
        posterior = self.posterior or self.views.alone(self.populations.candidates(np.empty(0)))
        blocks = np.array_split(x, 1 + len(x) // BLOCK)
        edges = self.populations.edges
        quantiles = [_quantiles(posterior.cells(block, TAILS), edges, LEVELS) for block in blocks]
        return np.vstack(quantiles).clip(*self.plausible)

    def summary(self) -> dict[str, float | str]:
        return {"signal_to_noise": float(np.sqrt(self.views.signal.trace()))}

    def remarks(self, sample: Sample) -> list[str]:
        if not (self.posterior and len(sample)):
            return []
        predictions = self.predict(sample.x)
        return self.unusual(predictions) + doubtful(predictions, self.shared_variance(predictions))

    def shared_variance(self, predictions: Array) -> float:
        """The variance of the error that all of these predictions at the site have in common."""
        return self.posterior.doubt * _variance(predictions) if self.posterior else 0

    def unusual(self, predictions: Array) -> list[str]:
        """A remark if the site's offset, or its typical prediction, is far from the sources'."""
        low, high = self.populations.plausible
        usual = not self.posterior or self.posterior.surprise < UNUSUAL
        if usual and low <= np.median(predictions[:, 0]) <= high:
            return []
        return [
            "This site's scans differ from the sources' by more than the sources' scanners or "
            "populations explain. Check its processing."
        ]


def doubtful(predictions: Array, shared: float) -> list[str]:
    """A remark if a large part of these predictions' variance is shared by the whole site."""
    own = _variance(predictions) - shared
    if shared <= DOUBTFUL**2 * own:
        return []
    labels = 5 * np.ceil((SETTLED**-2 - max(own, 0) / shared) / 5 - 0.5)
    return [
        "The adaptation here is doubtful. These scans do not tell another population from another "
        f"scanner, so all predictions may be off together, by up to "
        f"{float(f'{NORMAL_HALF_WIDTH * np.sqrt(shared):.2g}'):g}. About {labels:.0f} more labels, "
        "of people picked at random, would settle it."
    ]


def _variance(predictions: Array) -> float:
    """The mean variance that intervals of these widths stand for."""
    deviations = (predictions[:, 2] - predictions[:, 1]) / (2 * NORMAL_HALF_WIDTH)
    return float(np.mean(deviations**2))


def _curve(noise: Noise) -> list[Array]:
    """Codings for the column that the scans follow more closely, and for what the other adds."""
    yy = noise.sites.yy
    other, line = sorted(np.eye(2), key=noise.signal)
    bend = other - line * (line @ yy @ other) / (line @ yy @ line)
    # A target of two values has no bend, and then either column is as good a line.
    return [line, bend] if bend @ yy @ bend > RANK_TOLERANCE * yy.trace() else [np.eye(2)[PLAIN]]


def _between_sites(noise: Noise, patterns: Array, means: Array) -> Array:
    """Correct the patterns by the sites' means, which say much if populations differ widely."""
    sites, count = noise.sites, len(means)
    centred = means - means.mean(axis=0)
    offsets = (sites.x - sites.x.mean(axis=0)) @ noise.whitening - centred @ patterns.T
    prior = 1 / sites.freedom + SLOPES_DIFFER**2 * np.mean(patterns**2) / count
    error = np.mean(offsets**2) * (1 + len(means.T) / count) + RANK_TOLERANCE
    precision = centred.T @ centred + np.eye(len(means.T)) * error / prior
    return patterns + np.linalg.solve(precision, centred.T @ offsets).T


def _quantiles(masses: Array, edges: Array, levels: Array) -> Array:
    """(rows, levels), where each row's mass in a cell is spread evenly between its edges."""
    above = masses.cumsum(axis=1)
    cells = np.sum(above[:, None, :] < levels[:, None], axis=2)
    spare = (np.take_along_axis(above, cells, 1) - levels) / np.take_along_axis(masses, cells, 1)
    return edges[cells + 1] - spare * np.diff(edges)[cells]
