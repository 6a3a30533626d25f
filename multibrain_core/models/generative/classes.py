"""The generative model of classes: probabilities, a site's rates, and what the site is told.

A site of patients looks like a site with another scanner. The probabilities keep that doubt, and
stated rates, reference subjects or labels remove it.
"""

from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
from scipy.special import ndtri, softmax

from multibrain_core.data.sample import Sample
from multibrain_core.models.base import COVERAGE, Model
from multibrain_core.models.generative.patterns import RANK_TOLERANCE, Noise
from multibrain_core.models.generative.rates import like_the_sources, site_rates
from multibrain_core.models.generative.views import Candidates, Posterior, Views
from multibrain_core.values import Array

TAILS = 100
"""Of a person's scores: Gaussian, but that a failed scan ends at about its site's rates."""

WIDTH = 2.0
"""Tuned on public data. Offsets have this many times as much variance along the patterns as
elsewhere, for sites also differ in age and in whatever else goes with a class."""

RATE_STEP = 0.05
"""Intervals for rates are rounded outwards to this."""
UNDECIDED, SETTLED = 0.5, 0.35
"""The widths of an interval for the rates at which the prior sets them, and hardly matters."""


class GenerativeClasses(Model):
    """The generative model of scans, given a class."""

    kind: Literal["generative-classes"] = "generative-classes"
    views: Views
    rates: Array
    """The Dirichlet parameters of a site like the sources."""
    confounded: bool
    posterior: Posterior | None = None
    """None until it is adapted."""
    interval: Array
    """(classes, 2): for each one's share, without assuming that the site is like the sources."""

    @classmethod
    def of(cls, noise: Noise, width: float = WIDTH) -> Self:
        """The model that the sources' moments give, with offsets of `width` times their variance.

        The sites' means do not enter the patterns, since class rates often go with the scanner.
        """
        sites = noise.sites
        variances, axes = np.linalg.eigh(sites.yy / sites.freedom)
        varying = variances > np.sqrt(RANK_TOLERANCE) * variances.max()
        codings = axes[:, varying] / np.sqrt(variances[varying])
        patterns = noise.patterns(codings)
        return cls(
            views=Views.of(noise, patterns, sites.outcomes @ codings, codings, width),
            rates=like_the_sources(np.round(sites.people[:, None] * sites.outcomes)),
            confounded=sites.confounded,
            interval=np.tile([0, 1], (len(codings), 1)),
        )

    def adapt(self, sample: Sample) -> Self:
        if not len(sample):
            return self
        y = sample.y
        if sample.reference is not None:
            y = np.where(sample.labelled, y, sample.reference)
        known = self.views.curve[np.nan_to_num(y).astype(int)]
        known[np.isnan(y)] = np.nan
        labels = sample.only(sample.labelled).outcomes.sum(axis=0)
        prior = site_rates(self.rates, labels, sample.expected_rates)
        posterior, evidence = self.views.at(sample.x, known, Candidates(*prior[:2]))
        weights = softmax(prior.log_open_weights + evidence)
        return self.replace(posterior=posterior, interval=rate_interval(prior.nodes, weights))

    def predict(self, x: Array) -> Array:
        return (self.posterior or self._alone()).cells(x, TAILS)

    def summary(self) -> dict[str, float | str]:
        gaps = np.linalg.norm(self.views.curve[:, None] - self.views.curve, axis=-1)
        return {"signal_to_noise": float(gaps.max())}

    def remarks(self, sample: Sample) -> list[str]:
        return list(rate_remarks(sample, self.interval, self.confounded))

    def _alone(self) -> Posterior:
        return self.views.alone(Candidates(*site_rates(self.rates, 0 * self.rates, ())[:2]))


def rate_remarks(sample: Sample, interval: Array, confounded: bool) -> Iterable[str]:
    """What a site should know of its class rates, which lie in this (classes, 2) interval."""
    if confounded:
        yield (
            "At the sources the site nearly decided the class, so what the model has learned "
            "may be a difference between scanners."
        )
    if sample.expected_rates:
        return
    shares = ", ".join(
        f"{name} {low:.0%} to {high:.0%}"
        for name, (low, high) in zip(sample.target.classes, interval, strict=True)
    )
    yield f"The share of each class here ({COVERAGE:.0%} interval): {shares}."
    if (width := np.ptp(interval, axis=1).max()) > UNDECIDED + RATE_STEP / 2:
        # n labels alone give an interval of width z/√n at worst, and precisions add.
        labels = ndtri((1 + COVERAGE) / 2) ** 2 * (SETTLED**-2 - width**-2)
        yield (
            "These scans cannot tell a different mix of classes from a different scanner, so "
            "the prior decided: the probabilities lean on the sources' class rates. Give "
            "'expected_rates' or 'reference' in site.toml, or label about "
            f"{5 * np.ceil(labels / 5):.0f} more people, picked at random."
        )


def rate_interval(rates: Array, probabilities: Array) -> Array:
    """The (classes, 2) interval of candidates for the rates that have these probabilities."""
    tails = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    low, high = np.quantile(rates, tails, axis=0, weights=probabilities, method="inverted_cdf")
    return RATE_STEP * np.column_stack([np.floor(low / RATE_STEP), np.ceil(high / RATE_STEP)])
