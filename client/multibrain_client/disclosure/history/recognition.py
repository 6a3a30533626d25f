"""Recognise the people of earlier studies by their measurements, and failing that by their IDs."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import scipy

from multibrain_client.disclosure.history.footprint import (
    DIGEST_BYTES,
    RECOGNISING,
    Earlier,
    Measurements,
)
from multibrain_core.values import Indices

CLOSE, AGREEING = 0.1, 2 / 3
"""Two rows are one person's if this share of their features are within that many median
deviations, which allows for a file saved with fewer digits and for some corrected cells."""


class Recognised(NamedTuple):
    """Who a study's people are."""

    tokens: tuple[str, ...]
    doubtful: set[str]
    """Earlier people who seem gone, but could be among the newcomers for all that can be told."""


def recognise(now: Measurements, earlier: Sequence[Earlier]) -> Recognised:
    """Give each person the token that they had before, or a new one."""
    found: dict[int, str] = {}
    taken: set[str] = set()
    comparable: set[str] = set()

    def assign(row: int, token: str) -> None:
        if row not in found and token not in taken:
            found[row] = token
            taken.add(token)

    for _, footprint, read in reversed(earlier):
        if len(found) < len(now.ids) and not taken.issuperset(footprint.tokens):
            known_already = _same([found.get(row) for row in range(len(now.ids))], footprint.tokens)
            pairs = _agreeing(now, read(), known_already)
            comparable.update(footprint.tokens if len(pairs) else ())
            for row, other in pairs.tolist():
                assign(row, footprint.tokens[other])
    for _, footprint, _ in reversed(earlier) if len(found) < len(now.ids) else ():
        for row, other in _same(now.ids, footprint.measurements.ids).tolist():
            assign(row, footprint.tokens[other])

    known = {token for each in earlier for token in each.footprint.tokens}
    doubtful = known - taken - comparable if len(found) < len(now.ids) else set()
    for row, token in enumerate(now.ids):
        while row not in found and (token in known or token in taken):
            # Renumbering has given a newcomer an earlier person's ID.
            token = sha256(token.encode()).digest()[:DIGEST_BYTES].hex()
        assign(row, token)
    return Recognised(tuple(found[row] for row in range(len(now.ids))), doubtful)


def _same(ours: Sequence[str | None], theirs: Sequence[str]) -> Indices:
    """(pairs, 2): the places of the names that both lists have."""
    place: dict[str | None, int] = {name: row for row, name in enumerate(theirs)}
    pairs = [(row, place[name]) for row, name in enumerate(ours) if name in place]
    return np.array(pairs, dtype=int).reshape(-1, 2)


def _agreeing(now: Measurements, before: Measurements, known: Indices) -> Indices:
    """The pairs of rows that agree: those known or with one ID first, and then the closest."""
    names = [name for name in before.feature_names if name in now.place]
    theirs = before.filled[:, [before.place[name] for name in names]]
    some = theirs[:: len(theirs) // 1000 + 1]
    spread = np.median(np.abs(some - np.median(some, axis=0)), axis=0)
    if not len(varying := np.flatnonzero(spread)):
        return known[:0]
    used = varying[:: -(-len(varying) // RECOGNISING)]
    ours = now.filled[:, [now.place[names[index]] for index in used]] / spread[used]
    theirs = theirs[:, used] / spread[used]

    def agreeing(pairs: Indices) -> Indices:
        close = np.abs(ours[pairs[:, 0]] - theirs[pairs[:, 1]]) <= CLOSE
        return pairs[close.mean(axis=1) >= AGREEING]

    pairs = agreeing(np.vstack([known, _same(now.ids, before.ids)]))
    rows = np.setdiff1d(np.arange(len(ours)), pairs[:, 0])
    others = np.setdiff1d(np.arange(len(theirs)), pairs[:, 1])
    if not (len(rows) and len(others)):
        return pairs
    distances, nearest = scipy.spatial.KDTree(theirs[others]).query(ours[rows], p=1, eps=1)
    closest = np.column_stack([rows, others[nearest]])[np.argsort(distances)]
    return np.vstack([pairs, agreeing(closest)])
