"""Redo each choice behind `hierarchical` without one public set, and score it on that set.

python -m benchmarks.accuracy.choices

A choice goes to the option with the least error on the other sets, as wholes and in small
federations, while all other choices stay as shipped. The left-out set gets all winners at once.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import combinations
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.stats import gmean

from benchmarks.accuracy.replay import Replay, unlabelled
from benchmarks.accuracy.sets import SETS, federations
from benchmarks.studies import public, row, study_of
from multibrain_core.methods import hierarchical
from multibrain_core.methods.hierarchical.averages import NumbersAverage
from multibrain_core.models.generative import numbers, offsets, populations, views
from multibrain_core.values import Array

Setting = tuple[Any, str, float]

RIVALS: dict[tuple[Any, str], tuple[float, ...]] = {
    (numbers, "WIDTH"): (1, 3),
    (numbers, "SLOPES_DIFFER"): (0, 1.5),
    (views, "USUAL"): (2, 1e6),
    (offsets, "POWER"): (0, 0.5),
    (offsets, "SHAPE_EFFECTIVE_N"): (4, 1e6),
    (offsets, "ODDNESS_SHARE"): (0, 1),
    (views, "GAIN_SD"): (0, 0.5),
    (views, "SCALE_SD"): (0, 0.25),
    (populations, "RANGE"): (1.5, 3),
    (populations, "EDGE"): (0.15, 3),
    (populations, "MEAN_VARIANCE"): (1, 4),
    (populations, "LOG_SPREAD_SD"): (0.2, 0.8),
    (populations, "NOVELTY"): (3, 1e6),
    (populations, "LIKE_MEAN"): (0.2, 0.8),
}
"""Other values of each tuned constant. Those of 0 and 1e6 switch a part of the model off."""

MEMBERS = ("curve", "line", "ridge")
AVERAGES = [list(some) for size in (3, 2, 1) for some in combinations(range(3), size)]

LEFT_OUT = (["abide"], ["fcon1000"], ["antsxnet"], ["desikan", "ixi"])
"""IXI is a part of the Desikan adults, so they go together."""


def members(replay: Replay) -> Array:
    """(MEMBERS, people): each one's held-out predictions."""
    found = np.empty((len(MEMBERS), len(replay.y)))
    for rows, sample, model in replay.held_out(hierarchical.fit):
        assert isinstance(model, NumbersAverage)
        found[:, rows] = model.adapt(unlabelled(sample)).each(sample.x)[..., 0]
    return found


def ratios(studies: list[Replay], settings: Iterable[Setting]) -> Array:
    """(AVERAGES, 2): the error over `pooled`'s in the first study, and its mean in the rest."""
    with ExitStack() as stack:
        for setting in settings:
            stack.enter_context(patch.object(*setting))
        each = [
            [study.ratio(found[some].mean(axis=0)[:, None]) for some in AVERAGES]
            for study, found in zip(studies, map(members, studies), strict=True)
        ]
    return np.column_stack([each[0], np.mean(each[1:], axis=0)])


def compare(studies: dict[str, list[Replay]]) -> None:
    """Print how each option does on each set, and then the figures with each set left out."""
    shipped = {name: ratios(each, []) for name, each in studies.items()}
    options: dict[str, dict[Any, dict[str, Array]]] = {
        "members": {
            index: {name: found[index] for name, found in shipped.items()}
            for index in range(len(AVERAGES))
        }
    }
    row("option: whole set, small federations", *SETS.values())
    for index, found in options["members"].items():
        _print(" + ".join(MEMBERS[member] for member in AVERAGES[index]), found)
    for (module, constant), values in RIVALS.items():
        options[constant] = {None: options["members"][0]}
        for setting in ((module, constant, value) for value in values):
            found = {name: ratios(each, [setting])[0] for name, each in studies.items()}
            options[constant][setting] = found
            _print(f"{constant} = {setting[2]:g}", found)

    left_out: dict[str, Array] = {}
    for names in LEFT_OUT:
        others = [name for name in studies if name not in names]
        average, *winners = (_best(tried, others) for tried in options.values())
        settings = [winner for winner in winners if winner]
        left_out |= {name: ratios(studies[name], settings)[average] for name in names}
        chosen = [MEMBERS[member] for member in AVERAGES[average]]
        row(f"without {names}", *chosen, *(f"{name} = {value:g}" for _, name, value in settings))
    _print("left out", left_out)


def _best(options: dict[Any, dict[str, Array]], names: list[str]) -> Any:
    return min(options, key=lambda option: np.log([options[option][name] for name in names]).sum())


def _print(title: str, found: dict[str, Array]) -> None:
    cells = [*found.values(), gmean(list(found.values()))]
    row(title, *(f"{whole:.3f}, {small:.3f}" for whole, small in cells))


if __name__ == "__main__":
    study = study_of("age", methods=["pooled"])
    tables = {name: [public(name), *federations(name)] for name in SETS}
    compare({name: [Replay.of(study, each) for each in some] for name, some in tables.items()})
