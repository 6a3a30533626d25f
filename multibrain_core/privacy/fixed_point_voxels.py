"""Numbers of a known size as machine words, whose sums wrap around so that masks cancel.

This is `fixed_point` for long arrays: an eighth of the bytes, for the precision of single floats.
Arrays are taken a row at a time, which stays in the processor's cache.
"""

from functools import reduce
from math import ceil, log2

import numpy as np

from multibrain_core.values import VoxelArray


def step(word: type[np.signedinteger], limit: float, terms: int) -> float:
    """The power of two at which this many terms, each under the limit, cannot wrap around."""
    return 2.0 ** (ceil(log2(limit * terms)) + 1 - np.iinfo(word).bits)


def encode(
    numbers: VoxelArray, word: type[np.signedinteger], limit: float, terms: int
) -> VoxelArray:
    """Numbers within ±`limit` as fixed-point words, with room for a sum of `terms` of them."""
    words, gain = np.empty(numbers.shape, word), 1 / step(word, limit, terms)
    for row, out in zip(np.atleast_2d(numbers), np.atleast_2d(words), strict=True):
        if not -limit < row.min(initial=0) <= row.max(initial=0) < limit:
            raise OverflowError("a number is not finite, or over the limit")
        np.multiply(row, gain, out=out, casting="unsafe")
    return words


def total(terms: list[VoxelArray], limit: float) -> VoxelArray:
    """The sum, in floats as wide as the words."""
    first = terms[0]
    numbers = np.empty(first.shape, f"f{first.itemsize}")
    unit = step(first.dtype.type, limit, len(terms))
    for out, *rows in zip(*map(np.atleast_2d, (numbers, *terms)), strict=True):
        np.multiply(reduce(np.add, rows), unit, out=out, dtype=out.dtype)
    return numbers
