"""Delimited text and workbooks: find the header, and the rows that belong under it."""

import csv
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from multibrain_client.reading.formats.decimals import all_plain, plain_numbers
from multibrain_client.reading.formats.table import (
    MOST_BYTES,
    NUMERAL,
    Recogniser,
    Table,
    TableOptions,
    check_size,
)
from multibrain_client.reading.site_file import UNNAMED
from multibrain_core.errors import InputError, listed
from multibrain_core.system.text import read_text

SEPARATORS = "\t;,| "
HEADER_WITHIN = 50
"""The header is one of this many first rows that are not empty."""

_LINE = re.compile(r".*\n|.+")

Row = tuple[int, list[str]]
"""A line number and its cells."""


class _NotPlainError(Exception):
    """A table has cells that take all of its text to interpret, such as decimal commas."""


def read_delimited(path: Path, file: str, options: TableOptions) -> list[Table]:
    """The file's table, or none if no row looks like its header."""
    text = read_text(path, MOST_BYTES, options.encoding)
    check_size(text.count("\n") - 1, 0)
    best, separator, start = (0, 0), "", 0
    for candidate in SEPARATORS:
        if candidate == " " and separator:
            break
        top = list(islice(_rows(text, candidate, strict=False), HEADER_WITHIN))
        score, line = _header(top, options.recognised)
        if candidate == " " and not _data_follow(top, line):
            break  # Prose, not a table.
        if score[0] and score > best:
            best, separator, start = score, candidate, line
    if not separator:
        return []
    rows = partial(_rows, text, separator, strict=True, start=start)
    if separator != ";":  # Beside semicolons, 1.234 may be over a thousand.
        with suppress(_NotPlainError):
            return [_table(file, rows(), separator, options.measures)]
    return [_table(file, rows(), separator)]


def read_workbook(path: Path, file: str, options: TableOptions) -> list[Table]:
    """A table for each visible sheet that has a header."""
    tables = []
    sheets = _sheets(path)
    for title, rows in sheets.items():
        (count, _), start = _header(rows[:HEADER_WITHIN], options.recognised)
        if count:
            name = f"{file} (sheet {title!r})" if len(sheets) > 1 else file
            tables.append(_table(name, (row for row in rows if row[0] >= start), ""))
    return tables


def _rows(text: str, separator: str, *, strict: bool, start: int = 1) -> Iterator[Row]:
    lines: Iterable[str] = islice((line[0] for line in _LINE.finditer(text)), start - 1, None)
    if separator == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(
                f"line {line} has a stray quotation mark or an endless cell ({error}); mend it."
            ) from error


def _header(top: list[Row], recognised: Recogniser) -> tuple[tuple[int, int], int]:
    """The score and line of the row with most known names; of equals, the widest and first."""
    check_size(0, max((len(cells) for _, cells in top), default=0))
    best, start = (0, 0), 0
    for line, cells in top:
        if best[0] and _is_data(cells):
            break
        if len(cells) > 1 and (score := (recognised(cells), len(cells))) > best:
            best, start = score, line
    return best, start


def _is_data(cells: list[str]) -> bool:
    numbers = sum(bool(NUMERAL.fullmatch(cell)) for cell in cells)
    return numbers > max(len(cells) / 2, 1)


def _data_follow(top: list[Row], start: int) -> bool:
    """Whether the next row is as wide as the header or has a row name too, and has a digit."""
    rows = [cells for line, cells in top if line >= start]
    fits = len(rows) > 1 and len(rows[1]) - len(rows[0]) in (0, 1)
    return fits and any(map(str.isdigit, "".join(rows[1])))


def _has_row_names(header: list[str], body: list[Row], separator: str) -> bool:
    """Whether each row starts with a name of its own that the header lacks, as R writes them."""
    if not separator or not body or any(len(cells) != len(header) + 1 for _, cells in body):
        return False
    columns = list(zip(*(cells for _, cells in body), strict=True))
    # One column of decimal commas would add a cell to every row as well.
    split = separator == "," and not any("." in cell for cell in body[0][1])
    return len(set(columns[0])) == len(body) and any(columns[-1]) and not split


def _table(
    file: str,
    rows: Iterator[Row],
    separator: str,
    measures: Callable[[list[str]], Collection[int]] = lambda header: (),
) -> Table:
    """The first row is the header. Only in delimited text can a row's cells be out of step.

    The measures become floats as each row is read: as strings they would take ten times the room.
    """
    (start, header), *top = islice(rows, 2)
    if top and len(top[0][1]) == len(header) + 1:
        top += rows
    if has_row_names := _has_row_names(header, top, separator):
        header = ["", *header]
    while not header[-1].strip():
        header.pop()
    width = len(header)
    measured = np.isin(np.arange(width), list(measures(header)))
    is_measure, is_text = measured.tolist(), (~measured).tolist()
    body, numbers, skipped = [], bytearray(), []
    for line, cells in chain(top, rows):
        is_remark = not any(map(str.strip, islice(cells, 1, None))) and (
            width > 2 or len(cells) < width
        )
        if is_remark or (cells[0] == header[0] and cells[:width] == header):
            skipped.append(line)
        elif separator and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise InputError(
                f"line {line} has {len(cells)} cells under {width} column names; give each column "
                f"a name and a cell, and put quotes around any cell that holds {separator!r}."
            )
        else:
            cells.extend([""] * (width - len(cells)))
            body.append(list(compress(cells, is_text)))
            if (own := plain_numbers(list(compress(cells, is_measure)))) is None:
                raise _NotPlainError
            numbers += own.tobytes()
    texts = list(np.array(body, dtype=object).reshape(len(body), sum(is_text)).T)
    if any(is_measure) and not all_plain(texts):
        raise _NotPlainError
    floats = np.frombuffer(numbers).reshape(len(body), sum(is_measure)).T.copy()
    kinds = iter(texts), iter(floats)
    columns = [next(kinds[flag]) for flag in is_measure]
    notes = [f"{file}: the column names were taken from line {start}."] if start > 1 else []
    if skipped:
        notes.append(f"{file}: lines without data were skipped ({listed(skipped)}).")
    header = [header[0].strip() or UNNAMED, *header[1:]]
    return Table(file, header, columns, separator, notes=tuple(notes), has_row_names=has_row_names)


def _sheets(path: Path) -> dict[str, list[Row]]:
    from openpyxl import load_workbook  # Slow to import, and most sites have no workbook.

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(
                    f"unpacked, it is over the limit of {MOST_BYTES // 10**6} MB; save it as CSV."
                )
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = load_workbook(stream, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: list(_sheet_rows(sheet)) for sheet in visible}
    except (BadZipFile, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            "it is damaged, has a password or is not a workbook; save it again as .xlsx or CSV."
        ) from error


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some writers state them wrongly, which would cut the table short.
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = ["" if value is None else str(value) for value in values]
        if any(map(str.strip, cells)):
            check_size(line - 1, len(cells))
            yield line, cells
