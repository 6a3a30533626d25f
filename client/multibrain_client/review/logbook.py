"""The ledger in plain words."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from multibrain_client.disclosure.history.ledger import (
    Closed,
    Entry,
    Grouped,
    LoggedRelease,
    Opened,
    Pinned,
    Refused,
    Released,
)
from multibrain_core.statistics.catalogue import DESCRIPTIONS


def narrate(entries: list[Entry], every_round: bool = False) -> Iterator[str]:
    """A line an event. Releases of one kind are added up, unless every round is asked for."""
    told = [e for e in entries if not isinstance(e, Pinned) or e.accepted]
    for are_releases, run in groupby(told, key=lambda entry: isinstance(entry, Released)):
        rounds = list(run)
        released = [entry for entry in rounds if isinstance(entry, Released)]
        if not are_releases:
            yield from (f"{_when(entry)}  {_event(entry)}" for entry in rounds)
            continue
        for batch in [[entry] for entry in released] if every_round else [released]:
            first, last = batch[0].round, batch[-1].round
            span = f"round {first}" if first == last else f"rounds {first} to {last}"
            yield f"{_when(batch[0])}  Released in {span}:"
            yield from _releases([release for entry in batch for release in entry.releases])


def _when(entry: Entry) -> str:
    return f"{entry.time:%Y-%m-%d %H:%M} UTC"


def _event(entry: Entry) -> str:
    match entry:
        case Opened(study=study, people=people, labelled=labelled):
            began = f"A study of {study.target!r} began, with {', '.join(study.all_methods)}."
            if not people:
                return f"{began} This site is too small to release anything."
            return (
                f"{began} {people} {'labelled' if labelled else 'unlabelled'} people contribute. "
                "Their number, and the columns' names and rough sizes, were released."
            )
        case Grouped(parts=parts):
            groups = defaultdict(list)
            for part in parts:
                groups[part.group].append(part.site)
            return "The groups are: " + "; ".join(map(", ".join, groups.values())) + "."
        case Pinned(accepted=accepted):
            return f"The operator accepted this: {accepted}"
        case Refused(statistic=statistic, detail=detail):
            return f"Refused {statistic or 'the study'}: {detail}"
    assert isinstance(entry, Closed)
    return "The study finished."


def _releases(releases: list[LoggedRelease]) -> Iterator[str]:
    kinds = defaultdict(list)
    for release in releases:
        kinds[release.statistic, release.masked].append(release)
    for (kind, masked), same in kinds.items():
        behind = min(release.total_people for release in same)
        how = f"masked, in totals of at least {behind} people" if masked else "not masked"
        times = f" in {len(same)} answers" if len(same) > 1 else ""
        yield f"    {DESCRIPTIONS.get(kind, kind)}"
        yield (
            f"      {sum(release.numbers for release in same):,} numbers{times}, on "
            f"{max(release.people for release in same)} people here, {how}."
        )
