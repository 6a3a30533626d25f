"""The hierarchical model of classes, and its posterior at a site.

Each class has a centre among the scores, around which people are Gaussian. A site of patients looks
like a site with another scanner, so the posterior keeps many explanations: for each candidate for
the rates and the scale, the offset that suits it (Laplace's approximation). Probabilities average
over them all.
"""

from typing import Literal, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.data.sample import Sample
from multibrain_core.methods.hierarchical.stored.scanner import (
    SCALE_PRIOR,
    SCALES,
    TAILS,
    Scanner,
    ScannerEstimate,
    log_student,
)
from multibrain_core.models.base import Model
from multibrain_core.models.generative.classes import rate_interval, rate_remarks
from multibrain_core.models.generative.rates import site_rates
from multibrain_core.values import Array, Value

MOST_SCORES = 100
"""No class is exactly Gaussian, so a larger unlabelled sample counts as this many people."""
STEPS = 4
PLAUSIBLE = 6.0
"""A score further than this from every class is an outlier, and counts as only this far."""


class Explanations(Value):
    """The posterior at a site. Each array of the last four has one row an explanation."""

    weights: Array
    intercept: Array
    rate_interval: Array
    """(classes, 2), without the assumption that the site may resemble the sources."""
    probabilities: Array
    rates: Array
    offsets: Array
    variances: Array
    """Of a score around its class's centre, with the offset's own variance."""


class HierarchicalClasses(Model):
    """The hierarchical model of classes: Gaussian scores around each class's centre."""

    kind: Literal["hierarchical-classes"] = "hierarchical-classes"
    scanner: Scanner
    centres: Array
    """(classes, scores)."""
    rates: Array
    """The Dirichlet parameters of a site like the sources."""
    confounded: bool
    posterior: Explanations | None = None
    """None until it is adapted."""

    def adapt(self, sample: Sample) -> Self:
        if not len(sample):
            return self
        known = sample.y
        if sample.reference is not None:
            known = np.where(sample.labelled, sample.y, sample.reference)
        labels = sample.only(sample.labelled).outcomes.sum(axis=0)
        estimate = self.scanner.at(sample.x)
        posterior = self._explain(estimate, sample.x, known, labels, sample.expected_rates)
        return self.replace(posterior=posterior)

    def predict(self, x: Array) -> Array:
        site = self.posterior or self._unadapted()
        scores = self._clipped(x @ site.weights + site.intercept, site.probabilities @ site.offsets)
        joint = self._log_densities(scores, site.offsets, site.variances)
        joint += np.log(site.rates * site.probabilities[:, None]).T[:, :, None]
        return softmax(joint, axis=(0, 1)).sum(axis=1).T

    def rate_interval(self) -> Array:
        """A 90% interval for the share of each class at the site: (classes, 2)."""
        return (self.posterior or self._unadapted()).rate_interval

    def remarks(self, sample: Sample) -> list[str]:
        return list(rate_remarks(sample, self.rate_interval(), self.confounded))

    def _unadapted(self) -> Explanations:
        nobody = np.empty((0, len(self.scanner.centre)))
        return self._explain(self.scanner.alone(), nobody, np.empty(0), 0 * self.rates, ())

    def _explain(
        self,
        estimate: ScannerEstimate,
        x: Array,
        known: Array,
        labels: Array,
        expected: tuple[float, ...],
    ) -> Explanations:
        """The posterior at a site.

        `known` is a subject's class or NaN, and `labels` counts those that inform the rates.
        """
        prior = site_rates(self.rates, labels, expected)
        rates = np.repeat(prior.nodes, len(SCALES), axis=0)
        noise = np.tile((estimate.scale * SCALES) ** 2, len(prior.nodes))[:, None]
        scores = x @ estimate.weights + estimate.intercept
        if len(x):
            scores = self._clipped(scores, np.median(scores, axis=0))
        offsets, offset_variance, evidence = self._offsets(scores, known, rates, noise, estimate)
        evidence = evidence.reshape(-1, len(SCALES)) + np.log(SCALE_PRIOR)
        probabilities = softmax(prior.log_weights[:, None] + evidence).ravel()
        open_probabilities = softmax(prior.log_open_weights[:, None] + evidence).sum(axis=1)
        kept = probabilities > 1e-12
        return Explanations(
            weights=estimate.weights,
            intercept=estimate.intercept,
            rate_interval=rate_interval(prior.nodes, open_probabilities),
            probabilities=probabilities[kept],
            rates=rates[kept],
            offsets=offsets[kept],
            variances=(noise + offset_variance)[kept],
        )

    def _offsets(
        self, scores: Array, known: Array, rates: Array, noise: Array, estimate: ScannerEstimate
    ) -> tuple[Array, Array, Array]:
        """For each explanation: the likeliest offset, its variance, and the log evidence."""
        unknown = np.isnan(known)
        residuals = scores[~unknown] - self.centres[known[~unknown].astype(int)]
        scores = scores[unknown]
        # The subject who is predicted brings their own score, which must not count twice.
        effective_n = np.clip(len(scores) - 1, 0, MOST_SCORES)
        weight = effective_n / max(len(scores), 1)
        expected = rates @ self.centres
        spread = noise + rates @ self.centres**2 - expected**2
        prior = estimate.offset_variance

        pull = weight * (scores.sum(axis=0) - len(scores) * expected) / spread
        precision = effective_n / spread + len(residuals) / noise + 1 / prior
        offsets = (pull + residuals.sum(axis=0) / noise) / precision
        for step in range(STEPS + 1):
            joint = self._log_densities(scores, offsets, noise) + np.log(rates).T[:, :, None]
            peak = joint.max(axis=0)
            members = np.exp(joint - peak)
            density = members.sum(axis=0)
            members /= density
            explained = members.sum(axis=2).T @ self.centres
            class_variance = members.sum(axis=2).T @ self.centres**2
            class_variance -= np.sum(np.tensordot(members, self.centres, (0, 0)) ** 2, axis=1)
            curvature = np.maximum(
                (effective_n - weight * class_variance / noise) / noise, effective_n / spread
            )
            stiffness = (TAILS + 1) / (TAILS * prior + offsets**2)
            precision = curvature + len(residuals) / noise + stiffness
            if step < STEPS:
                pull = weight * (scores.sum(axis=0) - explained) + residuals.sum(axis=0)
                pull -= (effective_n + len(residuals)) * offsets
                offsets = offsets + (pull / noise - stiffness * offsets) / precision

        misfit = np.sum(residuals**2, axis=0) - 2 * offsets * residuals.sum(axis=0)
        misfit = (misfit + len(residuals) * offsets**2) / noise + len(residuals) * np.log(noise)
        by_score = log_student(offsets / np.sqrt(prior)) - (misfit + np.log(precision)) / 2
        evidence = weight * np.sum(peak + np.log(density), axis=1) + by_score.sum(axis=1)
        return offsets, 1 / precision, evidence

    def _log_densities(self, scores: Array, offsets: Array, variances: Array) -> Array:
        """(classes, explanations, subjects), up to a constant."""
        variances = np.broadcast_to(variances, offsets.shape)
        means = self.centres[:, None, :] + offsets
        constant = np.sum(means**2 / variances + np.log(variances), axis=2, keepdims=True)
        return (means / variances) @ scores.T - (constant + (1 / variances) @ scores.T**2) / 2

    def _clipped(self, scores: Array, middle: Array) -> Array:
        reach = np.ptp(self.centres, axis=0) + PLAUSIBLE
        return np.clip(scores, middle - reach, middle + reach)
