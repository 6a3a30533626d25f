"""Recognise the people of earlier studies by their measurements, and failing that by their IDs."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from multibrain_client.disclosure.history.footprint import (
    DIGEST_BYTES,
    RECOGNISING,
    Footprint,
    Measurements,
)

CLOSE, AGREEING = 0.1, 2 / 3
"""Two rows are one person's if this share of their features are within that many median
deviations, which allows for a file saved with fewer digits and for some corrected cells."""


class Recognised(NamedTuple):
    """Who a study's people are."""

    tokens: tuple[str, ...]
    doubtful: set[str]
    """Earlier people who seem gone, but could be among the newcomers for all that can be told."""


def recognise(now: Measurements, earlier: Sequence[Footprint]) -> Recognised:
    """Give each person the token that they had before, or a new one."""
    found: dict[int, str] = {}
    taken: set[str] = set()
    comparable: set[str] = set()

    def assign(row: int, token: str) -> None:
        if row not in found and token not in taken:
            found[row] = token
            taken.add(token)

    for footprint in reversed(earlier):
        pairs = list(_agreeing(now, footprint.measurements))
        comparable.update(footprint.tokens if pairs else ())
        for row, other in pairs:
            assign(row, footprint.tokens[other])
    for footprint in reversed(earlier):
        for row, other in _same_id(now, footprint.measurements):
            assign(row, footprint.tokens[other])

    known = {token for footprint in earlier for token in footprint.tokens}
    doubtful = known - taken - comparable if len(found) < len(now.ids) else set()
    for row, token in enumerate(now.ids):
        while row not in found and (token in known or token in taken):
            # Renumbering has given a newcomer an earlier person's ID.
            token = sha256(token.encode()).digest()[:DIGEST_BYTES].hex()
        assign(row, token)
    return Recognised(tuple(found[row] for row in range(len(now.ids))), doubtful)


def _same_id(now: Measurements, before: Measurements) -> list[tuple[int, int]]:
    place = {name: row for row, name in enumerate(before.ids)}
    return [(row, place[name]) for row, name in enumerate(now.ids) if name in place]


def _agreeing(now: Measurements, before: Measurements) -> Iterator[tuple[int, int]]:
    """The pairs of rows that agree: those with one ID first, and then the closest first."""
    names = [name for name in before.feature_names if name in now.place]
    theirs = before.filled[:, [before.place[name] for name in names]]
    spread = np.median(np.abs(theirs - np.median(theirs, axis=0)), axis=0)
    varying = np.flatnonzero(spread)
    if not len(varying) or not now.ids:
        return
    used = varying[:: -(-len(varying) // RECOGNISING)]
    ours = now.filled[:, [now.place[names[index]] for index in used]] / spread[used]
    theirs = theirs[:, used] / spread[used]
    distances, nearest = KDTree(theirs).query(ours, p=1)
    closest = [(row, nearest[row]) for row in np.argsort(distances)]
    for row, other in _same_id(now, before) + closest:
        if np.mean(np.abs(ours[row] - theirs[other]) <= CLOSE) >= AGREEING:
            yield int(row), int(other)
