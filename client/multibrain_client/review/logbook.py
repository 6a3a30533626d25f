"""The ledger in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from multibrain_client.disclosure.history.entries import (
    Accepted,
    Audited,
    Closed,
    Drawn,
    Entry,
    Grouped,
    LoggedRelease,
    Opened,
    Pinned,
    Refused,
    Released,
    Spent,
    Waiting,
)
from multibrain_client.disclosure.history.exposure import sentences
from multibrain_client.review.protection import cost
from multibrain_core.errors import listed
from multibrain_core.privacy.refusal import Concern
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.statistics.catalogue import DESCRIPTIONS

OFFERS = {
    Concern.SITES: "This site is in no site group. `multibrain site accept` lets it join one.",
    Concern.GRADIENTS: "Few gradients are left to this site. `multibrain site accept` renews them.",
}


def overview(entries: list[Entry]) -> Iterator[str]:
    """A table with one line for each run of a study."""
    rows = [("Began", "Study", "People", "Role", "Numbers released", "Accepted", "End")]
    starts = [place for place, entry in enumerate(entries) if isinstance(entry, Opened)]
    for before, start, stop in zip([0, *starts], starts, [*starts[1:], None], strict=False):
        opened, *later = entries[start:stop]
        assert isinstance(opened, Opened)
        numbers = sum(r.numbers for e in later if isinstance(e, Released) for r in e.releases)
        role = "labelled" if opened.labelled else "unlabelled" if opened.people else "too small"
        accepted = "yes" if any(map(_accepts, entries[before:start])) else ""
        end = "finished" if any(isinstance(each, Closed) for each in later) else "unfinished"
        name, people = study_name(opened.study), str(opened.people)
        rows.append((_when(opened), name, people, role, f"{numbers:,}", accepted, end))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if starts else ():
        cells = zip(row, "<<><><<", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def narrate(entries: list[Entry], every_round: bool = False) -> Iterator[str]:
    """The entries as lines of text. Releases of one kind are added up, or else told by round."""
    told = [e for e in entries if not isinstance(e, Pinned | Audited | Drawn) or _accepts(e)]
    for are_releases, run in groupby(told, key=lambda entry: isinstance(entry, Released | Spent)):
        rounds = list(run)
        spent = [entry for entry in rounds if isinstance(entry, Spent)]
        released = [entry for entry in rounds if isinstance(entry, Released)]
        if not are_releases:
            for entry in rounds:
                yield f"{_when(entry)}  {_event(entry)}"
                if isinstance(entry, Opened) and entry.census:
                    yield from (f"    {line}" for line in _census(entry.census))
            continue
        for batch in filter(None, [[entry] for entry in released] if every_round else [released]):
            first, last = batch[0].round, batch[-1].round
            span = f"round {first}" if first == last else f"rounds {first} to {last}"
            yield f"{_when(batch[0])}  Released in {span}:"
            yield from _releases([release for entry in batch for release in entry.releases])
        if spent:
            yield f"    The totals with noise cost each person at most ε = {cost(spent):.2f}."


def _accepts(entry: Entry) -> bool:
    return isinstance(entry, Accepted) or (isinstance(entry, Pinned) and bool(entry.accepted))


def _when(entry: Entry) -> str:
    return f"{entry.time:%Y-%m-%d %H:%M} UTC"


def _event(entry: Entry) -> str:
    match entry:
        case Opened(study=study, people=people, labelled=labelled):
            began = f"A study began, to {study.purpose}."
            if people:
                kind = "labelled people" if labelled else "unlabelled people"
                began += f" {people} {kind if study.target else 'people'} contribute."
            else:
                began += " This site is too small to release any statistic."
            if study.protected:
                began += f" {study.target!r} was protected by noise."
            elif study.release == "exact" and study.clinical:
                began += f" The release was exact, with no noise on {listed(study.clinical)}."
            return began
        case Grouped(parts=parts):
            groups = defaultdict(list)
            for part in (part for part in parts if part.group is not None):
                groups[part.group].append(part.site)
            return "The groups are: " + "; ".join(map(", ".join, groups.values())) + "."
        case Pinned(accepted=accepted):
            return f"The operator accepted this: {accepted}"
        case Accepted(exposures=exposures):
            return " ".join(["The operator accepted this:", *sentences(exposures)])
        case Waiting(exposures=offers):
            return " ".join(OFFERS[Concern[offer.concern]] for offer in offers)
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


def _census(census: Census) -> Iterator[str]:
    def counted(pairs: Iterable[tuple[object, object]]) -> str:
        return ", ".join(f"{name!r}: {value}" for name, value in pairs)

    yield "Its census released the site's name, policy and public key."
    if census.earlier:
        yield f"The site groups of: {listed(each.study for each in census.earlier)}."
    if not (own := census.contribution):
        return
    left_out = ((why, "a few" if n is None else n) for why, n in own.left_out.items())
    lines = {
        "People in each class": ", ".join(map(str, own.classes or ())),
        "People on each scanner": ", ".join(map(str, own.scanners)),
        "People left out": counted(left_out),
        "Names of features": listed(own.features, 8),
        "Names of levels": counted((name, listed(each, 50)) for name, each in own.levels.items()),
        "Rough sizes of": listed(own.sizes, 8),
        "Processing": counted((step, repr(text)) for step, text in own.processing.items()),
        "Grid of the images": str(own.geometry or ""),
    }
    yield from (f"{name}: {text}." for name, text in lines.items() if text)
