"""The generative model of a numeric target: medians and intervals, and what a site is told."""

from collections.abc import Iterator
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
DOUBTFUL, SETTLED = 0.7, 0.2
"""Tuned on public data. The error that a site's people share is remarked on, and is slight, at
these parts of the target's spread at the sources. An unusual scanner is remarked on sooner."""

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
        if not len(sample):
            return []
        predictions = self.predict(sample.x)
        return list(self.warnings(predictions, self.shared_variance(predictions)))

    def shared_variance(self, predictions: Array) -> float:
        """The variance of the error that all of these predictions at the site have in common."""
        return self.posterior.doubt * _variance(predictions) if self.posterior else 0

    def warnings(self, predictions: Array, shared: float) -> Iterator[str]:
        """What the site should know of these predictions, which share so much of their variance."""
        if not self.posterior:
            return
        (low, high), spread = self.populations.plausible, self.populations.spread
        if self.posterior.surprise > UNUSUAL or not low <= np.median(predictions[:, 0]) <= high:
            yield (
                "This site's scans differ from the sources' by more than the sources' scanners or "
                "populations explain. Check its processing."
            )
        slight = (SETTLED * spread) ** 2
        if shared > slight and np.sqrt(shared) * self.posterior.surprise > DOUBTFUL * spread:
            # Each label measures the shared error with a person's own, and precisions add.
            labels = (_variance(predictions) - shared) * (1 / slight - 1 / shared)
            yield (
                "The adaptation here is doubtful. These scans do not tell another population from "
                "another scanner, so all predictions may be off together, by up to "
                f"{float(f'{NORMAL_HALF_WIDTH * np.sqrt(shared):.2g}'):g}. About "
                f"{5 * max(np.ceil(labels / 5), 1):.0f} more labels, of people picked at random, "
                "would settle it."
            )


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
