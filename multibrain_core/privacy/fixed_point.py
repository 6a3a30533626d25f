"""Numbers as integers modulo 2¹⁹², in which masks cancel exactly.

An integer is four limbs of 48 bits, least significant first, so a limb is exact as a float64 and
thousands can be added in an int64 before carrying. The binary point is in the middle: steps of
1e-29 keep every digit of a float64 above 1e-13.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from multibrain_core.values import Array

Limbs = NDArray[np.int64]

LIMBS = 4
BITS = 48
LIMB_MASK = 2**BITS - 1
LIMIT = 2.0**80
"""Numbers are smaller than this, so that the total of up to `MOST_TERMS` cannot wrap around."""
MOST_TERMS = 2**14

_PLACES = 2.0 ** (BITS * (np.arange(LIMBS) - LIMBS // 2))[:, None]


def encode(numbers: Array) -> Limbs:
    """(LIMBS, n) signed limbs, not yet carried."""
    if not np.all(np.abs(numbers) < LIMIT):
        raise OverflowError("a number is not finite, or too large for fixed point")
    limbs = np.trunc(numbers / _PLACES)
    limbs[:-1] -= limbs[1:] * 2.0**BITS
    return limbs.astype(np.int64)


def carry(limbs: Limbs) -> Limbs:
    """The same integers with every limb in [0, 2⁴⁸)."""
    limbs = limbs.copy()
    for place in range(LIMBS - 1):
        limbs[place + 1] += limbs[place] >> BITS
    limbs &= LIMB_MASK
    return limbs


def decode(limbs: Limbs) -> Array:
    """The floats that these fixed-point limbs stand for."""
    sign = np.where(carry(limbs)[-1] >> (BITS - 1), -1, 1)
    return sign * np.sum(carry(sign * limbs) * _PLACES, axis=0)


def total(terms: list[Array]) -> Array:
    """Add carried limbs that travelled as floats, and decode the sum."""
    if len(terms) > MOST_TERMS:
        raise OverflowError(f"at most {MOST_TERMS} sites can add to a total")
    return decode(reduce(np.add, (term.astype(np.int64) for term in terms)))
