"""Numbers of a known size as machine words, whose sums wrap around so that masks cancel.

This is `fixed_point` for long arrays: an eighth of the bytes, for the precision of single floats.
"""

from math import ceil, log2

import numpy as np

from multibrain_core.values import Bulk


def step(word: type[np.signedinteger], limit: float, terms: int) -> float:
    """The power of two at which this many terms, each under the limit, cannot wrap around."""
    return 2.0 ** (ceil(log2(limit * terms)) + 1 - np.iinfo(word).bits)


def encode(numbers: Bulk, word: type[np.signedinteger], limit: float, terms: int) -> Bulk:
    if not -limit < numbers.min(initial=0) <= numbers.max(initial=0) < limit:
        raise OverflowError("a number is not finite, or over the limit")
    words = np.empty(numbers.shape, word)
    return np.multiply(numbers, 1 / step(word, limit, terms), out=words, casting="unsafe")


def total(terms: list[Bulk], limit: float) -> Bulk:
    """The sum, in floats as wide as the words."""
    words = terms[0] + terms[1] if len(terms) > 1 else terms[0]
    for term in terms[2:]:
        words += term
    return np.multiply(words, step(words.dtype.type, limit, len(terms)), dtype=f"f{words.itemsize}")
