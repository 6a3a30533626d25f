"""A person's several scans: sessions inside IDs, and the order of sessions."""

import re
from collections import Counter
from collections.abc import Collection
from math import inf

from multibrain_core.errors import listed
from multibrain_core.study.column_names import canonical_level

Scan = tuple[str, str]
"""A person and a session."""

BASELINE = "baseline"

_BIDS = re.compile(r"(.+?)_ses-([^\W_]+)(?:[_.].*)?")
LONGITUDINAL = re.compile(r"(.+)\.long\.(.+)")
SESSION_WORD = (
    r"bl|baseline|sc|screening|pre|post|retest|rescan|(?:fu|follow[_-]?up)\d*"
    r"|(?:[mtvwy]|tp|mr|ses|session|visit|scan|run|time|timepoint|wave|month|year)[_-]?\d{1,3}"
    r"|(?:(?:mr|freesurfer\d*)_)?d\d{4}"  # OASIS-3's days from entry
)
_SUFFIXED = re.compile(rf"(.+?)[_. -]({SESSION_WORD})", re.IGNORECASE)

_EARLY = (re.compile(r"sc|scmri|screening"), re.compile(r"bl|base|baseline.*|pre|test"))
_LATE = re.compile(r"post|retest|rescan|fu|follow[ _-]?up")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ t]\d\d:\d\d(:\d\d)?)?")
_COUNT = re.compile(r"(\D*)(\d+(?:\.\d+(?![.\d]))?)(.*)")
_DAYS = {"d": 1, "day": 1, "w": 7, "week": 7, "m": 30.4, "month": 30.4, "y": 365, "year": 365}


def session_name(text: str) -> str:
    """A session's canonical name, which is the same for `ses-01` and `1`."""
    return canonical_level(canonical_level(text).removeprefix("ses-"))


def bids_scan(name: str) -> Scan | None:
    """The subject and session in a name such as `sub-01_ses-2`, if it is one."""
    found = _BIDS.fullmatch(name)
    return (found[1], session_name(found[2])) if found else None


def scans_in(ids: set[str]) -> tuple[dict[str, Scan], list[str]]:
    """The IDs that name a scan and not a person, and notes on them."""
    scans = {name: scan for name in ids if "_ses-" in name and (scan := bids_scan(name))}
    for name in ids - scans.keys():
        if found := LONGITUDINAL.fullmatch(name):
            session = session_name(found[1].removeprefix(found[2]).lstrip("_-. ")) or BASELINE
            scans[name] = scans[found[1]] = (found[2], session)
    endings = filter(None, map(_SUFFIXED.fullmatch, ids - scans.keys()))
    likely = {found[0]: (found[1], session_name(found[2])) for found in endings}
    counts = Counter(person for person, _ in likely.values())
    notes = []
    if not all(_plausible(stem, count, len(counts)) for stem, count in counts.items()):
        notes.append(f"IDs such as {min(likely)!r} were read as people, not as sessions of one.")
    elif len(counts) < len(likely) or not ids.isdisjoint(counts):
        scans |= likely
    if scans:
        notes.append(
            f"IDs such as {listed(sorted(scans)[:2])} were read as a person and a session; "
            "if each is a person, put session = [] under [columns] in site.toml."
        )
    return scans, notes


def _plausible(stem: str, scans: int, people: int) -> bool:
    """Whether a stem is a person's. KKI_M01 to KKI_M40 are forty men, not one man's months."""
    if any(map(str.isdigit, stem)):
        return scans <= max(people, 3)
    return scans <= min(people, 3)


def in_order(sessions: Collection[str]) -> list[str] | None:
    """Sessions from first to last, or None if their names do not settle the order."""
    times = {session: _time(session) for session in sessions}
    scales = {scale for scale, _ in times.values()}
    if len(scales - {"early"}) > 1 or "unknown" in scales or len(set(times.values())) < len(times):
        return None
    return sorted(times, key=lambda session: (times[session][0] != "early", times[session][1]))


def _time(session: str) -> tuple[str, float]:
    """A scale, and a place on it. Early sessions come before those of any scale."""
    for place, early in enumerate(_EARLY):
        if early.fullmatch(session):
            return "early", place
    if _LATE.fullmatch(session):
        return "late", inf
    if _ISO_DATE.fullmatch(session):
        return "date", float(re.sub(r"\D", "", session).ljust(14, "0"))
    if not (count := _COUNT.fullmatch(session)):
        return "unknown", 0
    unit = (count[1] + count[3]).strip("_- ").removesuffix("s")
    if unit in _DAYS:
        return "days", float(count[2]) * _DAYS[unit]
    return f"{count[1]}#{count[3]}", float(count[2])
