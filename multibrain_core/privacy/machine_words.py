"""Numbers of a known size as machine words, whose sums wrap around so that masks cancel.

This is `fixed_point` for long arrays: 32 or 64 bits a number in place of 256, for about the
precision of a float as wide. Arrays are taken a piece at a time, which stays in the cache.
"""

from collections.abc import Iterator
from functools import reduce
from math import ceil, log2

import numpy as np

from multibrain_core.values import VoxelArray

PIECE = 2**17


def step(word: type[np.signedinteger], limit: float, terms: int) -> float:
    """The power of two at which this many terms, each under the limit, cannot wrap around."""
    return 2.0 ** (ceil(log2(limit * terms)) + 1 - np.iinfo(word).bits)


def encode(
    numbers: VoxelArray, word: type[np.signedinteger], limit: float, terms: int
) -> VoxelArray:
    """Numbers within ±`limit` as fixed-point words, with room for a sum of `terms` of them."""
    words, gain = np.empty(numbers.shape, word), 1 / step(word, limit, terms)
    for piece, out in _pieces(numbers, words):
        if not -limit < piece.min() <= piece.max() < limit:
            raise OverflowError("a number is not finite, or over the limit")
        np.multiply(piece, gain, out=out, casting="unsafe")
    return words


def total(terms: list[VoxelArray], limit: float) -> VoxelArray:
    """The sum, in floats as wide as the words."""
    first = terms[0]
    numbers = np.empty(first.shape, f"f{first.itemsize}")
    unit = step(first.dtype.type, limit, len(terms))
    for out, *pieces in _pieces(numbers, *terms):
        np.multiply(reduce(np.add, pieces), unit, out=out, dtype=out.dtype)
    return numbers


def _pieces(*arrays: VoxelArray) -> Iterator[list[VoxelArray]]:
    if len({each.shape for each in arrays}) > 1:
        raise ValueError("expected arrays of one shape")
    flat = [each.reshape(-1) for each in arrays]
    for first in range(0, len(flat[0]), PIECE):
        yield [each[first : first + PIECE] for each in flat]
