"""The page on which a site sees its own subjects' predictions."""

from typing import NamedTuple

import numpy as np

from multibrain_client.data.records import Records
from multibrain_client.pages import MOST_LINES, render
from multibrain_client.prediction.predicting import PredictionRows
from multibrain_core.study.schema import Study


class _Line(NamedTuple):
    """One subject's line on the page."""

    subject: str
    label: str
    cells: list[str]
    centre: str
    lower: str
    upper: str
    truth: str
    """The last four are places along the drawn axis."""


def local_report(
    study: Study,
    records: Records,
    predictions: PredictionRows,
    validation: PredictionRows,
    notes: list[str],
) -> str:
    """The HTML page of a site's own predictions and validation."""
    classes, labels = study.classes, dict(zip(records.target.index, records.y, strict=True))
    drawn = np.concatenate(
        [predictions.predictions.ravel(), validation.predictions.ravel(), records.y]
    )
    low, high = (0, 1) if classes or not len(drawn) else (np.nanmin(drawn), np.nanmax(drawn))

    def line(subject: str, numbers: list[float]) -> _Line:
        y = labels[subject]
        if classes:
            label = "" if np.isnan(y) else classes[int(y)]
            cells = [classes[np.argmax(numbers)], *(f"{p:.0%}" for p in numbers)]
            marks = [numbers[-1], 0, numbers[-1], y == len(classes) - 1]
        else:
            label = "" if np.isnan(y) else f"{y:g}"
            cells = [_number(numbers[0]), f"{_number(numbers[1])} to {_number(numbers[2])}"]
            marks = [*numbers, y]
        places = (f"{(mark - low) / (high - low or 1):.1%}" for mark in marks)
        return _Line(subject, label, cells, *places)

    tables = {
        "Subjects without a label": predictions,
        "Labelled subjects, predicted by a model that had not seen their label": validation,
    }
    return render(
        "report.html",
        study=study,
        site=records.site,
        method=predictions.method,
        notes=notes,
        axis=f"Probability of {classes[-1]}"
        if classes
        else f"From {_number(low)} to {_number(high)}",
        tables={
            heading: (
                list(map(line, rows.subjects, rows.predictions[:MOST_LINES].tolist())),
                len(rows.predictions),
            )
            for heading, rows in tables.items()
        },
    )


def _number(value: float) -> str:
    """At least three digits, and all of those before the point."""
    return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
