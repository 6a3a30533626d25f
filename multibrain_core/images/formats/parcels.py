"""Values of named parcels, and connectivity matrices. Parcels are matched by name, not place."""

import csv
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from multibrain_core.errors import InputError, listed
from multibrain_core.images.formats.image import Image, ReadOptions, check_whole
from multibrain_core.images.geometry import Grid
from multibrain_core.values import Indices, VoxelArray

ASYMMETRY = 1e-3
"""The share of the largest value by which rounding may part the two halves of a matrix."""

_MISSING = frozenset({"", "na", "n/a", "nan"})


def parcels(maps: VoxelArray, names: list[str]) -> Image:
    """The image of (count, parcels) values."""
    grid = Grid(suffix=".csv", shape=(len(names),), parcels=sorted(names))
    return Image(grid, len(maps), maps[:, _order(names)])


def connections(matrix: VoxelArray, rows: list[str], columns: list[str]) -> Image:
    """The image of a matrix's upper triangle. The matrix is symmetric, or has one half empty."""
    if unshared := sorted(set(rows) ^ set(columns)):
        raise InputError(f"only its rows or its columns have {listed(unshared)}; name both alike.")
    halves = np.triu(matrix, 1), np.tril(matrix, -1).T
    if rows == columns and sum(bool(np.nan_to_num(half).any()) for half in halves) == 1:
        half = next(half for half in halves if np.nan_to_num(half).any())
        matrix = half + half.T
    matrix, pairs = matrix[np.ix_(_order(rows), _order(columns))], np.triu_indices(len(rows), 1)
    upper, lower = matrix[pairs], matrix.T[pairs]
    rounding = ASYMMETRY * np.abs(upper[np.isfinite(upper)]).max(initial=0)
    if not np.allclose(upper, lower, rtol=0, atol=rounding, equal_nan=True):
        raise InputError("its matrix is not symmetric; average it with its transpose.")
    grid = Grid(suffix=".csv", shape=(len(upper),), parcels=sorted(rows), pairs=True)
    return Image(grid, 1, upper[None])


def read_matrix(path: Path, options: ReadOptions) -> Image:
    """Open a square matrix in delimited text, with or without names above and beside it."""
    check_whole(path)
    rows = _rows(path.read_text(encoding="utf-8-sig", errors="replace"))
    height, width = len(rows), max(map(len, rows), default=0)
    has_header = height > width or (height > 1 and _is_header(rows[0], width))
    body, size = rows[has_header:], height - has_header
    if size < 2 or width - size not in (0, has_header) or {*map(len, body)} != {width}:
        raise InputError(
            f"it has {height} rows of {width} cells, and is no square matrix; "
            "give one of connectivity, or list a table under 'tables' in site.toml."
        )
    numbered = [f"{number:0{len(str(size))}}" for number in range(1, size + 1)]
    above = rows[0][-size:] if has_header else numbered
    matrix = _numbers(cells := [row[-size:] for row in body])
    if words := set(np.char.lower(np.array(cells))[np.isnan(matrix)]) - _MISSING:
        raise InputError(f"{str(min(words))!r:.40} is not a number; write numbers such as -0.25.")
    return connections(matrix, [row[0] for row in body] if width > size else above, above)


def _rows(text: str) -> list[list[str]]:
    lines = [line.strip(" ") for line in text.splitlines() if line.strip() and line[0] != "#"]
    separator = next((mark for mark in "\t;," if mark in "".join(lines[-1:])), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [list(map(str.strip, row)) for row in reader]
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def _is_header(row: list[str], width: int) -> bool:
    """Whether a first row holds names: words, or rising whole numbers after an empty corner."""
    numbers = _numbers([row])[0]
    if len(row) < width or {cell.lower() for cell in compress(row, np.isnan(numbers))} - _MISSING:
        return True
    return not row[0] and all(map(str.isdigit, row[1:])) and bool(np.all(np.diff(numbers[1:]) > 0))


def _numbers(rows: list[list[str]]) -> VoxelArray:
    cells = np.array(rows, dtype=object)
    return np.asarray(pd.to_numeric(cells.ravel(), errors="coerce"), float).reshape(cells.shape)


def _order(names: list[str]) -> Indices:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"it has several parcels called {listed(repeated)}; name each its own.")
    return np.argsort(names)
