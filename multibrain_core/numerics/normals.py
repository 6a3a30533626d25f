"""Seeded normal deviates and samples that no release of NumPy can change.

NumPy promises that PCG64's words stay the same, but not what `standard_normal` makes of them. A
site that sketched its people with other coefficients after an upgrade would release new equations
in the same rows. This is Marsaglia and Tsang's ziggurat (2000), reading the words as NumPy 2 does.
"""

from math import erfc, exp, log, log1p, pi, sqrt

import numpy as np

from multibrain_core.values import Array, Indices

LAYERS = 256
TAIL = 3.6541528853610088
"""Where the tail begins, if that many layers of equal area are to cover the density."""


def _widths() -> Array:
    """The base layer's width with its tail, and then each other layer's, from the top down."""
    area = TAIL * exp(-(TAIL**2) / 2) + sqrt(pi / 2) * erfc(TAIL / sqrt(2))
    widths = [TAIL]
    while len(widths) < LAYERS - 1:
        widths.append(sqrt(-2 * log(area / widths[-1] + exp(-(widths[-1] ** 2) / 2))))
    return np.array([area / exp(-(TAIL**2) / 2), *reversed(widths)])


WIDTH = _widths()
COVERED = np.array([TAIL, 0, *WIDTH[1:-1]])
"""How far each layer lies wholly under the density."""


def sample_of(seed: int, population: int, count: int) -> Indices:
    """Some of the numbers below `population`, in order, drawn without replacement."""
    return np.sort(np.argpartition(np.random.PCG64(seed).random_raw(population), count)[:count])


def normals(seed: int, count: int) -> Array:
    """The first `count` standard normal deviates of this seed."""
    words = np.random.PCG64(seed).random_raw(2 * count + 64)  # About 1.02 a deviate are used.
    layer, uniform = words % LAYERS, (words >> 11) / 2**53
    x = (words >> 9) % 2**52 / 2**52 * WIDTH[layer]
    negative, kept = (words >> 8) % 2 == 1, np.ones(len(words), bool)
    for i in np.flatnonzero(x >= COVERED[layer]).tolist():
        if not kept[i]:
            continue
        if np.count_nonzero(kept[:i]) >= count:
            break
        if layer[i]:
            top, bottom = (exp(-(edge[layer[i]] ** 2) / 2) for edge in (COVERED, WIDTH))
            kept[i] = bottom + (top - bottom) * uniform[i + 1] < exp(-(x[i] ** 2) / 2)
            kept[i + 1] = False
        else:
            j = i + 1
            while -2 * log1p(-uniform[j + 1]) <= (beyond := -log1p(-uniform[j]) / TAIL) ** 2:
                j += 2
            x[i], negative[i], kept[i + 1 : j + 2] = TAIL + beyond, (words[i] >> 17) % 2, False
    return np.where(negative, -x, x)[kept][:count]
