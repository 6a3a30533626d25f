"""The results that a site writes for itself."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibrain_client.columns import usable
from multibrain_client.exports import FILES, write_exports
from multibrain_client.predicting import Predicted, predict_site
from multibrain_client.records import Records
from multibrain_core.files import write_table, write_whole
from multibrain_core.model_file import ModelFile
from multibrain_core.study import METHOD_NAMES
from multibrain_core.values import Array, Mask


class Rows(NamedTuple):
    method: str
    subjects: Iterable[str]
    predictions: Array
    unadapted: Array | None = None

    @classmethod
    def of(cls, predicted: Predicted, rows: Mask | slice = slice(None)) -> "Rows":
        return cls(
            predicted.adapted.method,
            predicted.subjects[rows],
            predicted.predictions[rows],
            predicted.unadapted[rows] if predicted.sample.target.classes else None,
        )


def write_predictions(path: Path, methods: list[Rows], classes: tuple[str, ...]) -> None:
    header = [
        "subject",
        "method",
        "prediction",
        *([f"p_{c}" for c in classes] or ["lower", "upper"]),
    ]
    if any(rows.unadapted is not None for rows in methods):
        header += [f"unadapted_{name}" for name in classes]
    lines: list[list[str | float]] = []
    for method, subjects, predictions, unadapted in methods:
        numbers = predictions if unadapted is None else np.hstack([predictions, unadapted])
        for subject, row in zip(subjects, numbers.tolist(), strict=True):
            choice = [classes[np.argmax(row[: len(classes)])]] if classes else []
            lines.append([subject, method, *choice, *row])
    write_table(path, header, lines)


def write_results(
    folder: Path, records: Records, files: list[ModelFile], held_out: list[Rows], notes: list[str]
) -> None:
    """At a site that was not learned from, the final models stand in for the held-out ones."""
    results = [predict_site(file, records) for file in files]
    classes = files[0].study.classes
    validation = held_out or [Rows.of(r, r.labelled)._replace(unadapted=None) for r in results]
    write_predictions(folder / "validation.csv", validation, classes)
    write_predictions(
        folder / "predictions.csv", [Rows.of(r, ~r.labelled) for r in results], classes
    )
    adapted = {result.adapted.method: result.adapted for result in results}
    for method in METHOD_NAMES:
        path = folder / "adapted" / f"{method}.npz"
        if method in adapted:
            adapted[method].save(path)
        else:
            path.unlink(missing_ok=True)
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    notes = [*notes, *write_exports(folder, records, results, files[0].study.export)]
    notes = [*reading_notes(records), *notes, *(line for r in results for line in r.remarks)]
    write_whole(folder / "notes.txt", "".join(f"{n}\n" for n in dict.fromkeys(notes)).encode())


def reading_notes(records: Records) -> Iterator[str]:
    """What the operator should know of how the site's files were used."""
    yield from records.notes
    rows = usable(records)
    if left_out := np.sum(~rows):
        yield f"{left_out} subjects lack over half of their features, and were left out."
    frames = records.features, records.covariates
    if cells := sum(np.count_nonzero(frame[rows].isna()) for frame in frames):
        yield f"{cells} missing values were filled with this site's mean or usual level."
