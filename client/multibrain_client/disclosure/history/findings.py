"""Rule 4: what a study would expose of a site's people, beside the totals that have left before."""

from collections.abc import Iterator, Sequence
from itertools import compress
from math import lcm
from typing import NamedTuple

import numpy as np

from multibrain_client.disclosure.history.footprint import Earlier, Footprint, Measurements
from multibrain_core.federation.arrangement import Arrangement
from multibrain_core.privacy.identifying_columns import relations
from multibrain_core.privacy.refusal import Concern
from multibrain_core.privacy.small_sets import (
    few_combined,
    nearest_columns,
    off_the_line,
    off_the_plane,
    small_differences,
)
from multibrain_core.values import Array, Indices, Mask


class Finding(NamedTuple):
    """Whom a study would expose, and beside which earlier one."""

    concern: Concern
    earlier: str
    people: int
    who: tuple[str, ...]
    """Their tokens, or the names of their sites."""
    columns: tuple[str, ...] = ()


def among_people(now: Footprint, earlier: Sequence[Earlier], minimum: int) -> Iterator[Finding]:
    """Sets that differ by too few people, then corrected or copied columns, then all the rest."""
    footprints = [each.footprint for each in earlier]
    tokens = sorted({token for each in (now, *footprints) for token in each.tokens})
    place = {token: row for row, token in enumerate(tokens)}

    def spread(footprint: Footprint, weights: Array) -> Array:
        everyone = np.zeros((len(tokens), weights.shape[1]))
        everyone[[place[token] for token in footprint.tokens]] = weights
        return everyone

    def finding(concern: Concern, within: Mask, index: int) -> Finding:
        who = tuple(compress(tokens, within))
        return Finding(concern, earlier[index].study, len(who), who)

    sets = [(spread(each, each.sets), each.limit) for each in footprints]
    ones = np.ones(len(tokens))
    for found in small_differences(spread(now, now.sets), now.limit, sets, ones):
        yield finding(Concern.PEOPLE, *found)
    yield from _changed_cells(now, earlier, minimum)
    weights = [spread(each, each.weights) for each in footprints]
    for found in few_combined(spread(now, now.weights), weights, minimum):
        yield finding(Concern.COMBINED, *found)


def among_sites(
    now: Arrangement, earlier: Sequence[Arrangement], coordinator: str | None
) -> Iterator[Finding]:
    """The sites whose totals would follow from the groups', and be too many for their people."""
    splits = (len(each.groups_of(part.site)) for each in (*earlier, now) for part in each.parts)
    shares = lcm(*filter(None, splits))
    people = {site: n for each in (*earlier, now) for site, n in each.site_sizes.items()}
    sites = np.repeat(list(people), shares)
    sizes = np.repeat([0 if site == coordinator else n for site, n in people.items()], shares)

    def groups(arrangement: Arrangement) -> Array:
        own = (arrangement.groups_of(site) or [-1] for site in people)
        dealt = [each[share % len(each)] for each in own for share in range(shares)]
        return np.equal.outer(dealt, list(arrangement.group_sizes)).astype(float)

    def everyone(arrangement: Arrangement) -> Array:
        return groups(arrangement).sum(axis=1, keepdims=True)

    for sets, limit, before in (
        (groups(now), now.behind_matrix, [(groups(e), e.behind_matrix) for e in earlier]),
        (everyone(now), now.behind_basis, [(everyone(e), e.behind_basis) for e in earlier]),
    ):
        for within, index in small_differences(sets, limit, before, sizes / shares):
            who = tuple(sorted(set(sites[within].tolist()) - {coordinator}))
            yield Finding(Concern.SITES, earlier[index].study, sum(sizes[within]) // shares, who)


def past_the_dimensions(now: Footprint, earlier: Sequence[Earlier]) -> Iterator[Finding]:
    """Matrices of overlapping features piece together a larger one, which rule 2 must allow too."""
    own = now.measurements
    spaces = {_space(now): now.dimensions}
    for study, footprint, _ in earlier:
        shared = footprint.dimensions and not set(footprint.tokens).isdisjoint(now.tokens)
        if shared and not set(own.feature_names).isdisjoint(footprint.measurements.feature_names):
            if _space(footprint) == _space(now):
                return
            spaces[_space(footprint)], last = footprint.dimensions, study
    features = {name for names, _ in spaces for name in names}
    if len(spaces) > 1 and min(len(features), sum(spaces.values())) > now.room:
        yield Finding(Concern.DIMENSIONS, last, len(now.tokens), now.tokens, own.feature_names)


def _space(footprint: Footprint) -> tuple[tuple[str, ...], bool]:
    """What decides a study's predictors. People under new IDs draw a new sketch for the basis."""
    own = footprint.measurements
    return own.feature_names, own.ids != footprint.tokens and footprint.dimensions < own.features


def _changed_cells(now: Footprint, earlier: Sequence[Earlier], minimum: int) -> Iterator[Finding]:
    """A column is no news if an earlier study had it just so, for all the people in question."""
    own, place = now.measurements, {token: row for row, token in enumerate(now.tokens)}
    unchanged, changes = [], []
    for study, before, read in earlier if now.summed else ():
        rows = np.array([place.get(token, -1) for token in before.tokens])
        if before.summed and len(ours := rows[rows >= 0]) > 2:
            used = set(before.measurements.feature_names) - set(before.unused)
            copies, cells = _compare(own, ours, read().only(used, rows >= 0), minimum)
            changed = np.where(np.isin(own.names, before.unused), 0, cells.sum(axis=0))
            unchanged.append((ours, copies & ~cells.any(axis=0)))
            if (few := (changed > 0) & (changed < min(now.limit, before.limit))).any():
                changes.append((study, ours, cells & few))
    for study, ours, cells in changes:
        cells &= ~np.any([same for rows, same in unchanged if np.isin(ours, rows).all()], axis=0)
        if who := tuple(sorted(now.tokens[row] for row in ours[cells.any(axis=1)])):
            names = tuple(own.names[column] for column in np.flatnonzero(cells.any(axis=0)))
            yield Finding(Concern.VALUES, study, len(who), who, names)


def _compare(
    now: Measurements, ours: Indices, before: Measurements, minimum: int
) -> tuple[Mask, Mask]:
    """Which columns are versions of earlier ones, and the cells in which they differ from them."""
    columns, earlier = now.filled[ours], before.filled
    original = np.array([before.place.get(name, -1) for name in now.names], dtype=int)
    cells = columns != earlier[:, original]
    features = np.arange(len(original)) < now.features
    copies = (original >= 0) & (features | ~cells.any(axis=0))
    if len(others := np.flatnonzero(~copies)):
        cells[:, others] = False
        alike, original[others] = nearest_columns(columns[:, others], earlier)
        others, most = others[alike], min(minimum - 1, len(ours) // 3)
        found = off_the_line(columns[:, others], earlier[:, original[others]], most)
        copies[others], cells[:, others] = found
    cells &= ~(now.missing[ours] & before.missing[:, original])
    gone = [before.place[name] for name in before.feature_names if name not in now.place]
    if gone and np.any(new := features & ~copies):
        # A total may come in one study and its parts in another.
        both = np.hstack([columns[:, : now.features], earlier[:, gone]])
        for relation in relations(both, minimum):
            if max(relation) >= now.features:
                parts = [column for column in relation if column < now.features and new[column]]
                cells[:, parts] |= off_the_plane(both[:, relation])[:, None]
    return copies, cells
