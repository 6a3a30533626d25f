"""The results that a site writes for itself."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibrain_client.data.columns import usable
from multibrain_client.data.records import Records
from multibrain_client.prediction.exports import write_exports
from multibrain_client.prediction.local_report import local_report
from multibrain_client.prediction.predicting import PredictionRows, predict_site
from multibrain_core.errors import listed
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.system.files import write_table, write_whole


def write_predictions(path: Path, methods: list[PredictionRows], classes: tuple[str, ...]) -> None:
    """Write the methods' predictions as one CSV table."""
    write_table(path, *tabulate(methods, classes))


def tabulate(
    methods: list[PredictionRows], classes: tuple[str, ...]
) -> tuple[list[str], Iterator[tuple[object, ...]]]:
    """The header and lines of a table of predictions, a line a subject and method."""
    spread = [f"p_{name}" for name in classes] or ["lower", "upper"]
    header = ["subject", "method", "prediction", *spread]
    if any(rows.unadapted is not None for rows in methods):
        header += [f"unadapted_{name}" for name in classes]
    header += dict.fromkeys(name for rows in methods for name in rows.marks)
    return header, chain.from_iterable(_lines(rows, classes) for rows in methods)


def _lines(rows: PredictionRows, classes: tuple[str, ...]) -> Iterator[tuple[object, ...]]:
    method, subjects, predictions, unadapted, marks = rows
    choice = [np.array(classes, object)[predictions.argmax(axis=1)]] if classes else []
    numbers = predictions if unadapted is None else np.hstack([predictions, unadapted])
    columns = [method] * len(numbers), *choice, *numbers.T.tolist(), *marks.values()
    return zip(subjects, *columns, strict=True)


class _Applied(NamedTuple):
    """What one method gives at a site."""

    labelled: PredictionRows
    unlabelled: PredictionRows
    adapted: ModelFile
    remarks: list[str]


def write_results(
    folder: Path,
    records: Records,
    files: list[ModelFile],
    held_out: list[PredictionRows],
    notes: list[str],
    method: str,
) -> None:
    """Write a site's predictions, validation, adapted models, exports and report.

    At a site that was not learned from, the final models stand in for the held-out ones.

    The site's report shows `method`, the one that the study's verdict is about.
    """
    classes, notes = files[0].study.classes, list(notes)

    def apply(file: ModelFile) -> _Applied:
        """Each method has its own copy of the site's rows, so only one is held at a time."""
        result = predict_site(file, records, validated=bool(held_out))
        notes.extend(write_exports(folder, records, result, file.study.export))
        known = result.labelled
        labelled = PredictionRows(file.method, result.subjects[known], result.predictions[known])
        return _Applied(labelled, PredictionRows.of(result, ~known), result.adapted, result.remarks)

    results = list(map(apply, files))
    validation = held_out or [result.labelled for result in results]
    write_predictions(folder / "validation.csv", validation, classes)
    predictions = [result.unlabelled for result in results]
    write_predictions(folder / "predictions.csv", predictions, classes)
    adapted = {result.adapted.method: result.adapted for result in results}
    # A model of images needs the basis, which only the coordinator keeps.
    for name in () if records.scans else adapted:
        adapted[name].save(folder / "adapted" / f"{name}.npz")
    if len(results[0].labelled.predictions) and len(results[0].unlabelled.predictions):
        notes.append(
            "validation.csv and predictions.csv come from different fits, so do not compare their "
            'people; to compare gaps, use the analysis "brain-age".'
        )
    notes = [*reading_notes(records), *notes, *(line for r in results for line in r.remarks)]
    notes = list(dict.fromkeys(notes))
    write_notes(folder, notes)
    shown = list(adapted).index(method)
    page = local_report(files[0].study, records, predictions[shown], validation[shown], notes)
    write_whole(folder / "report.html", page.encode())


def write_notes(folder: Path, notes: Iterable[str]) -> None:
    """Write notes.txt, with a line for each thing that the operator should know."""
    write_whole(folder / "notes.txt", "".join(f"{note}\n" for note in notes).encode())


def reading_notes(records: Records) -> Iterator[str]:
    """What the operator should know of how the site's files were used."""
    yield from records.notes
    rows = usable(records)
    if left_out := np.sum(~rows):
        names = listed(records.target.index[~rows], most=20)
        yield f"{left_out} subjects lack over half of their features, and were left out: {names}."
    frames = records.features, records.covariates
    if cells := sum(np.count_nonzero(frame[rows].isna()) for frame in frames):
        yield f"{cells} missing values were filled with the column's mean or usual level."
