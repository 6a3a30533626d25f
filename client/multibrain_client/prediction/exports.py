"""Tables that a site writes for use in other tools. They hold subjects' rows and stay there."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibrain_client.data.columns import arrange, usable
from multibrain_client.data.records import Records
from multibrain_client.prediction.predicting import Predicted
from multibrain_core.methods.baselines.combat import Combat
from multibrain_core.methods.fitted import Fitted
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.numerics.combat_model import FEWEST
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import Export
from multibrain_core.system.files import write_table
from multibrain_core.values import Array, Mask

HARMONISED = "harmonised.csv"
WITH_TARGET = "harmonised-with-target-NOT-FOR-PREDICTION.csv"
LATENT = "latent-{}.csv"

MUCH_LOST = 0.2
"""Of the target's effect. Chance differences between small sites take up to about half of this."""

CAVEATS = {
    HARMONISED: f" It leaves out scanners of under {FEWEST}, and columns that were set aside.",
    WITH_TARGET: " It needs their labels and holds them: it suits group analyses, and any "
    "prediction from it would look too good.",
}


class _Table(NamedTuple):
    """One table to export."""

    name: str
    columns: list[str]
    values: Array
    """A row for each predicted subject, with NaN where there is nothing to write."""


def write_exports(
    folder: Path, records: Records, result: Predicted, wanted: Collection[Export]
) -> list[str]:
    """Write what a model has of the wanted tables, and return notes for the operator."""
    notes = []
    for name, columns, values in _tables(records, result, wanted):
        shown = ~np.isnan(values).all(axis=1)
        keys = [result.subjects, np.array(result.sessions)][: 2 if result.sessions else 1]
        header = [*("subject", "session")[: len(keys)], *columns]
        rows = zip(*(key[shown] for key in keys), strict=True)
        write_table(folder / name, header, rows, values[shown])
        unit = "scans" if result.sessions else "subjects"
        count = f"{name} holds {shown.sum()} of {len(values)} {unit}."
        notes.append(count + CAVEATS.get(name, ""))
        notes += lost_effect(result.adapted) if name == HARMONISED else []
    return notes


def lost_effect(file: ModelFile) -> list[str]:
    """A warning, if `combat` removes much of the target's effect with the scanners'."""
    model, target = file.fitted.model, file.study.target
    assert isinstance(model, Combat)
    remedy = f'To keep it, use analysis = "harmonisation" with {target!r} among the terms.'
    if model.target_between is None:
        return [f"Where scanners' people differ in {target!r}, its effect is lost. {remedy}"]
    if model.target_between < MUCH_LOST:
        return []
    return [
        f"Over all sources, what is harmonised has lost about {model.target_between:.0%} of the "
        f"effect of {target!r}, since that much of it differs between scanners. {remedy}"
    ]


def _tables(records: Records, result: Predicted, wanted: Collection[Export]) -> Iterator[_Table]:
    model, sample = result.adapted.fitted.model, result.sample
    if isinstance(model, Combat) and "harmonised" in wanted and not records.scans:
        features = np.full((len(sample), len(model.reference.spread)), np.nan)
        for rows, fitted in _scanners(records, result):
            assert isinstance(fitted.model, Combat)
            if fitted.model.harmonises:
                features[rows] = fitted.model.harmonise(sample.only(rows), confounds=True)
        yield _as_read(HARMONISED, features, records, result)
    if isinstance(model, Combat) and model.keeping_target and "harmonised-with-target" in wanted:
        features = np.full((len(sample), len(model.reference.spread)), np.nan)
        for rows, _ in _scanners(records, result):
            if (known := rows & sample.labelled).sum() >= FEWEST:
                features[known] = model.keeping_target.harmonise(sample.only(known))
        yield _as_read(WITH_TARGET, features, records, result)
    if "latent" in wanted and METHODS[result.adapted.method].latent:
        parts = [
            (r, fitted.coordinates(sample.only(r))) for r, fitted in _scanners(records, result)
        ]
        width = max(0 if part is None else part.shape[1] for _, part in parts)
        coordinates = np.full((len(sample), width), np.nan)
        for rows, part in parts:
            if part is not None:
                coordinates[rows, : part.shape[1]] = part
        names = [f"latent_{number + 1}" for number in range(width)]
        yield _Table(LATENT.format(result.adapted.method), names, coordinates)


def _scanners(records: Records, result: Predicted) -> Iterator[tuple[Mask, Fitted]]:
    """Each scanner's subjects, and the model as adapted to it."""
    file, scanner = result.adapted, records.scanner[usable(records)]
    assert file.adaptation is not None
    for name in np.unique(scanner).tolist():
        yield scanner == name, file.adaptation.scanners.get(name, file.fitted)


def _as_read(name: str, standard: Array, records: Records, result: Predicted) -> _Table:
    """Features in their own units, and missing again where they had been filled in."""
    space, width = result.adapted.space, standard.shape[1]
    values = space.centre[:width] + space.scale[:width] * standard
    values[np.isnan(arrange(records, space.layout)[usable(records), :width])] = np.nan
    return _Table(name, list(space.layout.features), values)
