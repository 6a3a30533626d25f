"""Put the labelled sites into groups: the sets whose totals may be read, and the folds."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from multibrain_core.errors import InputError
from multibrain_core.federation.arrangement import Arrangement
from multibrain_core.federation.roster import Part
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION, Policy
from multibrain_core.protocol.census import Contribution
from multibrain_core.study.schema import Study

GROUPS = 3

TARGET = 2
"""The columns that a target usually takes in a matrix."""

STARVED = 0.4
"""A grouping gives way if its smallest group has under this share of another's."""

Grouping = tuple[Part, ...]


def proposals(
    study: Study,
    sources: dict[str, Contribution],
    earlier: tuple[Arrangement, ...],
    admitted: set[str],
    columns: int,
    policy: Policy,
) -> tuple[list[Grouping], bool]:
    """The groupings to try in turn, and whether they are those of earlier studies."""
    lasting = {} if study.regroup else lasting_groups(earlier)
    coordinator = None if policy.open else study.coordinator
    own = set(lasting.get(coordinator or "", ()))
    if any(own.intersection(groups) for site, groups in lasting.items() if site != coordinator):
        raise InputError(
            f"The coordinator's site {coordinator!r} shared a group in an earlier study; "
            "set 'regroup = true' to give it one of its own."
        )
    if kept := list(continued(sources, lasting, admitted, columns, policy, coordinator)):
        return kept, True
    others = {site: each for site, each in sources.items() if site != coordinator} or sources
    fresh = groupings(others, columns + (len(study.classes) or TARGET), policy)
    for site in sources.keys() - others.keys():
        fresh = list(with_coordinator(fresh, site, sources[site].people))
    return fresh, False


def groupings(sources: dict[str, Contribution], dimensions: int, policy: Policy) -> list[Grouping]:
    """The groupings to try, best first, for a study that would like this many dimensions."""
    if policy.open and len(sources) > 1:
        sites = enumerate(sources.items())
        return [tuple(Part(site=site, group=g, people=each.people) for g, (site, each) in sites)]
    counts = (GROUPS, 2)
    candidates = [(_whole_sites(sources, n), n) for n in counts if len(sources) >= GROUPS]
    candidates += [(_split_sites(sources, n, policy), n) for n in counts]
    room = {grouping: _smallest(grouping, count) for grouping, count in candidates}
    # Splitting in two always has the most room, and is only a last resort.
    most = max(list(room.values())[:3])
    enough = min(PEOPLE_PER_DIMENSION * dimensions, STARVED * most)
    return sorted(filter(room.__getitem__, room), key=lambda grouping: room[grouping] < enough)


def with_coordinator(others: list[Grouping], site: str, people: int) -> Iterator[Grouping]:
    """Each grouping with the coordinator's own site, which hides nobody, alone or in no group."""
    for grouping in others:
        group = len({part.group for part in grouping})
        yield (*grouping, Part(site=site, group=group, people=people))
        yield grouping


def lasting_groups(earlier: tuple[Arrangement, ...]) -> dict[str, list[int]]:
    """Each site's groups, as of the last study in which it was a source.

    A site that has sat out the latest studies goes back to those whom it stood with before.
    """
    places: dict[str, list[int]] = {}
    first: dict[int, tuple[int, int]] = {}
    for arrangement in reversed(earlier):
        own = {part.site: arrangement.groups_of(part.site) for part in arrangement.parts}
        same: dict[int, int] = {}
        for site in sorted(own.keys() & places.keys(), reverse=True):
            same |= zip(own[site], places[site], strict=False)
        for group in sorted(arrangement.group_sizes):
            first[same.setdefault(group, len(first))] = arrangement.serial, group
        for site in own.keys() - places.keys():
            if own[site]:
                places[site] = list(dict.fromkeys(same[group] for group in own[site]))
    order = sorted(first, key=first.__getitem__)
    return {site: [order.index(group) for group in groups] for site, groups in places.items()}


def continued(
    sources: dict[str, Contribution],
    lasting: dict[str, list[int]],
    admitted: set[str],
    columns: int,
    policy: Policy,
    coordinator: str | None,
) -> Iterator[Grouping]:
    """Keep the earlier groups, since regrouping exposes single sites by subtraction (rule 4).

    Later sites form a further group once that would cut nobody's dimensions. Until then each
    waits, or if its operator has accepted what that exposes, joins the smallest group.
    """
    numbers = sorted({group for site in sources for group in lasting.get(site, ())})
    parts = [
        part
        for site, source in sources.items()
        if site in lasting
        for part in _dealt(site, source.people, [numbers.index(g) for g in lasting[site]])
    ]
    if len(numbers) < 2 or any(part.people < policy.min_subjects for part in parts):
        return
    sizes: Counter[int | None] = Counter()
    for part in [part for part in parts if part.site != coordinator] or parts:
        sizes[part.group] += part.people
    later = [
        Part(site=site, group=len(numbers), people=source.people)
        for site, source in sources.items()
        if site != coordinator and site not in lasting
    ]
    # A dry run knows newcomers' sizes only this roughly, and must come to the same groups.
    newcomers = sum(part.people - part.people % policy.min_subjects for part in later)
    if later and newcomers >= min(PEOPLE_PER_DIMENSION * (columns + TARGET), *sizes.values()):
        yield (*parts, *later)
    smallest = min(sizes, key=sizes.__getitem__)
    if joining := [part.replace(group=smallest) for part in later if part.site in admitted]:
        yield (*parts, *joining)
    yield tuple(parts)


def _dealt(site: str, people: int, groups: list[int]) -> list[Part]:
    share, spare = divmod(people, len(groups))
    return [Part(site=site, group=g, people=share + (i < spare)) for i, g in enumerate(groups)]


def _whole_sites(sources: dict[str, Contribution], count: int) -> Grouping:
    """From the largest site down, each joins the group that has least of what it brings."""
    known = [source.classes for source in sources.values() if source.classes]
    totals = np.sum(known, axis=0) + 1 if known else np.ones(1)
    rates = totals / totals.sum()
    filled = np.zeros((count, 1 + len(rates)))
    parts = []
    for site, source in sorted(sources.items(), key=lambda item: -item[1].people):
        classes = np.array(source.classes) if source.classes else source.people * rates
        brings = np.append(source.people, classes / rates / np.sqrt(len(rates)))
        group = int(np.argmin(filled @ brings))
        filled[group] += brings
        parts.append(Part(site=site, group=group, people=source.people))
    return tuple(sorted(parts, key=lambda part: part.site))


def _split_sites(sources: dict[str, Contribution], count: int, policy: Policy) -> Grouping:
    """Deal each site's people out to all groups, or if they are too few to the smallest."""
    filled = np.zeros(count, dtype=int)
    parts = []
    for site, source in sorted(sources.items(), key=lambda item: -item[1].people):
        enough = source.people >= count * max(policy.min_subjects, 3)
        groups = list(range(count)) if enough else [int(filled.argmin())]
        dealt = _dealt(site, source.people, groups)
        filled[groups] += [part.people for part in dealt]
        parts += dealt
    return tuple(sorted(parts, key=lambda part: part.site))


def _smallest(grouping: Grouping, count: int) -> int:
    return min(sum(p.people for p in grouping if p.group == group) for group in range(count))
