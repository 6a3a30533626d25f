"""Linear relations among features, whose totals are about the few people with a bad cell in them.

A site with people to spare finds any relation, in spite of its own bad cells. Among more columns
than people any column is some combination, and only simple relations can be found: a column is
made of a few others, or is the sum or mean of a run of neighbours, such as one hemisphere's,
or of all others.
Where others could have been missed, the features are rounded for the totals of a basis.
"""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy.special import gammaln

from multibrain_core.privacy.policy import SPARE_MIXTURES
from multibrain_core.quantiles import median
from multibrain_core.values import Array, Indices, Mask

EXACT = 1e-4
"""The share of a column's variance that a relation may leave, as rounding does."""

FEWEST_PEOPLE, ENOUGH_PEOPLE = 10, 40
MOST_PARTS = 8
MOST_COLUMNS, MOST_FOR_RUNS = 2000, 300
"""The searches grow with the square and the cube of the columns."""
AT_ONCE = 64
"""Columns searched for together, so that their arrays stay in the processor's cache."""

MOST_BAD_CELLS = 20
LEFT_BY_THE_REST, CHANCE = 0.01, 1e-4
"""The share of a residual that all but those few may hold, and the odds of finding so by chance."""

LIGHT = 3
"""A column is a light part of a relation if the heaviest has this many times its weight."""

MEDIAN_SQUARE = 0.455
"""Of a standard normal deviate."""

ROUNDING_ERRORS, CLIP = 4.5, 3
"""In standard deviations: the length of everyone's rounding errors in a feature, which a bad cell
must not outweigh, and the largest value that is kept."""


def sees_any_relation(people: int, features: int) -> bool:
    """Whether a site this large finds a relation by itself, though several people break it.

    On generated rows it then finds every relation with five bad cells, and most with nine.
    """
    return people - features >= min(20 + features / 2, 40 + features / 25)


def mixture_count(features: int) -> int:
    """How many mixtures of their rows sites need to look for relations together."""
    return 1 + features + SPARE_MIXTURES


def rounding_step(sites: list[int], features: int) -> float:
    """How coarsely sites of these sizes round their standardised features for a shared basis."""
    seen = sees_any_relation(max(sites), features)
    return 0 if seen else ROUNDING_ERRORS * float(np.sqrt(12 / sum(sites)))


def coarsened(standard: Array, step: float) -> Array:
    """Standardised features, clipped and rounded, so that no relation holds for anyone.

    Each column's grid has its own offset. Otherwise two equal columns would stay equal.
    """
    offsets = np.arange(standard.shape[1]) * (np.sqrt(5) - 1) / 2 % 1
    steps = standard.clip(-CLIP, CLIP)
    steps /= step
    steps += offsets
    np.rint(steps, out=steps)
    steps -= offsets
    steps *= step
    return steps


def heaviest_first(relation: list[int], rows: Array) -> list[int]:
    """A relation that these rows obey, led by the column to set aside: the last of its heavy ones.

    Without one of its many parts, a total would still be nearly the sum of the others.
    """
    centred = rows[:, relation] - rows[:, relation].mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0).clip(1e-300)
    weights = np.abs(np.append(1, np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0]))
    first = max(compress(relation, weights >= weights.max() / LIGHT))
    return [first, *(column for column in relation if column != first)]


def unexplained_shares(rows: Array) -> Array:
    """The share of each column's variance that all others leave in a typical one of many people."""
    centred = rows - rows.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0)
    inverse = np.linalg.inv(centred.T @ centred + 1e-12 * np.eye(rows.shape[1]))
    squares = median((centred @ inverse / inverse.diagonal()) ** 2) / MEDIAN_SQUARE
    return squares * len(rows) ** 2 / (len(rows) - rows.shape[1])


def broken_relations(rows: Array, residuals: Array) -> dict[int, Mask]:
    """The columns that earlier ones make for all but a few people, each with those who obey.

    `residuals` is (columns, people): what the earlier columns leave of each, at unit length.
    People are taken out of each regression in turn, first whoever holds most of what is left.
    """
    count, people = residuals.shape
    squares = residuals**2
    free = 1 - 1 / people - (np.cumsum(squares, axis=0) - squares)
    spare = people - 1 - np.arange(count)
    most = np.minimum(spare // 2, MOST_BAD_CELLS)
    # Each of k people who break a relation has a share of about 1/k.
    shares = -np.sort(-squares / free.clip(EXACT), axis=1)[:, :MOST_BAD_CELLS].cumsum(axis=1)
    columns = np.flatnonzero(shares[np.arange(count), most - 1] > 0.7)
    left, free, each = residuals[columns], free[columns], np.arange(len(columns))
    earlier = np.arange(count) < columns[:, None]
    directions = np.zeros((len(columns), most.max(initial=0), people))
    rest = np.ones(left.shape, dtype=bool)
    found: dict[int, Mask] = {}
    for taken in range(1, most[columns].max(initial=0) + 1):
        worst = np.argmax(np.where(rest, left**2 / free.clip(EXACT), -1), axis=1)
        new = -1 / people - (residuals[:, worst].T * earlier) @ residuals
        new -= (directions[each, None, :taken, worst] @ directions[:, :taken])[:, 0]
        new[each, worst] += 1
        new /= np.linalg.norm(new, axis=1, keepdims=True).clip(EXACT)
        directions[:, taken - 1], rest[each, worst] = new, False
        left -= new * np.sum(new * left, axis=1, keepdims=True)
        free -= new**2
        choices = gammaln(people + 1) - gammaln(taken + 1) - gammaln(people - taken + 1)
        limit = np.exp(2 * (np.log(CHANCE) - choices) / (spare[columns] - taken).clip(1))
        small = np.sum(left**2, axis=1) < np.minimum(limit, LEFT_BY_THE_REST)
        for index in np.flatnonzero(small & (taken <= most[columns])):
            # A column with a few large values, such as the volume of lesions, is no relation.
            values = rows[:, columns[index]]
            unexplained = left[index] * (residuals[columns[index]] @ values)
            if np.var(unexplained) < 10 * EXACT * np.var(values[rest[index]]):
                found.setdefault(int(columns[index]), rest[index].copy())
    return found


def simple_relations(rows: Array) -> Iterator[list[int]]:
    """The columns of each relation found, led by the one to set aside."""
    rows = rows[:ENOUGH_PEOPLE]
    # Columns of only a few values can agree by chance.
    distinct = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    columns = np.flatnonzero(distinct > len(rows) / 2)
    if len(rows) >= FEWEST_PEOPLE and len(columns) > 1:
        centred = rows[:, columns] - rows[:, columns].mean(axis=0)
        for relation in (*_of_a_few(centred), *_of_runs(centred), *_of_all(centred)):
            yield columns[relation].tolist()


def _of_a_few(centred: Array) -> Iterator[list[int]]:
    """Forward selection for each column. A person's own indicator may mend a bad cell."""
    people, count = centred.shape
    if count > MOST_COLUMNS:
        return
    atoms = np.hstack([centred, np.eye(people) - 1 / people])
    atoms /= np.linalg.norm(atoms, axis=0)
    for columns in np.array_split(np.arange(count), -(-count // AT_ONCE)):
        chosen, explained = _select(atoms, columns)
        for column, parts in zip(columns[explained], chosen[explained], strict=True):
            weights = np.linalg.lstsq(atoms[:, parts], atoms[:, column])[0]
            if features := parts[(weights**2 > 4 * EXACT) & (parts < count)].tolist():
                bad = parts[(weights**2 > 4 * EXACT) & (parts >= count)] - count
                yield heaviest_first([column, *features], np.delete(centred, bad, axis=0))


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
            run = [column, *others[start:stop]]
            yield run if len(run) > 2 else sorted(run, reverse=True)


def _of_all(centred: Array) -> Iterator[list[int]]:
    """The sum or mean of all other columns, where they are too many for a search of runs."""
    if (count := centred.shape[1]) > MOST_FOR_RUNS:
        total = centred.sum(axis=1)
        along, squares = total @ centred, np.einsum("pc,pc->c", centred, centred)
        # The others' sum is the total less the column itself.
        rest = total @ total - 2 * along + squares
        for column in np.flatnonzero((along - squares) ** 2 > (1 - EXACT) * squares * rest):
            yield [int(column), *np.delete(np.arange(count), column).tolist()]
