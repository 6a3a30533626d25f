"""The figures of a study of prediction. One that does not apply to a study is None."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from multibrain_core.models.base import COVERAGE
from multibrain_server.analyses.prediction.report.comparison import (
    SCORE_LABELS,
    against,
    featured,
    leader,
    score_names,
)
from multibrain_server.analyses.prediction.report.effects import (
    SIZE,
    class_of,
    discoveries,
    size_with_ends,
    strongest,
)
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.report import drawing
from multibrain_server.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    LEADING,
    ORANGE,
    SKY,
    Look,
    label,
    with_legend,
)
from multibrain_server.results import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL, PANEL_MARGIN = 2.9, 0.6
LOOKS = {
    "pooled": Look(ORANGE, "s", "--"),
    "covariates": Look(GREEN, "^", "-."),
    "mean": Look(GREY, "x", ":"),
}


def differences(results: PredictionResults) -> Figure | None:
    """Each method's loss minus that of the verdict's method, with its intervals."""
    reference = results.verdict.method
    if not (others := against(results, reference)):
        return None
    loss = SCORE_LABELS[score_names(results)[0]]
    axes = drawing.rows(list(others), f"{loss} minus that of {reference}", row=0.28)
    axes.axvline(0, color=GREY, linewidth=0.8)
    pairs, y = list(others.values()), range(len(others))
    if over_sites := [each.over_sites for each in pairs if each.over_sites]:
        _intervals(axes, y, over_sites, color=SKY, linewidth=6, alpha=0.6, label="over sites")
    _intervals(axes, y, [each.over_people for each in pairs], color=BLUE, label="over people")
    axes.plot([each.estimate for each in pairs], y, "o", color=BLUE)
    return with_legend(axes)


def error_by_site(results: PredictionResults) -> Figure | None:
    """The featured methods' loss at each site."""
    if results.protection:
        return None
    loss = score_names(results)[0]
    axes = _by_site(results, loss, SCORE_LABELS[loss])
    axes.update_datalim([(0, 0)])
    axes.autoscale_view(scaley=False)
    axes.set_xlim(left=0)
    return with_legend(axes)


def coverage(results: PredictionResults) -> Figure | None:
    """How many of each site's people lay inside their prediction interval."""
    if results.study.classes or results.protection:
        return None
    axes = _by_site(results, "coverage", f"People inside their {COVERAGE:.0%} interval")
    axes.axvline(COVERAGE, color=GREY, linewidth=0.8, zorder=1)
    axes.set_xlim(-0.03, 1.03)
    axes.xaxis.set_major_formatter("{x:.0%}")
    return with_legend(axes)


def _by_site(results: PredictionResults, score: str, quantity: str) -> Axes:
    """The featured methods' score at each site, from the leader's best site to its worst."""
    methods, own = featured(results), results.methods[leader(results)].sites
    sites = sorted(own, key=lambda site: own[site].loss)
    names = [f"{site} ({own[site].people:,})" for site in sites]
    axes = drawing.rows(names, quantity, entries=len(methods))
    for rank, method in enumerate(methods):
        values = [getattr(results.methods[method].sites[site], score) for site in sites]
        colour, marker, _ = LOOKS[method] if rank else LEADING
        fill, y = "none" if rank else colour, range(len(sites))
        axes.plot(values, y, marker, color=colour, mfc=fill, label=method, zorder=9 - rank)
    return axes


def roc(results: PredictionResults) -> Figure | None:
    """The featured methods' ROC curves, with a panel for each class."""
    if not (classes := list(results.methods[leader(results)].roc)):
        return None
    columns, rows, step = min(len(classes), 2), ceil(len(classes) / 2), PANEL + PANEL_MARGIN
    figure = drawing.blank(columns * step + drawing.MARGIN, rows * (step + drawing.ROW))
    for index, level in enumerate(classes):
        row, column = divmod(index, columns)
        bottom = (rows - 1 - row) * (step + drawing.ROW) + drawing.AXIS
        axes = drawing.place(figure, column * step + PANEL_MARGIN, bottom, PANEL, PANEL)
        _curves(axes, results, level)
    figure.axes[0].legend(loc="lower right", borderaxespad=0.4)
    return figure


def _curves(axes: Axes, results: PredictionResults, level: str) -> None:
    first, *others = results.study.classes
    title = f"{level} against {first if len(others) == 1 else 'the rest'}"
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
    axes.set_title(label(title), y=1)
    for rank, method in enumerate(featured(results)):
        curve = results.methods[method].roc[level]
        colour, _, dashes = LOOKS[method] if rank else LEADING
        x, y = 1 - np.array([1, *curve.specificity, 0]), [0, *curve.sensitivity, 1]
        axes.plot(x, y, dashes, color=colour, label=method, zorder=9 - rank)


def site_differences(results: PredictionResults) -> Figure | None:
    """How far each site lies from the other sources."""
    if not (found := results.site_differences):
        return None
    sites = sorted(found.before, key=lambda site: -found.before[site].mmd)
    axes = drawing.rows(sites, "Squared MMD from the other labelled sites")
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    stages = ("as read", found.before, ORANGE, "s"), ("after ComBat", found.after, BLUE, "o")
    for name, tests, colour, marker in stages[: 2 if found.after else 1]:
        mmd = [tests[site].mmd for site in sites]
        fills = [colour if tests[site].differs else "white" for site in sites]
        axes.scatter(mmd, range(len(sites)), c=fills, marker=marker, edgecolors=colour, label=name)
    return with_legend(axes)


def effects(results: PredictionResults) -> Figure | None:
    """The strongest adjusted effects, with their intervals."""
    if not (shown := strongest(results)):
        return None
    one_term = len(discoveries(results)) == 1
    names = [e.feature if one_term else f"{e.feature}: {class_of(e, results)}" for e in shown]
    return drawing.effects(names, SIZE, list(map(size_with_ends, shown)), [e.q for e in shown])


def _intervals(axes: Axes, y: Sequence[int], intervals: list[Interval], **look: Any) -> None:
    lower, upper = np.transpose(intervals)
    axes.hlines(y, lower, upper, **look)


FIGURES = (differences, error_by_site, coverage, roc, site_differences, effects)
