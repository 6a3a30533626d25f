"""Join a site's tables by subject ID."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from multibrain_client.reading.cells import interpret
from multibrain_client.reading.choice import Choice
from multibrain_client.reading.parts import NAME_THE_SUBJECT, Column, Part
from multibrain_client.reading.table import Cells
from multibrain_core.errors import InputError, listed
from multibrain_core.values import Mask

ROUNDING = 1e-5
"""Copies of a column may differ by this share: ENIGMA's scripts keep six digits."""


def join(parts: list[Part], choice: Choice) -> tuple[pd.Index, dict[str, Column], list[str]]:
    """The subjects that have features, their columns by key, and notes on the join."""
    measured = {subject for part in parts if part.answers for subject in part.subjects.cells}
    subjects = pd.Index(sorted(measured), name="subject")
    joined: dict[str, Column] = {}
    notes = list(_unmatched(parts, measured))
    for whole in parts:
        rows = subjects.get_indexer(pd.Index(whole.subjects.cells))
        part, rows = (
            (whole, rows) if np.all(rows >= 0) else (whole.take(rows >= 0), rows[rows >= 0])
        )
        columns = [c.holding(interpret(c, part.subjects.cells, choice)) for c in part.columns]
        if repeats := len(rows) - len(np.unique(rows)):
            _check_repeats(replace(part, columns=columns))
            notes.append(f"{part.subjects.file}: repeated rows were counted once ({repeats}).")
        for column in columns:
            cells = np.full(len(subjects), np.nan, dtype=column.cells.dtype)
            cells[rows] = column.cells
            aligned, earlier = column.holding(cells), joined.get(column.key)
            joined[column.key] = _merged(earlier, aligned, subjects) if earlier else aligned
    return subjects, joined, notes


def check_overlap(parts: list[Part]) -> None:
    """Tables either share subjects, or continue each other with the same features."""
    ids, keys = [set(part.subjects.cells) for part in parts], [part.keys for part in parts]
    for i, part in enumerate(parts):
        others = [j for j, other in enumerate(parts) if j != i and other.answers]
        continued = part.answers and any(keys[i] <= keys[j] or keys[j] <= keys[i] for j in others)
        if others and not continued and all(ids[i].isdisjoint(ids[j]) for j in others):
            other = parts[others[0]].subjects
            raise InputError(
                f"{part.subjects.place}: none of its IDs, such as {min(ids[i])!r}, is among those "
                f"of {other.file}, such as {min(other.cells)!r}; spell them alike, "
                f"or {NAME_THE_SUBJECT}."
            )


def _unmatched(parts: list[Part], measured: set[str]) -> Iterator[str]:
    for part in parts:
        file, ids = part.subjects.file, set(part.subjects.cells)
        if extra := sorted(ids - measured):
            yield f"{file}: subjects without features were left out ({listed(extra)})."
        alike = (other.subjects.cells for other in parts if other.keys >= part.keys)
        if lacking := sorted(measured.difference(*alike)):
            yield f"{file} has no row for {listed(lacking)}."


def _check_repeats(part: Part) -> None:
    ids = part.subjects.cells
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    for column in part.columns:
        ours, theirs = column.cells, column.cells[first[inverse]]
        differs = (ours != theirs) & ~(pd.isna(ours) & pd.isna(theirs))
        if differs.any():
            raise InputError(
                f"{part.subjects.place}: {ids[differs][0]!r} is on rows that differ "
                f"in {column.spelling!r}; keep one row a person, or {NAME_THE_SUBJECT}."
            )


def _merged(first: Column, second: Column, subjects: pd.Index) -> Column:
    """One column from two copies, which must agree wherever both have a value."""
    gaps = pd.isna(first.cells)
    clashes = ~(gaps | pd.isna(second.cells) | _agree(first.cells, second.cells))
    if clashes.any():
        raise InputError(
            f"{second.place}: it is the same column as {first.spelling!r} in {first.file}, but "
            f"differs for subject {subjects[clashes][0]!r}; remove or rename one, "
            "or choose with 'tables' or [columns] in site.toml."
        )
    if first.cells.dtype != second.cells.dtype and not (gaps.all() or pd.isna(second.cells).all()):
        raise InputError(
            f"{second.place}: of it and {first.spelling!r} in {first.file}, one holds numbers and "
            "the other words; use the same codes in both, or map them under [values] in site.toml."
        )
    return first.holding(np.where(gaps, second.cells, first.cells))


def _agree(ours: Cells, theirs: Cells) -> Mask:
    if object in (ours.dtype, theirs.dtype):
        return ours == theirs
    return np.isclose(ours, theirs, rtol=ROUNDING, atol=0)
