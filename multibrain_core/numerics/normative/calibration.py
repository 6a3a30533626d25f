"""What a scanner's reference people say of its offsets and scales, and the scores that follow."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaln, ndtri, stdtr, stdtrit

from multibrain_core.numerics.normative.norm import Norm
from multibrain_core.numerics.normative.skew import skewed, unskewed
from multibrain_core.values import Array, Indices, Mask, Value

COMMON_FREEDOM = 6
"""The prior of the factor that all of a scanner's scales share is worth this many people."""

CHANGE_FREEDOM = 6
"""What a study's variance of change is worth, in people, on another scanner."""

FEWEST_CHANGES = 3
"""Without that, a change is scored once this many reference people were scanned twice."""


class Evidence(Value):
    """Sums over reference people on one scanner. The last axis but one is that of sets of them."""

    design: Array
    """(sets, 1 + terms): how many they are, and their terms."""
    residuals: Array
    """(4, sets, features): how many have it, and w, wr and wr², with w the precision of r."""
    changes: Array
    """(2, sets, features): how many have it twice, and their mean squared changes."""

    @classmethod
    def none(cls, norm: Norm) -> Self:
        rows = np.zeros((4, 1, len(norm.mean)))
        return cls(design=np.zeros((1, 1 + len(norm.origin))), residuals=rows, changes=rows[:2])

    @classmethod
    def of(cls, norm: Norm, design: Array, x: Array, first: Indices) -> Self:
        """Each person's, from scans in order. Their `first` speaks for offset and scale."""
        r, squares = norm.residuals(design[first], x[first]), changes(norm, design, x, first) ** 2
        present, pairs = ~np.isnan(r), np.add.reduceat(1.0 * ~np.isnan(squares), first)
        w, r = present / norm.width(design[first]) ** 2, np.nan_to_num(r)
        squares = np.add.reduceat(np.nan_to_num(squares), first)
        return cls(
            design=np.column_stack([np.ones(len(first)), design[first]]),
            residuals=np.array([present, w, w * r, w * r**2]),
            changes=np.array([pairs > 0, squares / pairs.clip(1)]),
        )

    @property
    def people(self) -> Array:
        return self.design[:, :1]

    def plus(self, each: Self) -> Self:
        """With all of these people added."""
        sums = {name: values.sum(axis=-2, keepdims=True) for name, values in each}
        return self.replace(**{name: own + sums[name] for name, own in self})

    def without(self, each: Self, level: Mask, change: Mask) -> Self:
        """A set for each of these people, which lacks their first scan and changes where told."""
        return self.replace(
            design=self.design - level[:, None] * each.design,
            residuals=self.residuals - level[:, None] * each.residuals,
            changes=self.changes - change[:, None] * each.changes,
        )

    def take(self, sets: Indices) -> Self:
        return self.replace(**{name: own[..., sets, :] for name, own in self})


def changes(norm: Norm, design: Array, x: Array, first: Indices) -> Array:
    """From the scan before, beyond the change of the mean curve. NaN for a person's `first`."""
    r, squares = norm.residuals(design, x), norm.width(design) ** 2
    steps = (r - np.roll(r, 1, axis=0)) / np.sqrt((squares + np.roll(squares, 1, axis=0)) / 2)
    steps[first] = np.nan
    return np.asarray(steps)


class Predictive(NamedTuple):
    """The distribution of each feature in a reference person's scan: Student's t, skewed."""

    centre: Array
    scale: Array
    skew: Array
    freedom: Array

    def z(self, x: Array) -> Array:
        """The standard normal value with the same centile."""
        return _as_normal(unskewed((x - self.centre) / self.scale, self.skew)[0], self.freedom)

    def centile(self, share: float) -> Array:
        """The value that this share of reference people lie below."""
        return self.centre + self.scale * skewed(stdtrit(self.freedom, share), self.skew)

    def log_density(self, x: Array) -> Array:
        t, slope = unskewed((x - self.centre) / self.scale, self.skew)
        height = np.log(slope / self.scale / np.sqrt(self.freedom)) - betaln(self.freedom / 2, 0.5)
        return np.asarray(height - (self.freedom + 1) / 2 * np.log1p(t**2 / self.freedom))


@dataclass(frozen=True)
class CalibratedNorm:
    """A norm on one scanner, as far as some reference people tell its offsets and scales."""

    norm: Norm
    evidence: Evidence
    """One set of people, or one for each scan that is to be scored."""

    def predictive(self, design: Array, in_slopes: Mask) -> Predictive:
        """For scans of people who are not in their evidence.

        If the norm's slopes were fitted on someone, their residual is too small by their leverage.
        Narrowing the distribution by as much gives the score of a fit without them.
        """
        norm, people = self.norm, self.evidence.people
        offset, offset_variance, variance, freedom = self._posterior()
        own = variance * norm.width(design) ** 2
        usual = np.where(people > 0, self.evidence.design[:, 1:] / people.clip(1), norm.origin)
        leverage, total = norm.leverage(design - usual)[:, None], own + offset_variance
        narrowed = total * (1 - leverage * people / (people + 1)).clip(0.1)
        total = np.where(in_slopes[:, None], narrowed, total + leverage)
        return Predictive(
            centre=norm.mean + design @ norm.slopes + norm.spread * offset,
            scale=norm.spread * np.sqrt(total),
            # What is not known of the scanner is symmetric, and dilutes the third moment.
            skew=norm.skew * np.minimum(own / total, 1) ** 1.5,
            freedom=freedom,
        )

    def change_z(self, steps: Array) -> Array:
        """z scores of `changes`. NaN where too little is known of their spread."""
        freedom, squares = self.evidence.changes
        if self.norm.change_variance is not None:
            freedom = freedom + CHANGE_FREEDOM
            squares = squares + CHANGE_FREEDOM * self.norm.change_variance
        freedom = np.where((freedom >= FEWEST_CHANGES) & (squares > 1e-9), freedom, np.nan)
        return _as_normal(steps / np.sqrt(squares / freedom), freedom)

    def _posterior(self) -> tuple[Array, Array, Array, Array]:
        """The offset with its variance, and the squared scale with its degrees of freedom.

        A scanner unlike any in the study shows it in all features. So its scales are drawn
        towards their common factor, and large offsets widen the prior of each.
        """
        norm, (people, weight, sums, squares) = self.norm, self.evidence.residuals
        seen = people > 0
        weight, own_freedom = seen * weight, (people - 1).clip(0)
        mean = np.divide(sums, weight, out=np.zeros_like(sums), where=seen)
        scatter = squares - sums * mean
        common = (COMMON_FREEDOM + _over_features(scatter, seen)) / (
            COMMON_FREEDOM + _over_features(own_freedom, seen)
        )
        freedom = norm.scale_freedom + own_freedom
        variance = (norm.scale_freedom * common + scatter) / freedom
        excess = (mean**2 - variance / np.where(seen, weight, 1)) / norm.offset_variance
        prior = norm.offset_variance * _over_features(excess, seen).clip(1)
        offset_variance = 1 / (1 / prior + weight / variance)
        return offset_variance * weight / variance * mean, offset_variance, variance, freedom


def _over_features(values: Array, seen: Mask) -> Array:
    """Each set's mean over the features that it has."""
    total = np.sum(values, axis=1, where=seen, keepdims=True)
    return np.asarray(total / seen.sum(axis=1, keepdims=True).clip(1))


def _as_normal(t: Array, freedom: Array) -> Array:
    tail = stdtr(freedom, -np.abs(t)).clip(np.finfo(float).tiny)
    return np.asarray(-np.sign(t) * ndtri(tail))
