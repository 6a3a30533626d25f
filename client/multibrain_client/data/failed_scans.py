"""Find the scans whose processing failed, from a site's own features and never from a label.

A failure must be both rare at the site and beyond what people differ by: a child among adults is
only the first, and someone's large ventricles only the second. The constants were set on the public
tables, so that neither dementia nor age trips them.
"""

import numpy as np

from multibrain_core.values import Array, Mask

FEWEST = 8
"""Among fewer scans, only a blank one can be told."""

RARE = 4
"""Robust standard deviations from the site's median."""
FACTOR = 5 / 3
"""A rare value is gross if it is also this many times the median, or as much smaller."""
SHARE = 1 / 4
"""A scan has failed if this share of its values are gross..."""
TOGETHER = 15
"""...and together this many standard deviations out, which matters where features are few."""

ABSURD = 100
"""One value is enough if it is twice as rare and this many times the upper quartile."""

QUARTILE_DEVIATION = 1.15
"""Three quarters of a normal distribution lie within this many standard deviations."""


def is_blank(values: Array) -> Mask:
    """Which rows hold nothing but zeros, where few of the other rows have one."""
    empty = ~np.nan_to_num(values).any(axis=1)
    others = values[~empty]
    seldom = np.count_nonzero(others == 0, axis=0) <= len(others) / 4
    # A single measure, such as the volume of lesions, can truly be 0.
    return np.asarray(empty & (np.count_nonzero(values[:, seldom] == 0, axis=1) > 1))


def is_gross(values: Array) -> Mask:
    """Which rows of (scans, features) are no measurements of a brain like the others."""
    if len(values) < FEWEST or not (values := values[:, _mostly_measured(values)]).size:
        return np.zeros(len(values), dtype=bool)
    with np.errstate(all="ignore"):
        median, distance = _quantile(values, 0.5), _distance(values)
        # Positive measures have long upper tails, which their logarithms have not.
        above = (values > median) & (_quantile(values, 0.1) > 0)
        logarithms = np.log(np.maximum(values, np.finfo(float).tiny))
        distance = np.where(above, np.minimum(distance, _distance(logarithms)), distance)
        rare, ratio = distance > RARE, values / median
        gross = rare & ((ratio > FACTOR) | (ratio < 1 / FACTOR))
        together = np.sqrt(np.sum(distance**2, axis=1, where=gross))
    widespread = gross.sum(axis=1) >= SHARE * np.count_nonzero(~np.isnan(values), axis=1)
    absurd = (distance > 2 * RARE) & (np.abs(values) > ABSURD * _quantile(np.abs(values), 0.75))
    return np.asarray((widespread & (together > TOGETHER)) | absurd.any(axis=1))


def _mostly_measured(values: Array) -> Mask:
    """The columns with enough values, of which few are 0."""
    present = np.count_nonzero(~np.isnan(values), axis=0)
    return np.asarray((present >= FEWEST) & (np.count_nonzero(values == 0, axis=0) < present / 4))


def _distance(values: Array) -> Array:
    """Robust standard deviations from each column's median, or NaN where it hardly varies."""
    deviations = np.abs(values - _quantile(values, 0.5))
    scale = _quantile(deviations, 0.75) / QUARTILE_DEVIATION
    return deviations / np.where(scale > 0, scale, np.nan)


def _quantile(values: Array, share: float) -> Array:
    """Of each column, without its NaN. NumPy's own goes through the columns one at a time."""
    places = share * (np.count_nonzero(~np.isnan(values), axis=0) - 1)
    return np.sort(values, axis=0)[places.round().astype(int), np.arange(values.shape[1])]
