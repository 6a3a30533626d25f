"""Redo each choice behind `hierarchical` without one public set, and score it on that set.

python -m benchmarks.accuracy.choices [age] [classes]

A choice goes to the option with the least error on the other sets, as wholes and in a quarter
of their small federations, while all other choices stay as shipped. The left-out set then gets each
winner alone, and all of them at once.
"""

import sys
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

WIDTHS = ((2, 20), (1, 1), (2, 2), (20, 20), (2, 200))
"""Of the two members' offsets for classes, the shipped pair first."""

LEFT_OUT = (["abide"], ["fcon1000"], ["antsxnet"], ["desikan", "ixi"])
"""IXI is a part of the Desikan adults, so they go together."""


def averages(replay: Replay) -> list[float]:
    """The held-out error of each of AVERAGES, over `pooled`'s."""
    found = np.empty((len(AVERAGES), len(replay.y), 1))
    for rows, sample, model in replay.held_out(hierarchical.fit):
        assert isinstance(model, NumbersAverage)
        adapted = model.adapt(unlabelled(sample))
        each = adapted.each(sample.x)[..., :1]
        found[:, rows] = [np.average(each[some], 0, adapted.weights[some]) for some in AVERAGES]
    return list(map(replay.ratio, found))


def ratios(studies: list[Replay], settings: Iterable[Setting]) -> Array:
    """(AVERAGES, 2): the error over `pooled`'s in the first study, and its mean in the rest."""
    with ExitStack() as stack:
        for setting in settings:
            stack.enter_context(patch.object(*setting))
        each = list(map(averages, studies))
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

    for choice, tried in options.items():
        alone: dict[str, Array] = {}
        for names in LEFT_OUT:
            winner = tried[_best(tried, [name for name in studies if name not in names])]
            alone |= {name: winner[name] for name in names}
        _print(f"left out, {choice} alone", alone)

    left_out: dict[str, Array] = {}
    for names in LEFT_OUT:
        others = [name for name in studies if name not in names]
        average, *winners = (_best(tried, others) for tried in options.values())
        settings = [winner for winner in winners if winner]
        left_out |= {name: ratios(studies[name], settings)[average] for name in names}
        chosen = [MEMBERS[member] for member in AVERAGES[average]]
        row(f"without {names}", *chosen, *(f"{name} = {value:g}" for _, name, value in settings))
    _print("left out, all at once", left_out)


def _best(options: dict[Any, dict[str, Any]], names: list[str]) -> Any:
    return min(options, key=lambda option: np.log([options[option][name] for name in names]).sum())


def _print(title: str, found: dict[str, Array]) -> None:
    cells = [*found.values(), gmean(list(found.values()))]
    row(title, *(f"{whole:.3f}, {small:.3f}" for whole, small in cells))


def compare_classes(studies: dict[str, Replay]) -> None:
    """Print the Brier score over `combat`'s for each of WIDTHS, and with each set left out."""
    options = {}
    row("widths", *studies)
    for narrow, wide in WIDTHS:
        with patch.multiple(hierarchical, WIDTH=narrow, WIDE=wide):
            options[narrow, wide] = found = {
                name: each.loss(each.predictions(hierarchical.fit))
                / each.results.methods["combat"].loss
                for name, each in studies.items()
            }
        row(f"{narrow:g}, {wide:g}", *found.values())
    chosen = {name: _best(options, [each for each in studies if each != name]) for name in studies}
    row("left out", *(f"{options[best][name]:.3f} with {best}" for name, best in chosen.items()))


def age() -> None:
    """Redo the choices for a numeric target."""
    study = study_of("age", methods=["pooled"])
    tables = {name: [public(name), *list(federations(name))[::4]] for name in SETS}
    compare({name: [Replay.of(study, each) for each in some] for name, some in tables.items()})


def classes() -> None:
    """Redo the choice for classes."""
    autism = {"target": "diagnosis", "classes": ["control", "autism"]}
    tasks: dict[str, dict[str, Any]] = {
        "fcon1000": {"target": "sex", "classes": [0, 1]},
        "antsxnet": {"target": "sex", "classes": ["F", "M"]},
        "desikan": {"target": "sex", "classes": ["F", "M"]},
        "connectivity": autism | {"features": ["fc_*"]},
    }
    studies = {name: study_of(methods=["pooled", "combat"], **t) for name, t in tasks.items()}
    compare_classes({name: Replay.of(study, public(name)) for name, study in studies.items()})


if __name__ == "__main__":
    for part in (age, classes):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
