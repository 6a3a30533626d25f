"""Each feature's distribution in the reference people, given their row d of the design.

On scanner s, with e of mean 0, variance 1 and some skew,

    x = mean + d·slopes + spread × (offset_s + scale_s × (1 + (d − origin)·spread_slopes) × e).

Offsets are normal around 0, and squared scales are scaled inverse χ² around 1.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from multibrain_core.numerics.linear.least_squares import LinearFit
from multibrain_core.numerics.normative.skew import skew_of, skewed
from multibrain_core.values import Array, Indices, Value

WIDEST = 2
"""The spread stays within this factor of that at the origin, however far a curve is followed."""

CUBE_VARIANCE = 9
"""Of a normal residual's cube, cut off at `FURTHEST`. Rounded."""

LEAST_VARIATION = 0.05
"""Features are taken to differ by at least this share of their estimates' sampling variance."""

POOLED_FREEDOM = 4
"""The weight, in scanners, of all features' variance of offsets beside one feature's own."""

SCALE_FREEDOM = (6, 40)
"""The prior of a scanner's scale is worth this many people. Chosen on FCON1000 and ABIDE."""


class ShapeSums(NamedTuple):
    """For each feature, sums over people of their residuals' shape, and sums over scanners."""

    people: Array
    cubes: Array
    scanners: Array
    offsets: Array
    offset_squares: Array
    """In residual standard deviations."""
    log_variances: Array
    log_variance_squares: Array
    sampling: Array
    """The sampling variances of the scanners' log variances."""


class Norm(Value):
    """The curves of all features in their own units, with the prior that scanners share.

    The last axis is the features', but for `origin` and `unscaled`.
    """

    mean: Array
    slopes: Array
    spread: Array
    spread_slopes: Array
    skew: Array
    offset_variance: Array
    scale_freedom: float
    origin: Array
    """The design's mean over scanners."""
    unscaled: Array
    """The slopes' covariance over the squared spread."""
    change_variance: Array | None = None
    """Of the difference of one person's residuals, if the study had repeated scans."""

    @classmethod
    def of(
        cls, centre: Array, means: LinearFit, spreads: LinearFit, sums: ShapeSums, origin: Array
    ) -> Self:
        """From fits of the features and of their absolute residuals, and the residuals' sums."""
        count, freedom = sums.scanners, sums.scanners - 1
        offset, log_variance = sums.offsets / count, sums.log_variances / count
        offset_scatter = sums.offset_squares - count * offset**2
        # One more scanner, a standard deviation away, stands in for the kinds that were not seen.
        pooled = (offset_scatter.mean() + 1) / count.mean()
        between = (offset_scatter + POOLED_FREEDOM * pooled) / (freedom + POOLED_FREEDOM)
        scale_scatter = sums.log_variance_squares - count * log_variance**2
        spread = means.spread * np.exp(log_variance / 2)
        within, repeated = 1 / (1 + means.person_ratio), means.person_ratio.any()
        return cls(
            mean=centre + means.spread * offset,
            slopes=means.coefficients.T,
            spread=spread,
            spread_slopes=_shrunk_slopes(spreads),
            skew=skew_of(shrunk(sums.cubes / sums.people, CUBE_VARIANCE / sums.people)),
            offset_variance=between * (1 + 1 / count) / np.exp(log_variance),
            scale_freedom=_scale_freedom(scale_scatter.mean(), sums.sampling.mean(), count.mean()),
            origin=origin,
            unscaled=cls.covariance(means),
            change_variance=2 * within / np.exp(log_variance) if repeated else None,
        )

    @staticmethod
    def covariance(fit: LinearFit) -> Array:
        """That of a fit's slopes over the squared spread, averaged over the features."""
        return np.asarray(np.mean(fit.unscaled / (1 + fit.person_ratio[:, None, None]), axis=0))

    def residuals(self, design: Array, x: Array) -> Array:
        """Distances from the mean curve, in spreads."""
        return (x - self.mean - design @ self.slopes) / self.spread

    def width(self, design: Array) -> Array:
        """The spread at these rows of the design, over that at the origin."""
        return np.asarray(1 + (design - self.origin) @ self.spread_slopes).clip(1 / WIDEST, WIDEST)

    def leverage(self, differences: Array) -> Array:
        """The variance, in squared spreads, of the mean's difference between pairs of rows."""
        return np.asarray(np.sum(differences @ self.unscaled * differences, axis=1))

    def centile(self, share: float, design: Array) -> Array:
        """The values that this share of reference people lie below, on a typical scanner."""
        e = skewed(ndtri(share), self.skew)
        return self.mean + design @ self.slopes + self.spread * self.width(design) * e

    def only(self, features: Indices) -> Self:
        """The norm of some features."""
        arrays = {name: own for name, own in self if isinstance(own, np.ndarray)}
        by_feature = arrays.keys() - {"origin", "unscaled"}
        return self.replace(**{name: arrays[name][..., features] for name in by_feature})

    def in_units(self, centre: Array | float, scale: Array | float) -> Self:
        """The norm of centre + scale × x."""
        mean = centre + scale * self.mean
        return self.replace(mean=mean, slopes=scale * self.slopes, spread=scale * self.spread)


def shrunk(estimates: Array, noise: Array) -> Array:
    """Estimates drawn towards their mean over the features, by empirical Bayes."""
    mean, usual = estimates.mean(axis=-1, keepdims=True), noise.mean(axis=-1, keepdims=True)
    real = np.maximum(estimates.var(axis=-1, keepdims=True) - usual, LEAST_VARIATION * usual)
    return np.asarray(mean + (estimates - mean) * real / (real + noise))


def _shrunk_slopes(fit: LinearFit) -> Array:
    """Shrunk in a basis of the design in which the estimates are independent."""
    values, vectors = np.linalg.eigh(fit.unscaled.mean(axis=0))
    noise = values.clip(1e-12)[:, None] * np.nanmean(fit.variance)
    return np.asarray(vectors @ shrunk(vectors.T @ fit.coefficients.T, noise))


def _scale_freedom(scatter: float, sampling: float, scanners: float) -> float:
    """A log variance on ν degrees of freedom has a variance of about 2/(ν − 1)."""
    if scanners < 2:
        return SCALE_FREEDOM[0]
    between = max(scatter / (scanners - 1) - sampling / scanners, 0)
    variance = between * (1 + 1 / scanners) + sampling / scanners**2
    return float(np.clip(1 + 2 / variance, *SCALE_FREEDOM))
