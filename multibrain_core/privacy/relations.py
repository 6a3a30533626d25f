"""Find linear relations among more columns than people, where any column is some combination.

That is possible for the relations that tables really hold, because they are simple: a column is
made of a few others, or is the sum or mean of a run of neighbours, such as one hemisphere's.
"""

from collections.abc import Iterator

import numpy as np

from multibrain_core.values import Array, Indices, Mask

EXACT = 1e-4
"""The share of a column's variance that a relation may leave, as rounding does."""

FEWEST_PEOPLE, ENOUGH_PEOPLE = 10, 40
MOST_PARTS = 8
MOST_COLUMNS, MOST_FOR_RUNS = 2000, 300
"""The searches grow with the square and the cube of the columns."""
AT_ONCE = 64
"""Columns searched for together, so that their arrays stay in the processor's cache."""


def simple_relations(rows: Array) -> Iterator[list[int]]:
    """The columns of each relation found."""
    rows = rows[:ENOUGH_PEOPLE]
    # Columns of only a few values can agree by chance.
    distinct = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    columns = np.flatnonzero(distinct > len(rows) / 2)
    if len(rows) >= FEWEST_PEOPLE and 1 < len(columns) <= MOST_COLUMNS:
        centred = rows[:, columns] - rows[:, columns].mean(axis=0)
        for relation in (*_of_a_few(centred), *_of_runs(centred)):
            yield columns[relation].tolist()


def _of_a_few(centred: Array) -> Iterator[list[int]]:
    """Forward selection for each column. A person's own indicator may mend a bad cell."""
    people, count = centred.shape
    atoms = np.hstack([centred, np.eye(people) - 1 / people])
    atoms /= np.linalg.norm(atoms, axis=0)
    for columns in np.array_split(np.arange(count), -(-count // AT_ONCE)):
        chosen, explained = _select(atoms, columns)
        for column, parts in zip(columns[explained], chosen[explained], strict=True):
            weights = np.linalg.lstsq(atoms[:, parts], atoms[:, column])[0]
            if features := parts[(weights**2 > 4 * EXACT) & (parts < count)].tolist():
                yield [column, *features]


def _select(atoms: Array, columns: Indices) -> tuple[Indices, Mask]:
    """For each of these atoms, the few others that explain it best, and whether they do so fully.

    Single precision is enough to choose them. What they leave is worked out in double.
    """
    people, each = len(atoms), np.arange(len(columns))
    rough, residuals = atoms.astype(np.float32), atoms.T[columns]
    bases, chosen = np.empty((len(columns), 0, people)), [columns]
    unexplained = np.ones((len(columns), atoms.shape[1]), np.float32)
    for _ in range(min(people // 3, MOST_PARTS)):
        unexplained[each, chosen[-1]] = np.inf
        np.copyto(unexplained, np.inf, where=unexplained <= EXACT / 100)
        gains = np.square(residuals.astype(np.float32) @ rough) / unexplained
        gains[each, columns] = -1
        chosen.append(gains.argmax(axis=1))
        new = atoms.T[chosen[-1]]
        new -= np.einsum("ckp,ck->cp", bases, np.einsum("ckp,cp->ck", bases, new))
        new /= np.linalg.norm(new, axis=1, keepdims=True).clip(EXACT)
        residuals -= new * np.sum(new * residuals, axis=1, keepdims=True)
        unexplained -= np.square(new.astype(np.float32) @ rough)
        bases = np.concatenate([bases, new[:, None]], axis=1)
    return np.column_stack(chosen[1:]), np.sum(residuals**2, axis=1) < EXACT


def _of_runs(centred: Array) -> Iterator[list[int]]:
    people, count = centred.shape
    for column in range(count if count <= MOST_FOR_RUNS else 0):
        others = np.delete(np.arange(count), column)
        sums = np.cumsum(np.column_stack([np.zeros(people), centred[:, others]]), axis=1)
        products = sums.T @ sums
        squares = np.add.outer(np.diag(products), np.diag(products)) - 2 * products
        along = centred[:, column] @ sums / np.linalg.norm(centred[:, column])
        # Beside a much larger column, a run's own size is lost to rounding.
        fits = (np.subtract.outer(along, along) ** 2 > (1 - EXACT) * squares) & (
            squares > 1e-9 * np.diag(products)
        )
        if fits.any() and len(runs := np.argwhere(np.triu(fits, 1))):
            start, stop = min(runs, key=np.ptp)
            yield [column, *others[start:stop]]
