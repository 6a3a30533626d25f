"""Apply models to a site's people, a scanner at a time. No label informs its own prediction."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multibrain_client.columns import arrange, filled, own_features, own_typical, typical, usable
from multibrain_client.records import Records
from multibrain_core.model_file import Adaptation, ModelFile
from multibrain_core.sample import Sample
from multibrain_core.space import Space
from multibrain_core.values import Array, Mask

FAR = 4
"""Standard deviations from the sources' mean, beyond which they have next to no one."""


@dataclass(frozen=True)
class Predicted:
    subjects: NDArray[np.object_]
    sample: Sample
    labelled: Mask
    predictions: Array
    unadapted: Array
    adapted: ModelFile
    """Predicts this site's later subjects one at a time."""
    remarks: list[str]


class Rows(NamedTuple):
    """One method's lines of a table of predictions."""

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


def predict_site(file: ModelFile, records: Records) -> Predicted:
    """Predict all who have enough values, adapting to each scanner that the file has not met."""
    space, rows = file.space, usable(records)
    columns = arrange(records, space.layout)[rows]
    adaptation = file.adaptation or Adaptation(
        site=records.site,
        typical=filled(typical(columns, space.layout), space.centre),
        own=own_typical(records, file.study, rows),
        scanners={},
    )
    sample = _sample(file, records, rows, filled(columns, adaptation.typical))
    if file.study.own_features:
        sample = replace(sample, own=own_features(records, adaptation.own)[rows])
    labelled, scanner = ~np.isnan(records.y[rows]), records.scanner[rows]
    # People outside the study's classes would be mistaken for a scanner's effect.
    in_study = ~records.among(records.predicted_only)[rows]

    predictions, scanners = blank_predictions(sample), dict(adaptation.scanners)
    remarks = _beyond_the_sources(sample, space)
    for name in np.unique(scanner).tolist():
        here = scanner == name
        guides = sample.only(here & in_study)
        fresh = name not in scanners and len(guides) > 0
        if fresh:
            scanners[name] = file.fitted.adapt(guides)
        fitted = scanners.get(name, file.fitted)
        predictions[here] = fitted.predict(sample.only(here))
        if fresh and (known := here & labelled).any():
            blind = file.fitted.adapt(guides.with_labels(np.zeros(len(guides), dtype=bool)))
            predictions[known] = blind.predict(sample.only(known))
        where = f"{file.method}, scanner {name!r}" if name else file.method
        remarks += [f"{where}: {remark}" for remark in fitted.remarks(guides)]
    voxels = {**records.voxel_effects, **adaptation.voxels}
    return Predicted(
        subjects=records.target.index[rows].to_numpy(dtype=object),
        sample=sample,
        labelled=labelled,
        predictions=predictions,
        unadapted=file.fitted.predict(sample),
        adapted=file.replace(adaptation=adaptation.replace(scanners=scanners, voxels=voxels)),
        remarks=remarks,
    )


def _sample(file: ModelFile, records: Records, rows: Mask, columns: Array) -> Sample:
    study, space = file.study, file.space
    sample = Sample(
        site=records.site,
        target=space.target,
        x=space.predictors(columns),
        y=records.y[rows],
        is_source=records.site in file.sources,
        expected_rates=records.expected_rates,
        columns=space.standard(columns),
        voxelwise=records.voxelwise,
    )
    if records.reference and study.classes:
        named = records.among(records.reference)[rows]
        sample = replace(sample, reference=np.where(named, study.reference_class or 0, np.nan))
    return sample.with_labels(sample.y > 0) if space.target.positive else sample


def blank_predictions(sample: Sample) -> Array:
    return np.full((len(sample), len(sample.target.classes) or 3), np.nan)


def _beyond_the_sources(sample: Sample, space: Space) -> list[str]:
    assert sample.columns is not None
    remarks, target, distances = [], sample.target, np.abs(sample.columns)
    if space.images:
        distances[:, : space.components] /= space.images.spread
    if far := np.sum(np.sum(distances > FAR, axis=1) > distances.shape[1] / 10):
        remarks.append(
            f"{far} of {len(sample)} subjects lie outside the sources' range in over a tenth of "
            "their values. Their predictions are extrapolations."
        )
    beyond = np.abs(sample.y - target.centre) > FAR * target.scale
    if not target.classes and beyond.any():
        remarks.append(f"{beyond.sum()} labels lie outside the sources' range.")
    return remarks
