"""Which values belong to a person, and which to one of their sessions."""

from collections.abc import Iterator

import numpy as np

from multibrain_client.data.measures import is_age
from multibrain_client.reading.formats.table import as_texts
from multibrain_client.reading.tables.choice import Choice
from multibrain_client.reading.tables.parts import Column, TablePart


def by_level(parts: list[TablePart], choice: Choice) -> tuple[list[TablePart], list[str]]:
    """The parts with each value at the level where it applies, and notes on what that changed."""
    notes: list[str] = []
    own = {c.key: p for p in parts if _is_sessions_file(p) for c in p.columns if c.filled.any()}
    if not any(part.answers and part.scans for part in parts):
        general = {key for part in parts if not _is_sessions_file(part) for key in part.keys}
        if both := sorted(general & own.keys()):
            notes.append(f"The features have no sessions, so no session's {both[0]!r} was used.")
        kept = (_without(p, general) if _is_sessions_file(p) else p for p in parts)
        return [part.without_sessions() for part in kept if part.columns], notes
    scans = [_measured(part) for part in parts]
    scanned = {session for part in scans if part.answers for _, session in part.scans}
    arranged = []
    for part, rows in zip(parts, scans, strict=True):
        once = list(_asked_once(part, scanned, choice))
        keys = {key for each in once for key in each.keys}
        notes += [
            f"{each.columns[0].place} is filled in one session only, and was applied to all."
            for each in once
        ]
        arranged += [_without(rows, keys), *once]
    arranged = [_overridden(part, parts) for part in arranged if part.columns]
    if len(scanned) > 1 and choice.study.visit != "first":
        columns = (column for part in arranged if not part.scans for column in part.columns)
        notes += [
            f"{column.place} gives one age for all of a person's sessions."
            for column in columns
            if is_age(column.key) and column.filled.any()
        ]
    return arranged, notes


def _is_sessions_file(part: TablePart) -> bool:
    return part.subjects.file.endswith("sessions.tsv") and not part.answers


def _without(part: TablePart, keys: set[str]) -> TablePart:
    return part.holding(column for column in part.columns if column.key not in keys)


def _measured(part: TablePart) -> TablePart:
    """Without the events that have no features, of people who have some, as REDCap exports them."""
    if not part.answers or part.sessions is None:
        return part
    has_features = np.zeros(len(part.sessions), dtype=bool)
    for column in (column for column in part.columns if column.key in part.features):
        if (has_features := has_features | column.filled).all():
            return part
    people = set(part.subjects.cells[has_features])
    return part.take(has_features | [name not in people for name in part.subjects.cells])


def _asked_once(part: TablePart, scanned: set[str], choice: Choice) -> Iterator[TablePart]:
    """A part about people for each column that is filled in only one of several sessions.

    An age or a label beside scans is of those scans, and says nothing of later ones.
    """
    if part.sessions is None or len(set(part.sessions)) < 2:
        return
    for column in (column for column in part.columns if column.key in choice.named):
        if choice.study.protected and column.key == choice.target:
            continue  # One person's cell must not decide how the others' are read.
        sessions = set(part.sessions[rows := column.filled])
        changes = is_age(column.key) or column.key == choice.target
        if len(sessions) == 1 and not (changes and sessions <= scanned):
            whole = TablePart(part.subjects, None, [column], frozenset(), frozenset())
            yield whole.take(rows)


def _overridden(part: TablePart, parts: list[TablePart]) -> TablePart:
    """BIDS: a session's own value, such as the age, comes before that in participants.tsv."""
    files = list(filter(_is_sessions_file, parts))
    if part.sessions is not None or _is_sessions_file(part):
        return part

    def rest(column: Column) -> Column:
        own = ((f, c) for f in files for c in f.columns if c.key == column.key)
        people = {name for file, theirs in own for name in file.subjects.cells[theirs.filled]}
        if not people:
            return column
        given = [name in people for name in part.subjects.cells]
        return column.holding(np.where(given, "", as_texts(column.cells)))

    return part.holding(map(rest, part.columns))
