"""Tables that are not a row of names above a row a person."""

import re
from dataclasses import replace

import numpy as np

from multibrain_client.reading.formats.table import NUMERAL, Table, as_texts, check_size
from multibrain_core.study.column_names import FREESURFER_CORNER, snake_case

SAMPLED_ROWS = 20

_REGION = re.compile(r"(left|right|[lr]h)[-_.](?=[a-z])\D{3}", re.IGNORECASE)


def upright(table: Table) -> Table:
    """A row a person, where FreeSurfer's `--transpose` wrote a column a person."""
    if not table.header or not FREESURFER_CORNER.fullmatch(snake_case(table.header[0])):
        return table
    if any(map(_REGION.match, table.header[1:])) or not any(map(_REGION.match, table.columns[0])):
        return table
    check_size(len(table.header), len(table.columns[0]))
    people = list(map(as_texts, table.columns[1:]))
    columns = [np.array(table.header[1:], dtype=object), *np.array(people).T]
    return replace(table, header=[table.header[0], *table.columns[0]], columns=columns)


def without_descriptions(table: Table) -> Table:
    """The table without a first row that describes its columns, as in the NDA's files.

    That row has no number, and different words above at least two columns of numbers.
    """
    if not table.columns or len(table.columns[0]) < 2:
        return table
    if any(NUMERAL.fullmatch(as_texts(cells[:1])[0].strip()) for cells in table.columns):
        return table
    above_numbers = {
        cells[0].casefold()
        for cells in (as_texts(cells[:SAMPLED_ROWS]) for cells in table.columns)
        if any(map(str.isalpha, cells[0])) and any(map(NUMERAL.fullmatch, cells[1:]))
    }
    if len(above_numbers - {"na", "n/a", "nan", "null", "#n/a", "#null!"}) < 2:
        return table
    note = f"{table.file}: the row under the column names describes them, and was skipped."
    columns = [cells[1:] for cells in table.columns]
    return replace(table, columns=columns, notes=(*table.notes, note))
