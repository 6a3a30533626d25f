"""Table 1 of a paper: the people at each level of the tested factor."""

import numpy as np

from multibrain_core.data.design import Design
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.statistics.linear.counts import LevelProfiles
from multibrain_core.values import Array
from multibrain_server.analyses.association.results import Participants
from multibrain_server.prepared import Prepared
from multibrain_server.results import People, Spread

EVERYONE = "All"


async def describe_participants(prepared: Prepared, design: Design) -> Participants:
    """One round, once the design's cells have passed the count rule."""
    tested = prepared.study.in_tests
    by = next((n for n in tested if n in design.codings and design.codings[n].levels), None)
    levels = design.codings[by].levels if by else ()
    cells = tuple(design.cell_names.index({str(by): level}) for level in levels)
    ((people, sums, squares),) = await ask(
        [Question(LevelProfiles(cells=cells), prepared.plan.everyone)]
    )
    levels = tuple(f"{by}: {level}" if level == EVERYONE else level for level in levels)
    names = [*levels, EVERYONE]
    described = {
        name: _people(prepared, by, *row)
        for name, *row in zip(names, people, sums, squares, strict=True)
    }
    # One level's counts would follow from the others'.
    withheld = {n for each in described.values() for n, own in each.levels.items() if own is None}
    for level in levels:
        shown = described[level].levels | dict.fromkeys(withheld)
        described[level] = described[level].replace(levels=shown)
    counts = dict(zip(names, map(round, people), strict=True))
    return Participants(by=by, people=counts, described=described)


def _people(
    prepared: Prepared, by: str | None, people: float, sums: Array, squares: Array
) -> People:
    space, start = prepared.space, 0
    centre, scale = (each[len(space.layout.features) :] for each in (space.centre, space.scale))
    mean = sums / max(people, 1)
    spread = scale * np.sqrt((squares - people * mean**2).clip(0) / max(people - 1, 1))
    mean = centre + scale * mean
    numbers: dict[str, Spread | None] = {}
    levels: dict[str, dict[str, int] | None] = {}
    for covariate in space.layout.covariates:
        own = slice(start, start := start + covariate.width)
        if not covariate.levels:
            numbers[covariate.name] = Spread(mean=mean[own][0], sd=spread[own][0])
        elif covariate.name != by:
            counts = np.round(people * np.append(1 - mean[own].sum(), mean[own])).astype(int)
            named = dict(zip(covariate.levels, counts.tolist(), strict=True))
            levels[covariate.name] = named if prepared.policy.allows(*counts) else None
    return People(numbers=numbers, levels=levels)
