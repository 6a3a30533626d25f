"""Numbers of a known size as machine words, whose sums wrap around so that masks cancel.

This is `fixed_point` for long arrays: 16 to 64 bits a number in place of 256, for about the
precision of a float as wide. Arrays are taken a piece at a time, which stays in the cache.
"""

from collections.abc import Iterator
from functools import reduce
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from multibrain_core.values import VoxelArray

PIECE = 2**17


class Words(NamedTuple):
    """A fixed-point code for the terms of one total."""

    word: type[np.signedinteger]
    limit: float
    """On the size of each term."""
    room: float
    """On the size of the total, beyond which it would wrap around."""

    @property
    def step(self) -> float:
        return 2.0 ** (ceil(log2(self.room)) + 1 - np.iinfo(self.word).bits)

    def encode(self, numbers: VoxelArray) -> VoxelArray:
        words, gain = np.empty(numbers.shape, self.word), 1 / self.step
        for piece, out in _pieces(numbers, words):
            if not -self.limit < piece.min() <= piece.max() < self.limit:
                raise OverflowError("a number is not finite, or over the limit")
            np.multiply(piece, gain, out=out, casting="unsafe")
        return words

    def total(self, terms: list[VoxelArray]) -> VoxelArray:
        """The sum, in floats at least as wide as the words."""
        numbers = np.empty(terms[0].shape, np.float64 if self.word is np.int64 else np.float32)
        for out, *pieces in _pieces(numbers, *terms):
            np.multiply(reduce(np.add, pieces), self.step, out=out, dtype=out.dtype)
        return numbers


def _pieces(*arrays: VoxelArray) -> Iterator[list[VoxelArray]]:
    if len({each.shape for each in arrays}) > 1:
        raise ValueError("expected arrays of one shape")
    flat = [each.reshape(-1) for each in arrays]
    for first in range(0, len(flat[0]), PIECE):
        yield [each[first : first + PIECE] for each in flat]
