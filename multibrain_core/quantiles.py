"""Quantiles of each column of a matrix. A sort is several times faster than NumPy's selection."""

from math import ceil, floor

import numpy as np

from multibrain_core.values import Array


def quantile(rows: Array, share: float) -> Array:
    """`np.quantile` of each column, for finite numbers."""
    ordered, place = np.sort(rows, axis=0), share * (len(rows) - 1)
    low, high = ordered[floor(place)], ordered[ceil(place)]
    return np.asarray(low + (high - low) * (place % 1))


def median(rows: Array) -> Array:
    """The middle value of each column, or the mean of the two."""
    return quantile(rows, 0.5)


def low_median(rows: Array) -> Array:
    """The middle value of each column, or the lower of the two."""
    return np.asarray(np.sort(rows, axis=0)[(len(rows) - 1) // 2])
