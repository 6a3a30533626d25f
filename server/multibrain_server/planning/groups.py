"""Put the labelled sites into groups: the sets whose totals may be read, and the folds."""

from collections.abc import Iterator

import numpy as np

from multibrain_core.federation.roster import Part
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION, Policy
from multibrain_core.protocol.census import Contribution

GROUPS = 3

STARVED = 0.4
"""A grouping gives way if its smallest group has under this share of another's."""

Grouping = tuple[Part, ...]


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


def continued(
    sources: dict[str, Contribution], earlier: Grouping, policy: Policy, coordinator: str | None
) -> Iterator[Grouping]:
    """Keep the earlier groups, since regrouping exposes single sites by subtraction (rule 4).

    Later sites form a further group once they are enough, and until then are left out.
    """
    kept = [part for part in earlier if part.site in sources]
    numbers = sorted({part.group for part in kept if part.group is not None})
    parts: list[Part] = []
    for site, source in sources.items():
        if groups := [
            numbers.index(p.group) for p in kept if p.site == site and p.group is not None
        ]:
            parts += _dealt(site, source.people, groups)
    if len(numbers) < 2 or any(part.people < policy.min_subjects for part in parts):
        return
    later = [
        Part(site=site, group=len(numbers), people=source.people)
        for site, source in sources.items()
        if site != coordinator and all(part.site != site for part in parts)
    ]
    others = tuple(part for part in parts if part.site != coordinator) or tuple(parts)
    smallest = min(sum(p.people for p in others if p.group == part.group) for part in others)
    if sum(part.people for part in later) >= STARVED * smallest:
        yield (*parts, *later)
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
