"""Values of named parcels, and connectivity matrices. Parcels are matched by name, not place."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from multibrain_core.errors import InputError, listed
from multibrain_core.images.formats.image import Image, ReadOptions, check_whole
from multibrain_core.images.geometry import Grid
from multibrain_core.values import Indices, VoxelArray

ASYMMETRY = 1e-3
"""The share of the largest value by which rounding may part the two halves of a matrix."""


def parcels(maps: VoxelArray, names: list[str]) -> Image:
    """The image of (count, parcels) values."""
    order = _order(names)
    grid = Grid(suffix=".csv", shape=(len(names),), parcels=sorted(names))
    return Image(grid, len(maps), maps[:, order])


def connections(matrix: VoxelArray, rows: list[str], columns: list[str]) -> Image:
    """The image of a matrix's upper triangle. The matrix is symmetric, or has one half empty."""
    if sorted(rows) != sorted(columns) or len(rows) < 2:
        raise InputError("its rows and columns are not the same parcels; give a square matrix.")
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
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [line.strip(" ") for line in text.splitlines() if line.strip() and line[0] != "#"]
    separator = next((mark for mark in "\t;," if mark in lines[-1]), " ")
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    height, width = len(rows), len(rows[-1])
    if height == width and (len(rows[0]) < width or np.isnan(_numbers(rows[:1])[0, 0])):
        has_names = len(rows[0]) < width or rows[0][1:] == [row[0] for row in rows[1:]]
    else:
        has_names = height == width + 1
    size = height - has_names
    if width - size not in (0, has_names) or any(len(row) != width for row in rows[has_names:]):
        raise InputError(
            f"it has {height} rows of {width} cells, and is no square matrix; "
            "give one of connectivity, or list a table under 'tables' in site.toml."
        )
    numbered = [f"{number:0{len(str(size))}}" for number in range(1, size + 1)]
    names = rows[0][-size:] if has_names else numbered
    cells = [row[-size:] for row in rows[has_names:]]
    matrix = _numbers(cells)
    if words := set(np.char.lower(np.array(cells)[np.isnan(matrix)])) - {"", "na", "n/a", "nan"}:
        raise InputError(
            f"{str(min(words))!r:.40} is not a number; write numbers with decimal points, under "
            "and beside the same names if there are any."
        )
    return connections(matrix, names, names)


def _numbers(rows: list[list[str]]) -> VoxelArray:
    cells = np.array(rows, dtype=object)
    return np.asarray(pd.to_numeric(cells.ravel(), errors="coerce"), float).reshape(cells.shape)


def _order(names: list[str]) -> Indices:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"it has several parcels called {listed(repeated)}; name each its own.")
    return np.argsort(names)
