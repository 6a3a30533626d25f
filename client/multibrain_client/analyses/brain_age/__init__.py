"""A site's part in a study of brain age: its people's held-out errors, and its table of gaps."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from multibrain_client.analyses.brain_age.gaps import Gaps, PredictedAges
from multibrain_client.data.columns import check_units, usable
from multibrain_client.data.observations import in_reference
from multibrain_client.data.records import Records
from multibrain_client.prediction.outputs import reading_notes, write_notes
from multibrain_client.prediction.places import PredictionFiles
from multibrain_client.preparation.scaled import ScaledState
from multibrain_client.reading import read_site
from multibrain_client.voxels.reducer import Reducer
from multibrain_core.analyses.brain_age import NAME, AgeModels, BrainAgeFile, HeldOutAges, age_scale
from multibrain_core.data.observations import Observations, means, within_scanners
from multibrain_core.models.linear import Linear
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.system.files import write_table
from multibrain_core.values import Array


def take(step: HeldOutAges | AgeModels, state: ScaledState, folder: Path) -> None:
    """Take one step of the analysis. Any output goes into `folder`."""
    if isinstance(step, AgeModels):
        _write(step, state, folder)
        return
    require(state.placement.groups, Refusal.OUTSIDE, "held-out models at a site in no group")
    ages = state.records.covariates[state.study.predicted].to_numpy()[state.placement.members.rows]
    errors = (_held_out(step.without, state) - ages) / age_scale(state.study, state.space).scale
    scans = replace(state.observations, features=errors[:, None], typical=None)
    state.observations = _without_slopes(scans, ages) if step.everyone else scans


def _without_slopes(scans: Observations, ages: Array) -> Observations:
    """Everyone's rows, less each scanner's slope in age (Frisch and Waugh).

    Scanners differ in how well the model follows age. Under one slope for all, patients who are
    older than their site's controls would get that difference for a gap.
    """
    age = within_scanners(ages, scans.scanner)[:, None]
    design, features = (
        values - age * means(age * values, scans.scanner)[scans.scanner]
        for values in (scans.design, scans.features)
    )
    return replace(scans, design=design, features=features, fitted=np.ones(len(scans), dtype=bool))


def _held_out(without: dict[int, Linear], state: ScaledState) -> Array:
    """Each member's age, as predicted by the model that never saw their site group."""
    placement, x = state.placement, state.members.x[:, : state.space.components]
    require(set(placement.groups) <= set(without), Refusal.OUTSIDE, "models for other groups")
    ages = np.empty(len(x))
    for group in placement.groups:
        ages[placement.group == group] = without[group].scores(x[placement.group == group])[:, 0]
    return ages


def _write(models: AgeModels, state: ScaledState, folder: Path) -> None:
    study, records, placement = state.study, state.records, state.placement
    file = BrainAgeFile(study=study, space=state.space, sources=tuple(models.groups), models=models)
    ages = records.covariates[study.predicted].to_numpy(dtype=float)
    predicted = PredictedAges.of(file, records, ages)
    if placement.groups:
        members = placement.members.rows[usable(records)]
        predicted.prediction[members] = _held_out(models.without, state)
    gaps = Gaps.calibrated(predicted, in_reference(records, study))
    write_table(folder / "gaps.csv", *gaps.table(predicted))
    # A model of images needs the basis, which only the coordinator keeps.
    if not records.scans:
        gaps.file.save(folder / "adapted" / f"{NAME}.npz")
    write_notes(folder, _notes(records, gaps))


def predict_folder(model: Path, folder: Path, out: Path, save_adapted: Path | None) -> list[str]:
    """Write each scan's predicted age and gap, and return what the operator should be told."""
    file = BrainAgeFile.load(model)
    # As the target and the reference, age and diagnosis may be absent, and be at any level.
    study = file.study.replace(
        target=file.study.predicted, classes=(), terms=(), levels={}, release="exact"
    )
    records = read_site(folder, study, everyone=True)
    check_units(records, study, file.space.layout)
    files, basis = PredictionFiles.claim(study, model, folder, out, save_adapted), None
    if file.space.images:
        reducer = Reducer.of(model, file.predictor(records.site), records)
        records, basis = reducer.reduce(remember=False), reducer.basis
    predicted = PredictedAges.of(file, records, records.y)
    gaps = Gaps.calibrated(predicted, in_reference(records, study))
    if records.visits:
        predicted = PredictedAges.of(gaps.file, records.visits, records.visits.y)
    files.write(*gaps.table(predicted), gaps.file, basis)
    said = _notes(records, gaps)
    if len(file.models.groups.get(records.site, ())) > 1:
        said.append(
            f"The model has seen people of site {records.site!r}, whose gaps it makes too small; "
            "take theirs from the study's gaps.csv."
        )
    return [*said, f"Wrote {len(predicted.prediction)} predictions to {out}."]


def _notes(records: Records, gaps: Gaps) -> list[str]:
    """No covariate is ever filled in, as the model has none."""
    return [*reading_notes(replace(records, covariates=records.covariates[[]])), *gaps.notes]


OFFLINE = {"predict": predict_folder}
