"""The figures of a study of association. They show its first finding; the tables have them all."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from multibrain_core.brain.pictures import Drawing, draw_regions
from multibrain_server.analyses.association.regions import strongest
from multibrain_server.analyses.association.report.wording import MEASURES, rows_of
from multibrain_server.analyses.association.results import (
    Association,
    AssociationResults,
    TermFinding,
)
from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE
from multibrain_server.report import drawing
from multibrain_server.report.drawing import BLUE, GREY, INK, with_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SHOWN = 20
NORMAL_MARGIN = 1.96
MOST_DRAWN = 6


def on_the_brain(results: AssociationResults) -> dict[str, Drawing]:
    """The effect sizes that pass the false discovery rate: of the first finding, and any others."""
    first, *others = results.findings
    drawn = [first, *(finding for finding in others if finding.found)][:MOST_DRAWN]
    return {
        finding.term: draw_regions(
            {row.feature: row.size if row.q < FALSE_DISCOVERY_RATE else 0 for row in rows},
            results.study,
            MEASURES[finding.measure],
            threshold=0,
        )
        for finding in drawn
        if (rows := rows_of(finding, results))
    }


def leading(results: AssociationResults) -> TermFinding | None:
    """The first finding that has intervals, in a study of a table."""
    single = (finding for finding in results.findings if finding.measure != "R")
    return next(single, None) if results.associations else None


def effect_sizes(results: AssociationResults) -> Figure | None:
    """The clearest effects, with their intervals."""
    if not (finding := leading(results)):
        return None
    shown = strongest(rows_of(finding, results), SHOWN)
    names, ends = [r.feature for r in shown], [(r.size_lower, r.size, r.size_upper) for r in shown]
    return drawing.effects(names, MEASURES[finding.measure], ends, [row.q for row in shown])


def forested(results: AssociationResults) -> list[Association]:
    """The rows that get a forest plot."""
    finding = leading(results)
    kept = {
        each.feature for each in results.site_estimates if finding and each.term == finding.term
    }
    rows = [row for row in rows_of(finding, results) if row.feature in kept] if finding else []
    return strongest(rows, 2)


def forest(results: AssociationResults) -> Figure | None:
    """Each site's own estimate for the clearest feature."""
    return _forest(results, 0)


def second_forest(results: AssociationResults) -> Figure | None:
    """The same for the next."""
    return _forest(results, 1)


def _forest(results: AssociationResults, place: int) -> Figure | None:
    if len(rows := forested(results)) <= place:
        return None
    key = rows[place].feature, rows[place].term
    sites = [each for each in results.site_estimates if (each.feature, each.term) == key]
    models = [each for each in results.associations if (each.feature, each.term) == key]
    names = [
        *(f"{each.site} ({each.people:,})" for each in sites),
        *(f"All, {m.model}" for m in models),
    ]
    axes = drawing.rows(names, f"Effect on {drawing.label(key[0])}", row=0.19)
    axes.axvline(0, color=GREY, linewidth=0.8)
    _estimates(axes, 0, [(each.estimate, each.se) for each in sites], INK, "s", "One site")
    pooled = [(each.estimate or 0, each.se or 0) for each in models]
    _estimates(axes, len(sites), pooled, BLUE, "D", "All sites")
    return with_legend(axes)


def _estimates(
    axes: Axes, first: int, pairs: list[tuple[float, float]], colour: str, marker: str, name: str
) -> None:
    (estimates, errors), y = np.array(pairs).T, first + np.arange(len(pairs))
    margin = NORMAL_MARGIN * errors
    axes.hlines(y, estimates - margin, estimates + margin, color=colour, linewidth=1.1)
    axes.plot(estimates, y, marker, color=colour, markersize=4, label=name)


FIGURES = (effect_sizes, forest, second_forest)
