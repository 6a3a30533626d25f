"""A table as a file holds it, whatever the format."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from multibrain_core.errors import InputError, within

MOST_BYTES = 250_000_000
MOST_ROWS = 1_000_000
MOST_COLUMNS = 100_000

Cells = NDArray[Any]
"""One column: floats, or strings as objects."""

BLANK = frozenset({"", "n/a", "NA"})
NUMERAL = re.compile(r"[+-]?\d[\d.,eE+-]*")

Recogniser = Callable[[Sequence[str]], int]
"""Counts the column names in a row."""


class TableOptions(NamedTuple):
    """What an adapter knows of the study and the site."""

    recognised: Recogniser
    encoding: str = ""
    ids: tuple[str, ...] = ()
    measures: Callable[[Sequence[str]], Collection[int]] = lambda header: ()
    """Finds the places in a header of the columns whose numbers matter, and not their spelling."""


@dataclass(frozen=True)
class Table:
    """One file's or sheet's header and columns of cells, not yet interpreted."""

    file: str
    header: Sequence[str]
    columns: Sequence[Cells]
    separator: str = ""
    meanings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a column, what a BIDS sidecar says that each code means."""
    units: Mapping[str, str] = field(default_factory=dict)
    """For a column, the unit that a BIDS sidecar states."""
    notes: tuple[str, ...] = ()
    has_row_names: bool = False
    """Whether the header was one cell short, which is how R writes row names."""


def check_size(rows: int, columns: int) -> None:
    """Refuse a table with more rows or columns than the limit."""
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        raise InputError(
            f"it is over the limit of {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns; "
            "leave out what the study does not use."
        )


def as_texts(cells: Cells) -> Cells:
    """Cells as an array of strings."""
    if cells.dtype == object:
        return cells
    texts = ["" if np.isnan(n) else repr(n).removesuffix(".0") for n in cells.tolist()]
    return np.array(texts, dtype=object)


def from_rows(file: str, rows: Sequence[Mapping[str, str]]) -> Table:
    """A table with every column that any of these rows has."""
    header = list(dict.fromkeys(column for row in rows for column in row))
    columns = [np.array([row.get(column, "") for row in rows], dtype=object) for column in header]
    return Table(file, header, columns)


def from_frame(frame: pd.DataFrame, file: str) -> Table:
    """A data frame as a table, to be read as a file's would be."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    with within(file):
        check_size(*frame.shape)
    is_float = np.array([dtype.kind == "f" for dtype in frame.dtypes], dtype=bool)
    floats = iter(frame.iloc[:, is_float].to_numpy(dtype=float, na_value=np.nan).T)
    others = (_spelled(column) for _, column in frame.iloc[:, ~is_float].items())
    columns = [next(floats if flag else others) for flag in is_float]
    return Table(file, [str(name) for name in frame.columns], columns)


def _spelled(column: "pd.Series[Any]") -> Cells:
    """Integers become text too, since a float cannot hold a long ID."""
    cells = np.where(column.isna(), "", column.to_numpy(dtype=object))
    return np.array([str(cell) for cell in cells], dtype=object)
