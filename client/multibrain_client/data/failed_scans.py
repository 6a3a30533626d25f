"""Find the scans whose processing failed, from a site's own features and never from a label.

A failure must be both rare at the site and beyond what people differ by: a child among adults is
only the first, and someone's large ventricles only the second. The constants were tuned on the
public tables, so that no one old, young or with dementia trips them even among young adults.
"""

import numpy as np

from multibrain_core.values import Array, Mask

FEWEST = 8
"""Among fewer scans, only a blank one can be told."""

FACTOR, RARE = 3, 15
"""A scan has failed if a quarter of its values are that many times smaller or larger than usual,
and the factor's logarithm is this many robust standard deviations from the other scans'."""
FEW_FEATURES = 8
"""Under this many, factors must be double: disease shrinks one region more than a brain."""
DOUBTFUL_FACTOR, DOUBTFUL_RARE = 5 / 3, 6
"""From here on, a failure cannot be told from advanced dementia."""
SMALLEST = 1 / 50
"""A smaller ratio counts as this, since a measure that varies widely can truly be 0."""

MANY_FEATURES, LIKENESS = 500, 1 / 4
"""So many values show an anatomy. Noise has under this share of the usual correlation with it."""

ABSURD, FAR = 100, 8
"""One value is enough at that many times the upper quartile, and this many deviations out."""

QUARTILE_DEVIATION = 1.15
"""Three quarters of a normal distribution lie within this many standard deviations."""


def is_blank(values: Array) -> Mask:
    """Which rows hold nothing but zeros, where few of the other rows have one."""
    empty = ~np.nan_to_num(values).any(axis=1)
    others = values[~empty]
    seldom = np.count_nonzero(others == 0, axis=0) <= len(others) / 4
    # A single measure, such as the volume of lesions, can truly be 0.
    return np.asarray(empty & (np.count_nonzero(values[:, seldom] == 0, axis=1) > 1))


def unlike_the_rest(values: Array) -> tuple[Mask, Mask]:
    """Which rows of (scans, features) are no brain like the others, and which may be none."""
    if len(values) < FEWEST or not (values := values[:, _mostly_measured(values)]).size:
        return np.zeros(len(values), dtype=bool), np.zeros(len(values), dtype=bool)
    sizes = np.abs(values)
    with np.errstate(all="ignore"):
        usual, upper = _quantiles(sizes, 0.5, 0.75)
        logs = np.log(np.maximum(sizes / usual, SMALLEST))
        quartiles = _quantiles(logs.T, 0.25, 0.75).T
        factor, rarity = np.exp(np.abs(quartiles - _median(quartiles))), _distance(quartiles)
        absurd = sizes > ABSURD * upper
        some = absurd.any(axis=0)
        # Positive measures have long upper tails, which their logarithms have not.
        positive = _quantiles(values[:, some], 0.1) > 0
        absurd[:, some] &= _distance(np.where(positive, logs[:, some], values[:, some])) > FAR
    factor /= 1 if values.shape[1] >= FEW_FEATURES else 2
    gross = absurd.any(axis=1) | ((factor > FACTOR) & (rarity > RARE)).any(axis=1)
    gross |= values.shape[1] >= MANY_FEATURES and _lacks_anatomy(values)
    doubtful = ((factor > DOUBTFUL_FACTOR) & (rarity > DOUBTFUL_RARE)).any(axis=1)
    return np.asarray(gross), np.asarray(doubtful & ~gross)


def _lacks_anatomy(values: Array) -> Mask:
    """Which rows hardly correlate with the median row, where all others do."""
    pattern = (median := _median(values)) - median.mean()
    centred = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    lengths = np.maximum(np.linalg.norm(centred, axis=1), np.finfo(float).tiny)
    likeness = centred @ pattern / lengths
    rare = _distance(likeness[:, None])[:, 0] > RARE
    return np.asarray(rare & (likeness < LIKENESS * np.median(likeness)))


def _mostly_measured(values: Array) -> Mask:
    """The columns with enough values, of which few are 0."""
    present = np.count_nonzero(~np.isnan(values), axis=0)
    return np.asarray((present >= FEWEST) & (np.count_nonzero(values == 0, axis=0) < present / 4))


def _distance(values: Array) -> Array:
    """Robust standard deviations from each column's median, or NaN where it hardly varies."""
    deviations = np.abs(values - _median(values))
    scale = _quantiles(deviations, 0.75) / QUARTILE_DEVIATION
    return deviations / np.where(scale > 0, scale, np.nan)


def _median(values: Array) -> Array:
    return np.asarray(_quantiles(values, 0.5)[0])


def _quantiles(values: Array, *shares: float) -> Array:
    """(shares, columns), without any NaN. NumPy's own goes through the columns one at a time."""
    places = np.outer(shares, np.count_nonzero(~np.isnan(values), axis=0) - 1)
    return np.take_along_axis(np.sort(values, axis=0), places.round().astype(int), axis=0)
