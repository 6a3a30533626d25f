"""ComBat for people with several scans (Beer et al. 2020), at the one site that has them all.

What the terms leave of a feature is γ + b + δε, where b is the person's own intercept. It is
predicted, kept out of the estimates of γ and δ, and put back. Variances are those of ε and b.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from multibrain_core.numerics.combat_model import DEGENERATE, FEWEST, without_scanners
from multibrain_core.values import Array, Indices, Mask

NEARLY_FIXED = 1e6
"""A ratio of the variances at which people's intercepts are not shrunk at all."""


@dataclass(frozen=True)
class RepeatedScans:
    """A site's standardised residuals, (scans, features) with NaN where missing."""

    residuals: Array
    person: Indices
    scanner: Indices
    guides: Mask
    """The cells from which scanners' effects are estimated."""

    def harmonised(self, noise: Array | None) -> Array:
        """The residuals without γ and δ, given ε's share of their variance, or else the site's."""
        noise, ratio = self._variances() if noise is None else (noise, 1 / noise - 1)
        left = self.residuals - self._offsets(ratio)[self.scanner]
        intercepts, gain = self._intercepts(left, ratio)
        rest = np.where(np.isnan(left), np.nan, self.residuals - intercepts) / np.sqrt(noise)
        # A predicted intercept takes up some of ε, and the more the fewer scans it rests on.
        rest = without_scanners(rest, self.scanner, self.guides, variances=1 - gain)
        return np.asarray(intercepts + np.sqrt(noise) * rest)

    def _intercepts(self, left: Array, ratio: Array) -> tuple[Array, Array]:
        """For each scan, its person's predicted intercept, and the weight of one scan in that."""
        gain = ratio / (1 + ratio * _sums(~np.isnan(left), self.person))
        return (gain * _sums(np.nan_to_num(left), self.person))[self.person], gain[self.person]

    @cached_property
    def _counts(self) -> Array:
        """(people, scanners, features): how many cells guide."""
        people, scanners = self.person.max() + 1, self.scanner.max() + 1
        cell = self.person * scanners + self.scanner
        return _sums(self.guides, cell, people * scanners).reshape(people, scanners, -1)

    def _offsets(self, ratio: Array) -> Array:
        """(scanners, features): γ by generalised least squares, or NaN where too few guide."""
        counts, values = self._counts, np.where(self.guides, self.residuals, 0)
        weighted = counts * (ratio / (1 + ratio * counts.sum(axis=1)))[:, None]
        precision = np.eye(counts.shape[1]) * (counts.sum(axis=0).T[:, None] + DEGENERATE)
        precision -= weighted.transpose(2, 1, 0) @ counts.transpose(2, 0, 1)
        own = np.einsum("psf,pf->sf", weighted, _sums(values, self.person))
        offsets = np.linalg.solve(precision, (_sums(values, self.scanner) - own).T[..., None])
        return np.where(np.count_nonzero(counts, axis=0) >= FEWEST, offsets[..., 0].T, np.nan)

    def _variances(self) -> tuple[Array, Array]:
        """The variance of ε at this site, and that of b over it, by the method of moments."""
        fixed = np.full(self.residuals.shape[1], NEARLY_FIXED)
        offsets = self._offsets(fixed)
        left = np.where(self.guides, self.residuals - offsets[self.scanner], np.nan)
        scans = _sums(~np.isnan(left), self.person)
        freedom = (scans - 1).clip(0).sum(axis=0) - np.isfinite(offsets).sum(axis=0) + 1
        within = np.nansum((left - self._intercepts(left, fixed)[0]) ** 2, axis=0)
        noise = (within / freedom.clip(1)).clip(DEGENERATE)
        total = np.nansum(left**2, axis=0) / (scans.sum(axis=0) - 1).clip(1)
        return noise, (total / noise - 1).clip(0, NEARLY_FIXED)


def _sums(values: Array | Mask, labels: Indices, count: int = 0) -> Array:
    shape, rows = (max(count, labels.max() + 1), len(labels)), np.arange(len(labels))
    return np.asarray(csr_array((np.ones(len(labels)), (labels, rows)), shape) @ values)
