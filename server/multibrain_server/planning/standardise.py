"""Standardise the columns over all sources, and set aside those that fail the last checks."""

from itertools import combinations

import numpy as np

from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.errors import InputError, listed
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.privacy.identifying_columns import REDUNDANT
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.privacy.relations import LIGHT, mixture_count
from multibrain_core.statistics.preparation.leverage import (
    MOST_SPARED,
    FeatureMixtures,
    IsolatingFeatures,
)
from multibrain_core.statistics.preparation.screening import (
    NEGLIGIBLE,
    ColumnSquares,
    ColumnSums,
    DominatedColumns,
)
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices
from multibrain_server.planning.count_checks import (
    COMBINATION,
    CONSTANT,
    OUTLIER,
    Settled,
    check_confounds,
)
from multibrain_server.planning.reduction import MOST_DIMENSIONS


async def standardise(study: Study, settled: Settled) -> tuple[Space, dict[str, str]]:
    """The space before any reduction, and all columns set aside so far with the reason.

    Squares are summed around the means of a round before, so that a column of mean 1e6 and
    spread 1 keeps its digits.
    """
    plan, layout, log = settled.plan, settled.plan.layout, settled.with_log
    target = Target(classes=study.classes, absent=not study.target)
    names = layout.columns + ([study.target] if target.numeric else [])
    unit = np.array([layout.sizes.get(name, 1.0) for name in names] + [1.0] * log)
    people = np.array([plan.group_people(group) for group in plan.groups], dtype=float)
    withheld = await _combinations(settled, unit[: len(layout.features)])

    async def by_group(statistics: list[ColumnSums | ColumnSquares | DominatedColumns]) -> Array:
        rosters = (Roster(groups=(group,)) for group in plan.groups)
        asked = (each.replace(withheld=withheld) for each in statistics)
        totals = await ask(list(map(Question, asked, rosters)))
        return np.array([total.values for total in totals])

    sums = await by_group([ColumnSums(with_log=log, centre=0 * unit, unit=unit)] * len(people))
    means = sums / people[:, None] * unit
    squares = await by_group([ColumnSquares(with_log=log, centre=m, unit=unit) for m in means])
    _check_copies(plan, np.hstack([sums, squares]))
    dominated = np.zeros_like(squares)
    if not settled.policy.open:
        dominated = await by_group(
            [
                DominatedColumns(with_log=log, centre=mean, unit=unit, squares=own)
                for mean, own in zip(means, squares, strict=True)
            ]
        )
    centre = people @ means / people.sum()
    variance = (squares.sum(axis=0) + people @ ((means - centre) / unit) ** 2) / people.sum()
    scale = unit * np.sqrt(variance)

    reasons = dict(settled.set_aside)
    for index, name in enumerate(names):
        if index in withheld:
            reasons[name] = COMBINATION
        elif variance[index] < NEGLIGIBLE and index not in layout.indicators():
            reasons[name] = CONSTANT
        elif dominated[:, index].any():
            reasons[name] = OUTLIER
    if study.target in reasons:
        raise InputError(
            f"Column {study.target!r} cannot be the target: {reasons[study.target]}; "
            "check its values at each site, or if they are very skewed predict their logarithm."
        )
    check_confounds(study, reasons)
    kept = layout.without(set(reasons))
    if not kept.features and not study.own_features and not study.voxelwise:
        example, reason = next(iter(reasons.items()))
        raise InputError(
            f"Every feature was set aside, {listed([example])} for one ({reason}); "
            "choose other 'features' in the study."
        )
    if target.numeric:
        place = len(layout.columns)
        positive = log and not dominated[:, -1].any()
        target = Target(centre=centre[place], scale=scale[place], positive=bool(positive))
    # A declared level that nobody has leaves an indicator of zeros.
    scale[variance < NEGLIGIBLE] = 1
    used = [index for index, name in enumerate(layout.columns) if name not in reasons]
    return Space(layout=kept, target=target, centre=centre[used], scale=scale[used]), reasons


async def _combinations(settled: Settled, unit: Array) -> tuple[int, ...]:
    """Features that others make for everyone or all but one, unless a large site rules that out.

    They are judged in each group that could release their matrix, or else over everyone.
    """
    plan, count, everyone = settled.plan, len(unit), settled.plan.everyone
    needed, people = PEOPLE_PER_DIMENSION * count, plan.people(plan.unknown(everyone))
    fewest = min(needed, mixture_count(count)) if count <= MOST_DIMENSIONS else needed
    if settled.policy.open or count < 2 or settled.relations_seen or fewest > people:
        return ()
    groups = [Roster(groups=(group,)) for group in plan.groups]
    rosters = groups if needed <= plan.smallest_group else [everyone]
    spared = MOST_SPARED if needed <= people else min(MOST_SPARED, 1 - fewest / people)
    mixing = FeatureMixtures(unit=unit, spared=spared)
    mixtures = await ask([Question(mixing, roster) for roster in rosters])
    kept = np.arange(count)
    # One bad cell can break several relations, and the first that is found hides the others.
    while len(kept):
        kept = kept[_best_explained_last([total.values[[0, *(kept + 1)]] for total in mixtures])]
        questions, found = [], np.zeros(len(kept), dtype=bool)
        for roster, total in zip(rosters, mixtures, strict=True):
            rotation, root = np.linalg.qr(total.values[[0, *(kept + 1)]].T, mode="complete")
            squares = root[1:, 1:] ** 2
            found |= squares.diagonal() < REDUNDANT * squares.sum(axis=0)
            asked = IsolatingFeatures(features=len(kept), rotation=rotation, spared=spared)
            questions.append(Question(asked, roster))
        if not found.any():
            found = np.any([total.values for total in await ask(questions)], axis=0)
        if not found.any():
            break
        kept = np.sort(kept[~found])
    return tuple(np.setdiff1d(range(count), kept).tolist())


def _best_explained_last(mixtures: list[Array]) -> Indices:
    """An order in which a total follows its parts, so that it is the one to be set aside.

    Between features that are about as well explained, it is their own order.
    """
    centred = np.hstack([m[1:] - np.outer(m[1:] @ m[0], m[0]) / (m[0] @ m[0]) for m in mixtures])
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)
    inverse = np.linalg.inv(centred @ centred.T + REDUNDANT**2 * np.eye(len(centred)))
    behind = np.log(inverse.diagonal().max() / inverse.diagonal()) // np.log(LIGHT**2)
    return np.argsort(-behind, kind="stable")


def _check_copies(plan: Plan, moments: Array) -> None:
    """Site groups with the same sums and squares of every feature hold the same people."""
    for (one, ours), (other, theirs) in combinations(zip(plan.groups, moments, strict=True), 2):
        sites = sorted({part.site for part in plan.parts if part.group in (one, other)})
        if plan.layout.features and len(sites) > 1 and np.allclose(ours, theirs, rtol=1e-9, atol=0):
            raise InputError(
                f"The sites {listed(sites)} hold the same data twice, so people would be validated "
                "on themselves; take the copy out of the study."
            )
