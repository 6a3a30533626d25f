"""A site's steps in a prediction study: predict its held-out people, and then everyone else."""

import logging
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from multibrain_client.prediction.exports import lost_effect
from multibrain_client.prediction.offline import evaluate_folder, export_folder, predict_folder
from multibrain_client.prediction.outputs import write_notes, write_results
from multibrain_client.prediction.predicting import PredictionRows, blank_predictions
from multibrain_client.prediction.validating import Turns
from multibrain_client.preparation.scaled import ScaledState
from multibrain_core.analyses.prediction import FinalModels, HeldOut
from multibrain_core.errors import FitError
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.privacy.refusal import Refusal, require

log = logging.getLogger(__name__)

OFFLINE = {"predict": predict_folder, "export": export_folder, "evaluate": evaluate_folder}


def take(step: HeldOut | FinalModels, state: ScaledState, folder: Path) -> None:
    """Take one step of the analysis. Any output goes into `folder`."""
    if isinstance(step, HeldOut):
        _validate(step, state)
    elif not state.study.protected:
        _write(step, state, folder)
    else:
        try:
            _write(step, state, folder)
        except (ArithmeticError, FitError, LookupError, ValueError):
            # Adapting reads the labels, so a refusal could tell the coordinator of them.
            log.exception("Site %r could not apply the final models.", state.records.site)
            write_notes(folder, ["The final models failed here; see the log."])


def _validate(step: HeldOut, state: ScaledState) -> None:
    members, rows = state.placement.members, state.placement.group == step.group
    if state.study.protected and not rows.any():
        return  # All sites are sent all models, so that they share the context of their noise.
    require(step.group in state.placement.groups, Refusal.OUTSIDE, "models for another group")
    sample = replace(state.members.only(rows), is_source=False)
    scanner = state.records.scanner[members.rows][rows]
    turns = Turns.of(list(compress(members.subjects, rows)), state.study)
    state.turn[rows] = turns.turn
    for method, model in step.models.items():
        predictions = state.predictions.setdefault(method, blank_predictions(state.members))
        try:
            predictions[rows] = turns.predict(model, sample, scanner)
        except (ArithmeticError, FitError, ValueError) as error:
            log.warning("Site %r could not apply %s: %s", state.records.site, method, error)


def _write(step: FinalModels, state: ScaledState, folder: Path) -> None:
    """Predict whoever validation did not, and write the site's own results."""
    study, members, plan = state.study, state.placement.members, state.placement.plan
    require(set(step.models) <= set(study.all_methods), Refusal.OUTSIDE, "a foreign method")
    sources = tuple(plan.sites(plan.everyone))
    files = [
        ModelFile(method=name, study=study, space=state.space, sources=sources, fitted=fitted)
        for name, fitted in step.models.items()
    ]
    held_out, notes = [], []
    if state.records.site in sources:
        held_out = [PredictionRows(m, members.subjects, state.predictions[m]) for m in step.models]
        if np.any(state.y != state.truth):
            notes = ["One extreme label was capped for fitting, and scored as it is."]
    elif members.labelled:
        notes = ["This site was in no group, so its labels only adapted the models here."]
    if study.protected:
        notes.append(
            f"{study.target!r} left this site only in sums with noise. The scores on this page are "
            "exact, and stay here. `multibrain site log` shows what is left of the privacy budget."
        )
    if state.stream and "combat" in step.models and state.records.reference:
        notes.append(
            "In a study of voxels, combat takes a scanner's effect from everyone. To take it from "
            "the 'reference' list, use `multibrain predict` or `export` with the study's model."
        )
    if state.stream and "combat" in step.models and "harmonised" in study.export:
        notes += [state.stream.export(folder), *lost_effect(files[[*step.models].index("combat")])]
    write_results(folder, state.records, files, held_out, notes, step.method)
