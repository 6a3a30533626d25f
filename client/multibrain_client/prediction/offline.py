"""Use a saved model of prediction at a site, with no coordinator."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import get_args

import numpy as np

from multibrain_client.data.columns import check_units, usable
from multibrain_client.data.records import Records
from multibrain_client.prediction.exports import lost_effect, write_exports
from multibrain_client.prediction.outputs import reading_notes, tabulate
from multibrain_client.prediction.places import PredictionFiles, export_destination
from multibrain_client.prediction.predicting import (
    Predicted,
    PredictionRows,
    predict_scans,
    predict_site,
)
from multibrain_client.reading import read_site
from multibrain_client.voxels.reducer import Reducer
from multibrain_core.data.sample import HeldOutSample
from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.models.metrics import Scores
from multibrain_core.statistics.reporting.validation import ClassScores, Losses, RegressionScores
from multibrain_core.study.schema import Export


def predict_folder(model: Path, folder: Path, out: Path, save_adapted: Path | None) -> list[str]:
    """Write predictions for a site's subjects, and return what its operator should be told."""
    file, records = _open(model, folder)
    files = PredictionFiles.claim(file.study, model, folder, out, save_adapted)
    basis = None
    if file.space.images:
        reducer = Reducer.of(model, file, records)
        records = reducer.reduce(remember=bool(save_adapted))
        basis = reducer.basis
    result = predict_scans(file, records)
    header, lines = tabulate([PredictionRows.marked(result)], file.study.classes)
    files.write(header, lines, result.adapted, basis)
    said = [*reading_notes(records), _how(file, result), *result.remarks]
    if result.unlike:
        said.append(
            "Compare only rows that agree under labels_used: a prediction may rest on none of this "
            "site's labels, on those of others, or on its own. To predict all rows alike, save the "
            "model with --save-adapted and predict with that; to compare gaps, use the analysis "
            '"brain-age".'
        )
    return [*said, f"Wrote {len(result.subjects)} predictions to {out}."]


def export_folder(model: Path, folder: Path, out: Path) -> list[str]:
    """Write the harmonised features or latent coordinates that a model gives a site's subjects."""
    file, records = _open(model, folder)
    with export_destination(file.study, folder, out, file.method).staging() as stage:
        return [*reading_notes(records), *_export(model, file, records, stage)]


def _export(model: Path, file: ModelFile, records: Records, folder: Path) -> list[str]:
    if file.space.images:
        reducer = Reducer.of(model, file, records)
        if file.method == "combat":
            return [reducer.export(folder), *lost_effect(file)]
        records = reducer.reduce(remember=False)
    result = predict_scans(file, records)
    if not (written := write_exports(folder, records.visits or records, result, get_args(Export))):
        raise InputError(
            f"{model} gives neither harmonised features nor latent coordinates; "
            "use the model of combat or bayesian-cca."
        )
    return [*written, *(remark for remark in result.remarks if remark.startswith(file.method))]


@dataclass(frozen=True)
class Evaluation:
    """A saved model's scores on one site's labels, with the digest of its file."""

    method: str
    sha256: str
    scores: Scores
    remarks: list[str]


def evaluate_folder(model: Path, folder: Path) -> Evaluation:
    """Score the predictions that the model would have made before the labels arrived."""
    file, records = _open(model, folder)
    rows = usable(records)
    scored = (~np.isnan(records.y) & ~records.among(records.reference | records.predicted_only))[
        rows
    ]
    if not scored.any():
        raise records.fault(file.study.target, "no subject has a label to score against; add some.")
    if file.space.images:
        records = Reducer.of(model, file, records).reduce(remember=False)
    result = predict_site(file, records)
    sample = HeldOutSample(
        target=file.space.target,
        y=records.y[rows],
        truth=records.y[rows],
        stratum=np.unique(records.scanner[rows], return_inverse=True)[1],
        predictions={file.method: result.predictions},
    ).only(scored)
    details = ClassScores if file.study.classes else RegressionScores
    loss = Losses(scored=(file.method,)).compute(sample)
    detail = details(scored=(file.method,)).compute(sample)
    remarks = [*reading_notes(records), *result.remarks]
    if records.visits:
        remarks.append(f"Scored one scan a person, as the study did (visit {file.study.visit!r}).")
    if result.sample.is_source or file.adaptation:
        remarks.append("This model may have seen these labels, which would flatter its scores.")
    return Evaluation(
        method=file.method,
        sha256=sha256(model.read_bytes()).hexdigest(),
        scores=Scores.of(0, loss, detail, sample.target),
        remarks=remarks,
    )


def _open(model: Path, folder: Path) -> tuple[ModelFile, Records]:
    file = ModelFile.load(model)
    used = tuple(covariate.name for covariate in file.space.layout.covariates)
    levels = {name: given for name, given in file.study.levels.items() if name in used}
    study = file.study.replace(covariates=used, adjust_for=(), levels=levels)
    records = read_site(folder, study, everyone=True)
    check_units(records, file.study, file.space.layout)
    return file, records


def _how(file: ModelFile, result: Predicted) -> str:
    assert result.adapted.adaptation is not None
    scanners = result.adapted.adaptation.scanners
    if file.adaptation and scanners.keys() == file.adaptation.scanners.keys():
        return f"Used the saved adaptation to site {file.adaptation.site!r}."
    if result.sample.is_source:
        return (
            f"Took this folder for the source {result.sample.site!r}, whose labels {file.method} "
            "has already learned from. If it is another site, rename the folder."
        )
    same = all(fitted.to_bytes() == file.fitted.to_bytes() for fitted in scanners.values())
    if same or (not result.labelled.any() and np.array_equal(result.predictions, result.unadapted)):
        return f"Used {file.method} as it is: it had nothing to adapt to here."
    people, labelled = set(result.subjects), set(result.subjects[result.labelled])
    return (
        f"Adapted {file.method} to site {result.sample.site!r} from its {len(people)} subjects, "
        f"{len(labelled)} of them labelled."
    )
