"""Sum-query auditing: the combinations of several totals that rest on a small set (rule 4).

A total is a vector of weights, one for each person. Whoever holds several totals holds every
combination of them, so what matters is the span of their weights, whatever the columns are called.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import orth

from multibrain_core.numerics.ranks import ranks
from multibrain_core.values import Array, Indices, Mask

NEGLIGIBLE = 1e-3
"""A weight this small beside a combination's largest is taken for none."""

ODDS, BEYOND_CHANCE = 3, 40
"""A weight stands out if its square is this many times that of all lesser ones together, and is
an F statistic this large: k columns can always be made to nearly cancel on k people."""

ALIKE = 0.4
"""The rank correlation above which a column may be a copy of another."""


def small_differences(
    sets: Array, limit: float, earlier: Sequence[tuple[Array, float]], sizes: Array
) -> Iterator[tuple[Mask, int]]:
    """The small sets that follow by subtracting earlier sets, each with the earlier one's index.

    Sets are columns of zeros and ones, over rows of `sizes` people each. Totals over them come with
    a limit, the fewest people that they may rest on. A difference is held to the lower of two.
    """
    for level in {min(limit, other) for _, other in earlier}:
        blocks = [block * (other >= level) for block, other in earlier]
        rows, row = np.unique(np.hstack([sets, *blocks]), axis=0, return_inverse=True)
        people = np.bincount(row, sizes)
        own, *blocks = np.hsplit(rows, np.cumsum([b.shape[1] for b in (sets, *blocks)])[:-1])
        known = _span(*blocks), _span(own)
        for weights in _sparsest(*known, people.clip(NEGLIGIBLE), people < level):
            within = np.abs(weights) > NEGLIGIBLE
            if 0 < people[within].sum() < level and _is_new(weights, within, known):
                yield within[row], _closest(weights, own, blocks)


def few_combined(own: Array, earlier: Sequence[Array], minimum: int) -> Iterator[tuple[Mask, int]]:
    """The same for any weights, where a combination need only nearly cancel on everyone else.

    What the new or the earlier weights give by themselves has been judged already.
    """
    known = _span(*earlier), _span(own)
    basis = _span(*known)
    people, rank = np.count_nonzero(basis.any(axis=1)), basis.shape[1]
    most = int(np.clip((people - rank) / 2, 1, minimum - 1))
    odds = max(ODDS, BEYOND_CHANCE * rank / max(people - rank, 1))
    # Of a few who hold most of some combination, one has at least this leverage.
    candidates = np.sum(basis**2, axis=1) > 1 / (2 * minimum)
    for weights in _sparsest(*known, np.ones(len(own)), candidates):
        within = _standing_out(weights[:, None], most, odds)[:, 0]
        by_chance = within.any() and _is_a_level(weights, within, np.hstack([own, *earlier]))
        if within.any() and not by_chance and _is_new(weights, within, known):
            yield within, _closest(weights, own, earlier)


def nearest_columns(columns: Array, earlier: Array) -> tuple[Mask, Indices]:
    """Which columns resemble an earlier one in their ranks, and for each the likeliest original."""
    enough = slice(None, None, len(columns) // 2000 + 1)
    ranked, others = (_unit(ranks(each[enough])) for each in (columns, earlier))
    alike, nearest = [], []
    for some in np.array_split(ranked, ranked.shape[1] // 1000 + 1, axis=1):
        correlations = np.abs(some.T @ others)
        alike.append(correlations.max(axis=1) > ALIKE)
        nearest.append(correlations.argmax(axis=1))
    return np.concatenate(alike), np.concatenate(nearest)


def off_the_line(columns: Array, originals: Array, most: int) -> tuple[Mask, Mask]:
    """Which columns are their originals in other units but for a few cells, and those cells."""
    order, half = np.argsort(originals, axis=0), len(columns) // 2
    x, y = (np.take_along_axis(each, order, axis=0) for each in (originals, columns))
    runs, rises = (each[::-1][:half] - each[:half] for each in (x, y))
    # Where the original is constant every pair is level, and the slope is taken to be 0.
    level = np.where(runs.any(axis=0), np.nan, 0) + 0 * runs
    slopes = np.nanmedian(np.divide(rises, runs, out=level, where=runs != 0), axis=0)
    residuals = columns - slopes * originals
    residuals -= np.median(residuals, axis=0)
    residuals[np.abs(residuals) <= 1e-9 * np.abs(columns).max(axis=0)] = 0
    cells = _standing_out(residuals, most, max(ODDS, 2 * BEYOND_CHANCE / len(columns)))
    copies = (slopes != 0) & (cells.any(axis=0) | ~residuals.any(axis=0))
    return copies, cells & copies


def off_the_plane(columns: Array) -> Mask:
    """The one row, if any, that breaks a linear relation which all others' values have."""
    centred = columns - columns.mean(axis=0)
    basis = _span(np.ones((len(columns), 1)), centred[:, 1:])
    residuals = centred[:, 0] - basis @ (centred[:, 0] @ basis)
    left, leverage = residuals @ residuals, np.sum(basis**2, axis=1)
    return residuals**2 > 0.99 * left * (1 - leverage) + 1e-12 * centred[:, 0] @ centred[:, 0]


def _standing_out(weights: Array, most: int, odds: float) -> Mask:
    """For each column, up to `most` entries that each outweigh all the lesser ones together."""
    squares = np.sort(weights**2, axis=0)
    lesser = np.cumsum(squares, axis=0) - squares
    stands = (squares > odds * lesser) & (squares > NEGLIGIBLE**2 * squares[-1])
    least = np.where(stands, squares, np.inf)[-most:].min(axis=0)
    return weights**2 >= least


def _sparsest(earlier: Array, own: Array, costs: Array, candidates: Mask) -> Array:
    """For each candidate row, a combination that holds it and as few others as can be found.

    Least squares are reweighted toward the sum of magnitudes, and then toward their count.
    """
    basis = _span(earlier, own)
    rows = np.flatnonzero(candidates & (np.sum(basis**2, axis=1) > 1e-9))
    if basis.shape[1] == max(earlier.shape[1], own.shape[1]) or not len(rows):
        return np.empty((0, len(basis)))
    penalties = np.tile(costs, (len(rows), 1))
    for step, softness in enumerate(np.geomspace(0.3, NEGLIGIBLE / 10, 24)):
        products = np.array([(basis.T * each) @ basis for each in penalties])
        weights = np.linalg.solve(products, basis[rows, :, None])[..., 0] @ basis.T
        weights /= weights[np.arange(len(rows)), rows][:, None]
        penalties = costs / (weights**2 + softness**2) ** (0.5 if step < 6 else 1)
    return weights / np.abs(weights).max(axis=1, keepdims=True)


def _is_new(weights: Array, within: Mask, spans: tuple[Array, Array]) -> bool:
    """Whether no span by itself comes nearly as close to the weights of these people alone."""
    alone = weights * within
    reached = np.linalg.norm(weights - alone) + NEGLIGIBLE
    return all(_distance(alone, span) > 2 * reached for span in spans)


def _is_a_level(weights: Array, within: Mask, columns: Array) -> bool:
    """Whether these are uneven weights on at least half of one level, such as a site's few women.

    Other columns can always cancel some of so few. That is no identity, so it leaves the level's
    people at the other sites in the total, and rule 1 has counted those.
    """
    levels = columns[:, np.isin(columns, (0, 1)).all(axis=0)] > 0
    levels = np.hstack([levels, ~levels & columns.any(axis=1, keepdims=True)])
    mostly = levels[within].all(axis=0) & (levels.sum(axis=0) <= 2 * within.sum())
    return bool(mostly.any() and np.ptp(weights[within]) > 10 * NEGLIGIBLE)


def _closest(weights: Array, own: Array, earlier: Sequence[Array]) -> int:
    """The earlier block that with the new one best gives these weights; of equals, the last."""
    distances = [round(_distance(weights, _span(own, block)), 2) for block in earlier]
    return len(earlier) - 1 - int(np.argmin(distances[::-1]))


def _distance(vector: Array, span: Array) -> float:
    return float(np.linalg.norm(vector - span @ (vector @ span)))


def _span(*blocks: Array) -> Array:
    columns = np.hstack(blocks)
    return orth(columns / np.linalg.norm(columns, axis=0).clip(1e-300), rcond=1e-8)


def _unit(columns: Array) -> Array:
    deviations = (columns - columns.mean(axis=0)).astype(np.float32)
    return deviations / np.linalg.norm(deviations, axis=0).clip(1e-30)
