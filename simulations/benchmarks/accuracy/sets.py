"""The five public sets of age and cortical thickness, and small federations of their sites."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from benchmarks.studies import Tables, public

SETS = {
    "abide": "ABIDE",
    "fcon1000": "FCON1000",
    "antsxnet": "ANTsXNet",
    "desikan": "Desikan adults",
    "ixi": "IXI",
}

SIZES, DRAWS = range(3, 7), 6


def federations(name: str, seed: int = 0) -> Iterator[Tables]:
    """DRAWS random federations of each of SIZES, or all that a set of few sites has."""
    rng = np.random.default_rng(seed)
    tables = {site: table for site, table in public(name).items() if len(table) >= 10}
    for size in SIZES:
        possible = list(combinations(tables, size))
        for pick in rng.permutation(len(possible))[:DRAWS]:
            yield {site: tables[site] for site in possible[pick]}
