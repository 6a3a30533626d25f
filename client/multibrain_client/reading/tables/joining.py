"""Join a site's tables by subject ID, and by session where they have one."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.reading.formats.table import Cells
from multibrain_client.reading.tables.parts import NAME_THE_SUBJECT, Column, Measures, TablePart
from multibrain_core.errors import InputError, listed, within
from multibrain_core.study.column_names import respelled
from multibrain_core.values import Indices, Mask

ROUNDING = 1e-5
"""Copies of a column may differ by this share: ENIGMA's scripts keep six digits."""

Interpreter = Callable[[Column, Cells], Cells]
"""From a column and its subjects to its values, with NaN where missing."""


@dataclass(frozen=True)
class JoinedScans:
    """The rows that have features, sorted by person. A scan without a session has an empty one."""

    people: Cells
    sessions: Cells

    @classmethod
    def of(cls, parts: list[TablePart]) -> Self:
        scans = {scan for part in parts if part.answers for scan in part.scans}
        timed = {person for person, _ in scans}
        untimed = (p.subjects.cells for p in parts if p.answers and p.sessions is None)
        scans |= {(person, "") for people in untimed for person in people if person not in timed}
        return cls(*np.array(sorted(scans), dtype=object).reshape(-1, 2).T)

    def __len__(self) -> int:
        return len(self.people)

    def take(self, rows: Mask) -> Self:
        return type(self)(self.people[rows], self.sessions[rows])

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        return list(zip(self.people, self.sessions, strict=True))


def gather(
    parts: list[TablePart], scans: JoinedScans, keys: Collection[str], interpret: Interpreter
) -> dict[str, Column]:
    """These columns' values for each scan. No other row or column is looked at."""
    gathered: dict[str, Column] = {}
    for part in parts:
        if not (columns := [column for column in part.columns if column.key in keys]):
            continue
        rows, firsts, picks = _match(part, scans)
        subjects = part.subjects.cells[rows]
        for column in columns:
            with within(column.place):
                values = interpret(column.holding(column.cells[rows]), subjects)
            if firsts is not None:
                values = _united(part, column.holding(values), firsts, subjects)
            aligned = column.holding(np.append(values, np.nan)[picks])
            earlier = gathered.get(column.key)
            gathered[column.key] = _merged(earlier, aligned, scans) if earlier else aligned
    return gathered


def gather_measures(parts: list[TablePart], scans: JoinedScans) -> Measures:
    """The same for all the parts' measures."""
    columns: list[Column] = []
    blocks = [np.empty((0, len(scans)))]
    for part in parts:
        if not part.measures:
            continue
        rows, firsts, picks = _match(part, scans)
        values, subjects = part.measures.values[:, rows], part.subjects.cells[rows]
        if firsts is not None:
            each = map(Column.holding, part.measures.columns, values)
            values = np.array([_united(part, column, firsts, subjects) for column in each])
        columns += part.measures.columns
        blocks.append(np.pad(values, [(0, 0), (0, 1)], constant_values=np.nan)[:, picks])
    return Measures(tuple(columns), np.vstack(blocks))


def _match(part: TablePart, scans: JoinedScans) -> tuple[Indices, Indices | None, Indices]:
    """The part's rows that the scans need; if any repeat, the first of each; each scan's, or -1."""
    ours, wanted = (
        (part.subjects.cells, scans.people) if part.sessions is None else (part.scans, scans.pairs)
    )
    needed = set(wanted)
    rows = [row for row, label in enumerate(ours) if label in needed]
    first: dict[object, int] = {}
    firsts = [first.setdefault(ours[row], place) for place, row in enumerate(rows)]
    picks = np.array([first.get(label, -1) for label in wanted], dtype=np.intp)
    return np.array(rows, np.intp), np.array(firsts) if len(first) < len(rows) else None, picks


def check_overlap(parts: list[TablePart]) -> None:
    """Refuse tables that neither share subjects and sessions nor continue the same features."""
    ids = [set(part.subjects.cells) for part in parts]
    for i, part in enumerate(parts):
        others = {j: other for j, other in enumerate(parts) if j != i and other.answers}
        if not others or (part.answers and any(_alike(part, o) for o in others.values())):
            continue
        if all(ids[i].isdisjoint(ids[j]) for j in others):
            other = others[min(others)].subjects
            raise InputError(
                f"{part.subjects.place}: none of its IDs, such as {min(ids[i])!r}, is among those "
                f"of {other.file}, such as {min(other.cells)!r}; spell them alike, "
                f"{_pattern_between(ids[i], set(other.cells))}or {NAME_THE_SUBJECT}."
            )
        theirs = {scan for other in others.values() for scan in other.scans}
        if part.scans and theirs and theirs.isdisjoint(part.scans):
            raise InputError(
                f"{part.subjects.file}: its sessions, such as {min(part.scans)}, match none in the "
                f"tables of features, such as {min(theirs)}; spell them alike, "
                "or map them under [values.session] in site.toml."
            )


def _pattern_between(ours: set[str], theirs: set[str]) -> str:
    """The line for site.toml, if one table's IDs are the other's with something around them."""
    for long, short in ((min(ours), theirs), (min(theirs), ours)):
        if inner := max((name for name in short if name in long), key=len, default=""):
            before, _, after = long.rpartition(inner)
            return f'put ids = "{before}{{subject}}{after}" in site.toml, '
    return ""


def _alike(one: TablePart, other: TablePart) -> bool:
    return one.keys <= other.keys or other.keys <= one.keys


def unmatched(parts: list[TablePart], scans: JoinedScans) -> Iterator[str]:
    """Notes on the rows that repeat, and on those that the other tables lack."""
    for part in parts:
        file, labels = part.subjects.file, part.scans or list(part.subjects.cells)
        wanted = set(scans.pairs if part.scans else scans.people)
        used = [label for label in labels if label in wanted]
        if repeats := len(used) - len(set(used)):
            yield f"{file}: repeated rows were counted once ({repeats})."
        if extra := sorted(set(labels) - wanted):
            yield f"{file}: rows without features were left out ({listed(extra)})."
        alike = (other.scans or other.subjects.cells for other in parts if other.keys >= part.keys)
        if lacking := sorted(wanted.difference(*alike)):
            yield f"{file} has no row for {listed(lacking)}."


def _united(part: TablePart, column: Column, firsts: Indices, subjects: Cells) -> Cells:
    """The values, with what any repeat of a row says in the first. A blank is no conflict."""
    values, present = column.cells.copy(), ~pd.isna(column.cells)
    values[firsts[present]] = column.cells[present]
    differs = present & (column.cells != values[firsts])
    if differs.any():
        remedy = (
            "keep one row for each session"
            if part.scans
            else "keep one row a person, give this table and those of features a 'session' "
            f"column, or {NAME_THE_SUBJECT}"
        )
        raise InputError(
            f"{part.subjects.place}: {subjects[differs][0]!r} is on rows that differ "
            f"in {column.spelling!r}; {remedy}."
        )
    return values


def _merged(first: Column, second: Column, scans: JoinedScans) -> Column:
    """One column from two copies, which must agree wherever both have a value."""
    gaps, other_gaps = pd.isna(first.cells), pd.isna(second.cells)
    if gaps.all() or other_gaps.all():
        return second if gaps.all() else first
    if first.cells.dtype != second.cells.dtype:
        raise InputError(
            f"{second.place}: of it and {first.spelling!r} in {first.file}, one holds numbers and "
            "the other words; use the same codes in both, or map them under [values] in site.toml."
        )
    if (clashes := ~(gaps | other_gaps | _agree(first.cells, second.cells))).any():
        raise InputError(
            f"{second.place}: it is the same column as {first.spelling!r} in {first.file}, but "
            f"differs for subject {scans.people[clashes][0]!r}; remove or rename one, choose "
            "with 'tables' in site.toml, or keep both with a line such as "
            f'"{second.file}" = "{{column}}_2" under [column_names] there.'
        )
    return first.holding(np.where(gaps, second.cells, first.cells))


def _agree(ours: Cells, theirs: Cells) -> Mask:
    if ours.dtype == object:
        return np.array([respelled(a, [b]) == b for a, b in zip(ours, theirs, strict=True)], bool)
    return np.isclose(ours, theirs, rtol=ROUNDING, atol=0)
