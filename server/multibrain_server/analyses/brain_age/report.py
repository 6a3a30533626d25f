"""What a study of brain age adds to the report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from multibrain_core.brain.pictures import Drawing, draw_regions
from multibrain_server.analyses import association
from multibrain_server.analyses.association.report import figures, tables
from multibrain_server.analyses.association.report import wording as terms
from multibrain_server.analyses.brain_age import wording
from multibrain_server.analyses.brain_age.results import BrainAgeResults
from multibrain_server.report import ReportContents, drawing
from multibrain_server.report.drawing import BLUE, GREY, SKY, with_legend
from multibrain_server.report.tables import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 0.5
"""The share of the pattern's peak from which it is coloured."""


def gap(results: BrainAgeResults) -> Figure | None:
    """Each difference between levels, with its interval."""
    compared = [finding for finding in results.findings if finding.levels]
    if not compared:
        return None
    rows = [terms.rows_of(finding, results)[0] for finding in compared]
    quantity = f"Difference in the gap{wording.unit(results).replace(' ', ', ')}"
    axes = drawing.rows(list(map(terms.heading, compared)), quantity, entries=1, row=0.3)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(range(len(rows)), *np.transpose(list(map(wording.interval, rows))), color=BLUE)
    estimates = [row.estimate or 0 for row in rows]
    axes.plot(estimates, range(len(rows)), "o", color=BLUE, label=f"{rows[0].model} model")
    return with_legend(axes)


def ages(results: BrainAgeResults) -> Figure:
    """The prediction to expect at each age, from which the gap is measured."""
    age, expected = np.transpose(list(results.curve.items()))
    name, band = drawing.label(results.study.predicted), 1.645 * results.accuracy.gap_sd
    axes = drawing.place(drawing.blank(4.6, 3.9), 0.65, drawing.AXIS, 3.8, 3)
    axes.plot(age, expected, color=BLUE, label="Gap of 0")
    axes.fill_between(
        age, expected - band, expected + band, color=SKY, alpha=0.3, lw=0, label="90% of people"
    )
    axes.plot(age, age, "--", color=GREY, label="No error")
    axes.set(xlabel=f"True {name}", ylabel=f"Predicted {name}")
    return with_legend(axes)


def pattern(results: BrainAgeResults) -> Iterator[Row]:
    """Each feature's correlation with the predicted age."""
    return ({"feature": name, "correlation": value} for name, value in results.pattern.items())


def _on_the_brain(results: BrainAgeResults) -> dict[str, Drawing]:
    if not results.pattern:
        return {}
    threshold = SHOWN * max(map(abs, results.pattern.values()))
    quantity = "Correlation with predicted age"
    return {"pattern": draw_regions(results.pattern, results.study, quantity, threshold)}


def _helpers(results: BrainAgeResults) -> dict[str, Any]:
    return {
        "wording": wording,
        "terms": terms,
        "in_words": terms.in_words,
        "leading": figures.leading(results),
        "forested": figures.forested(results),
        "table_one": tables.table_one(results),
    }


CONTENTS = ReportContents(
    __package__,
    figures=(gap, ages, figures.forest),
    tables=(tables.associations, tables.site_estimates, tables.participants, pattern),
    regions=_on_the_brain,
    caveats=wording.caveats,
    helpers=_helpers,
    borrows=(association.report.__name__,),
)
