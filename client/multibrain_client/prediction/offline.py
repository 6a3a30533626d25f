"""Use a saved model at a site with no coordinator."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from glob import escape
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self, get_args

import numpy as np

from multibrain_client.data.columns import check_units, usable
from multibrain_client.data.records import Records
from multibrain_client.prediction.exports import lost_effect, write_exports
from multibrain_client.prediction.outputs import reading_notes, tabulate
from multibrain_client.prediction.predicting import (
    Predicted,
    PredictionRows,
    predict_scans,
    predict_site,
)
from multibrain_client.reading import read_site, site_files, site_images
from multibrain_client.voxels.harmonised import FOLDER
from multibrain_client.voxels.reducer import Reducer
from multibrain_core.data.sample import HeldOutSample
from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import ModelFile, StoredModel
from multibrain_core.models.metrics import Scores
from multibrain_core.statistics.reporting.validation import ClassScores, Losses, RegressionScores
from multibrain_core.study.schema import Export, Study
from multibrain_core.system import unlisted
from multibrain_core.system.files import files_in, folder_name, write_table, writing
from multibrain_core.system.manifest import Destination


@dataclass(frozen=True)
class PredictionFiles:
    """Where `predict` writes its table and any adapted model. Both places are known to be free."""

    table: tuple[Destination, str]
    model: tuple[Destination, str] | None

    @classmethod
    def claim(
        cls, study: Study, model: Path, folder: Path, out: Path, save_adapted: Path | None
    ) -> Self:
        """Refuse a place that holds an input, or any file that this command did not write."""
        images = site_images(folder) if study.has_images else []
        inputs = {path.resolve() for path in (model, *site_files(folder), *images)}
        if save_adapted and save_adapted.resolve() == out.resolve():
            raise InputError(f"{out} cannot hold both predictions and a model; name two files.")

        def free(path: Path, writer: str, old: unlisted.Finder) -> tuple[Destination, str]:
            if path.resolve() in inputs or path.is_dir():
                raise InputError(f"{path} is a folder or one of the inputs; name a new file.")
            destination = Destination(path.parent, f"{writer}-{path.name}", old)
            destination.check([escape(path.name)])
            return destination, path.name

        return cls(
            free(out, "predictions", unlisted.prediction_table(out)),
            free(save_adapted, "model", partial(_old_model, save_adapted))
            if save_adapted
            else None,
        )

    def write(
        self,
        header: Iterable[str],
        lines: Iterable[Iterable[object]],
        adapted: StoredModel,
        basis: Path | None = None,
    ) -> None:
        """Put the table in place, and if asked the model, with the basis of any images."""
        with self.staging(adapted, basis) as table:
            write_table(table, header, lines)

    @contextmanager
    def staging(self, adapted: StoredModel, basis: Path | None = None) -> Iterator[Path]:
        """Where to write the table. Whatever is written beside it is put in place with it."""
        destination, name = self.table
        with destination.staging() as stage:
            yield stage / name
        if self.model:
            destination, name = self.model
            with writing(destination.folder / name), TemporaryDirectory() as temporary:
                adapted.save(Path(temporary, name))
                files = files_in(Path(temporary)) | ({Path(basis.name): basis} if basis else {})
                # Another model there may need an earlier basis.
                destination.publish(files, move=False, spare=["*"])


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


def export_destination(study: Study, folder: Path, out: Path, method: str) -> Destination:
    """The place for what a model exports of a site, once it is known to hold none of its data."""
    inputs = {path.resolve() for path in (folder, *_inputs(study, folder))}
    if out.resolve() in inputs:
        raise InputError(f"Tables in {out} would be read as the site's data; name another folder.")
    if study.voxelwise and (out / FOLDER).resolve() in {path.parent for path in inputs}:
        raise InputError(f"{out / FOLDER} holds the site's data; name another folder.")
    old = partial(unlisted.exported_files, method=method)
    destination = Destination(out, f"export-{folder_name(method)}", old)
    destination.check()
    return destination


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


def _old_model(path: Path, folder: Path) -> Iterator[Path]:
    with suppress(InputError):
        if ModelFile.load(path).adaptation:
            yield path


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


def _inputs(study: Study, folder: Path) -> list[Path]:
    return site_files(folder) + (site_images(folder) if study.has_images else [])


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
