"""Ranks, as `scipy.stats` gives them. That package takes as long to import as pandas."""

import numpy as np

from multibrain_core.values import Array


def ranks(columns: Array) -> Array:
    """Each value's rank in its column, from 1. Ties share their mean; a NaN spoils the column."""
    order = np.argsort(columns, axis=0)
    ordered = np.take_along_axis(columns, order, axis=0)
    place = np.arange(1, len(columns) + 1).reshape(-1, *[1] * (columns.ndim - 1))
    starts = np.ones(columns.shape, bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    first = np.maximum.accumulate(starts * place)
    last = np.minimum.accumulate(np.where(np.roll(starts, -1, axis=0), place, np.inf)[::-1])[::-1]
    found = np.empty(columns.shape)
    np.put_along_axis(found, order, (first + last) / 2, axis=0)
    return np.where(np.isnan(ordered[-1:]), np.nan, found)
