"""Numbers written with decimal commas or thousands separators."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from multibrain_client.reading.formats.table import BLANK, Cells
from multibrain_core.errors import InputError
from multibrain_core.values import Array

_GAPS = " '\u2019\u00a0\u202f"
_NOT_PLAIN = (re.compile(rf"[,{_GAPS}](?<=\d.)\d"), re.compile(r"\.\d{3}\.\d"))
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
"""1,234 or 1.234: a little over one, or over a thousand."""

_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}{_GAPS}]\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in (".,", ",.")}
_BLANKS = dict.fromkeys(BLANK, "nan")


def plain_numbers(cells: Sequence[str]) -> Array | None:
    """The cells as floats, if they are nothing but numbers as Python writes them, and blanks."""
    with suppress(ValueError):
        if "_" not in "".join(cells):  # Python would read 1_2 as 12.
            return np.fromiter(map(float, map(_BLANKS.get, cells, cells)), float, len(cells))
    return None


def all_plain(columns: Sequence[Cells]) -> bool:
    """Whether no cell can need rewriting. Quick, since this is the usual case."""
    texts = ("\n".join(cells) for cells in columns if cells.dtype == object)
    return not any(sign.search(text) for text in texts for sign in _NOT_PLAIN)


def proven_marks(cells: Cells) -> set[str]:
    """The decimal marks of those cells that are numbers under one convention only."""
    readings = (_readings(_trimmed(cell)) for cell in set(cells)) if cells.dtype == object else ()
    return {marks[0] for marks in readings if len(marks) == 1}


def likely_marks(columns: Sequence[Cells], separator: str) -> set[str]:
    """The decimal marks that a table proves, or else those that its separator makes likely."""
    if marks := {mark for cells in columns for mark in proven_marks(cells)}:
        return marks
    if separator != ";":
        return {"."}
    for cells in columns:
        found = {either[1] for cell in set(cells) if (either := _EITHER.fullmatch(_trimmed(cell)))}
        if found and any(len(cell) == 3 and cell.isdigit() for cell in cells):
            return set()  # Beside 950, 1.200 is hardly a little over one.
        marks |= found
    return marks


def with_points(cells: Cells, declared: str | None, table_marks: set[str]) -> Cells:
    """Rewrite a column's numbers as Python reads them, and leave other cells alone."""
    if cells.dtype != object:
        return cells
    marks = proven_marks(cells) or table_marks
    plain = {cell: _plain(_trimmed(cell), declared, marks) for cell in dict.fromkeys(cells)}
    return np.array([plain[cell] for cell in cells], dtype=object)


def _trimmed(cell: str) -> str:
    return cell.strip().replace("−", "-")


def _readings(cell: str) -> list[str]:
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]


def _plain(cell: str, declared: str | None, marks: set[str]) -> str:
    if either := _EITHER.fullmatch(cell):
        if not declared and marks != {either[1]}:
            raise InputError(
                f"the {either[1]!r} in {cell!r} may mark decimals or thousands; save the table "
                "with decimal points and no thousands separators, or put "
                'decimal = "," or decimal = "." in site.toml.'
            )
        return cell.translate(_TO_PLAIN[declared or either[1]])
    readings = _readings(cell)
    return cell.translate(_TO_PLAIN[readings[0]]) if readings else cell
