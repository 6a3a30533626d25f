"""The tables that a site writes for itself."""

import csv
from collections.abc import Iterator
from io import StringIO
from pathlib import Path

import numpy as np

from multibrain_client.columns import usable
from multibrain_client.records import Records
from multibrain_core.files import as_text, write_whole
from multibrain_core.values import Array

Rows = dict[str, tuple[list[str], Array]]
"""For each method, subjects and their predictions."""


def write_predictions(path: Path, rows: Rows, classes: tuple[str, ...]) -> None:
    text = StringIO()
    table = csv.writer(text, lineterminator="\n")
    spread = [f"p_{name}" for name in classes] or ["lower", "upper"]
    table.writerow(["subject", "method", "prediction", *spread])
    for method, (subjects, predictions) in rows.items():
        for subject, numbers in zip(subjects, predictions.tolist(), strict=True):
            choice = [as_text(classes[np.argmax(numbers)])] if classes else []
            table.writerow([as_text(subject), method, *choice, *numbers])
    write_whole(path, text.getvalue().encode())


def reading_notes(records: Records) -> Iterator[str]:
    """What the operator should know of how the site's files were used."""
    yield from records.notes
    rows = usable(records)
    if left_out := np.sum(~rows):
        yield f"{left_out} subjects lack over half of their features, and were left out."
    cells = sum(
        frame[rows].isna().to_numpy().sum() for frame in (records.features, records.covariates)
    )
    if cells:
        yield f"{cells} missing values were filled with this site's mean or usual level."
