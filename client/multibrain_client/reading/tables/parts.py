"""The part of a table that a study uses: its subject IDs and some columns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from multibrain_client.reading.formats.decimals import (
    all_plain,
    likely_marks,
    proven_marks,
    with_points,
)
from multibrain_client.reading.formats.table import BLANK, NUMERAL, Cells, Table, as_texts
from multibrain_client.reading.tables.choice import SCANNER, SCANNER_KEY, SESSION, SUBJECT, Choice
from multibrain_client.reading.tables.sessions import BASELINE, Scan, session_name
from multibrain_core.errors import InputError, within
from multibrain_core.study.column_names import canonical_column, fold, tidy
from multibrain_core.values import Array, Indices, Mask

NAME_THE_SUBJECT = 'name the column of IDs in site.toml, as subject = "..." under [columns]'

_STATISTIC = r"totals?|sum|means?|averages?|avg|median|sd|std|stdev|standard deviation"
_SUMMARY = re.compile(
    rf"((grand|group|site|overall|sample) |sub)?({_STATISTIC})([ .±/:,+_-]+[^\W\d_]+)*[ .:,]*"
    r"(\(.*\)\D*|n ?= ?\d+)?|min(imum)?|max(imum)?|count|n( ?= ?\d+)?|\d\d%"
)


class Column(NamedTuple):
    """One column's cells, with its canonical key and where it came from."""

    key: str
    spelling: str
    file: str
    cells: Cells
    meanings: Mapping[str, str]
    unit: str = ""

    @property
    def filled(self) -> Mask:
        """The cells that are not left blank."""
        if self.cells.dtype != object:
            return np.asarray(~np.isnan(self.cells))
        return np.array([cell not in BLANK for cell in self.cells], dtype=bool)

    @property
    def place(self) -> str:
        return f"{self.file}, column {self.spelling!r}"

    def holding(self, cells: Cells) -> "Column":
        return Column(self.key, self.spelling, self.file, cells, self.meanings, self.unit)


class Measures(NamedTuple):
    """Features that need no interpreting, as one matrix. Their `Column`s only name them."""

    columns: tuple[Column, ...]
    values: Array
    """(columns, rows)."""


@dataclass(frozen=True)
class TablePart:
    """The subject IDs, sessions and columns that a study uses from one table."""

    subjects: Column
    sessions: Cells | None
    """None in a table that is about people and not scans."""
    columns: list[Column]
    features: frozenset[str]
    answers: frozenset[str]
    """Those of the study's feature names and patterns that match here, in canonical spelling."""
    measures: Measures | None = None
    """Taken out of `columns` once the tables are known to fit together."""

    @property
    def every_column(self) -> list[Column]:
        return [*self.columns, *(self.measures.columns if self.measures else ())]

    @cached_property
    def keys(self) -> set[str]:
        return {column.key for column in self.every_column}

    @cached_property
    def scans(self) -> list[Scan]:
        if self.sessions is None:
            return []
        return list(zip(self.subjects.cells, self.sessions, strict=True))

    def take(self, rows: Indices | Mask) -> Self:
        subjects, *columns = (c.holding(c.cells[rows]) for c in (self.subjects, *self.columns))
        sessions = None if self.sessions is None else self.sessions[rows]
        own = self.measures and self.measures._replace(values=self.measures.values[:, rows])
        return replace(self, subjects=subjects, sessions=sessions, columns=columns, measures=own)

    def holding(self, columns: Iterable[Column]) -> Self:
        return replace(self, columns=list(columns))

    def renamed(self, names: Mapping[str, str]) -> Self:
        ids = np.array([names.get(name, name) for name in self.subjects.cells], dtype=object)
        return replace(self, subjects=self.subjects.holding(ids))

    def without_sessions(self) -> Self:
        return replace(self, sessions=None)

    def by_person(self, scans: Mapping[str, Scan], choice: Choice) -> Self:
        """Split the IDs that name a scan. Beside `x_rescan`, a bare `x` is the baseline."""
        ids = self.subjects.cells
        if scans.keys().isdisjoint(ids):
            return self
        own = self.scans or [(person, BASELINE) for person in ids]
        people, sessions = np.array([scans.get(scan[0], scan) for scan in own], dtype=object).T
        in_id = people != ids if self.scans else slice(None)
        sessions[in_id] = _recoded(sessions[in_id], SESSION, choice)
        return replace(self, subjects=self.subjects.holding(people), sessions=sessions)


def used_part(table: Table, choice: Choice) -> tuple[TablePart | None, list[str]]:
    """The part of a table that the study uses, if any, and notes on what was left out."""
    features = choice.features(table.header)
    named = [i for i, spelling in enumerate(table.header) if choice.key(spelling) in choice.named]
    scanner = choice.position(SCANNER, table.header)
    if not features and not named and scanner is None:
        return None, [f"{table.file} has no column that the study uses."]
    with within(table.file):
        if not len(table.columns[0]):
            raise InputError("it has column names but no rows; export it again, or remove it.")
        subject = choice.position(SUBJECT, table.header)
        subject = _first_column(table, named, features) if subject is None else subject
        _check_row_names(table, subject)
    features.pop(subject, None)
    columns = [_column(table, i, choice) for i in dict.fromkeys((*named, *features))]
    if scanner is not None:
        columns.append(_column(table, scanner, choice)._replace(key=SCANNER_KEY))
    subjects = _column(table, subject, choice)
    ids = np.array([tidy(cell) for cell in as_texts(subjects.cells)], dtype=object)
    part = TablePart(
        subjects.holding(ids),
        _sessions(table, choice),
        columns,
        features=frozenset(choice.key(table.header[i]) for i in features),
        answers=frozenset(name for names in features.values() for name in names),
    )
    notes = list(table.notes)
    if not (people := _people(ids, choice)).all():
        if not people.any():
            raise InputError(f"{subjects.place}: it holds no IDs; {NAME_THE_SUBJECT}.")
        part = part.take(people)
        notes.append(f"{table.file}: rows with totals or no ID were left out ({np.sum(~people)}).")
    return replace(part, columns=_with_points(part.columns, table.separator, choice)), notes


def _sessions(table: Table, choice: Choice) -> Cells | None:
    if (position := choice.position(SESSION, table.header)) is None:
        return None
    cells = as_texts(table.columns[position])
    names = {cell: session_name(cell) for cell in set(cells)}
    if set(names.values()) <= {"", "n/a", "na"}:
        return None
    sessions = np.array([names[cell] for cell in cells], dtype=object)
    return _recoded(sessions, table.header[position], choice)


def _recoded(sessions: Cells, spelling: str, choice: Choice) -> Cells:
    codes = choice.recoding(SESSION, spelling)
    recoding = {session_name(code): session_name(name) for code, name in codes.items()}
    return np.array([recoding.get(session, session) for session in sessions], dtype=object)


def _column(table: Table, position: int, choice: Choice) -> Column:
    spelling = table.header[position].strip()
    name, cells = canonical_column(spelling), table.columns[position]
    described = table.meanings.get(name, {}), table.units.get(name, "")
    return Column(choice.key(spelling), spelling, table.file, cells, *described)


def _first_column(table: Table, named: list[int], features: Mapping[int, list[str]]) -> int:
    """The first column that does not just number the rows, if it can hold IDs."""
    first = int(len(table.header) > 1 and _numbers_rows(table, 1 in named or 1 in features))
    cells = as_texts(table.columns[first])
    asked_for = first in features and (features[first] != ["*"] or (first and _are_numbers(cells)))
    if first in named or asked_for or proven_marks(cells):
        raise InputError(
            f"it has no subject column, and its first column {table.header[first]!r} holds data; "
            f"add one called 'subject', or {NAME_THE_SUBJECT}."
        )
    return first


def _are_numbers(cells: Cells) -> bool:
    return all(cell in BLANK or NUMERAL.fullmatch(cell) for cell in cells)


def _numbers_rows(table: Table, second_is_used: bool) -> bool:
    """Whether the first column is the index of pandas or R. To join on it is to join by order."""
    name, cells = table.header[0], as_texts(table.columns[0])
    if fold(name) not in ("", "unnamed: 0", "x", "index") or not all(map(str.isdigit, cells)):
        return False
    counted = {str(number) for number in range(len(cells) + 1)}
    if set(cells) <= counted or not _are_numbers(as_texts(table.columns[1])):
        return True
    if not second_is_used:
        raise InputError(
            f"either its first column or {table.header[1]!r} may hold the IDs; {NAME_THE_SUBJECT}"
            f' (the first is "{name}").'
        )
    return False


def _check_row_names(table: Table, subject: int) -> None:
    """Beside a column of IDs, R's row names are numbers or the same IDs."""
    names, ids = table.columns[0], table.columns[subject]
    if table.has_row_names and not (all(map(str.isdigit, names)) or (names == ids).all()):
        raise InputError(
            "every row has one cell more than there are column names; give each column a name, "
            f"and put quotes around any cell that holds {table.separator!r}."
        )


def _people(ids: Cells, choice: Choice) -> Mask:
    """The rows with an ID, short of any summaries. A code such as 999 may be an ID.

    Where people are named and not numbered, only the foot of a table is taken for summaries.
    """
    nobody = {"", *(c for c in choice.settings.missing.get("*", ()) if not c.isdigit())}
    people = np.array([subject.casefold() not in nobody for subject in ids], dtype=bool)
    summary = np.array([bool(_SUMMARY.fullmatch(name.casefold())) for name in ids], dtype=bool)
    others = np.flatnonzero(people & ~summary)
    if summary.any() and not all(any(map(str.isdigit, name)) for name in ids[others]):
        summary[: others[-1]] = False
    return people & ~summary


def _with_points(columns: list[Column], separator: str, choice: Choice) -> list[Column]:
    declared = choice.settings.decimal
    texts = [column.cells for column in columns]
    if declared != "," and separator != ";" and all_plain(texts):
        return columns
    marks = likely_marks(texts, separator)
    rewritten = []
    for column in columns:
        with within(column.place):
            is_name = column.key in (choice.site, SCANNER_KEY)
            cells = column.cells if is_name else with_points(column.cells, declared, marks)
        rewritten.append(column.holding(cells))
    return rewritten
