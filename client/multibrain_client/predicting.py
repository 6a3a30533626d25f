"""Apply models to a site's people, a scanner at a time. No label informs its own prediction."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from multibrain_client.columns import arrange, filled, own_features, own_typical, typical, usable
from multibrain_client.records import Records
from multibrain_core.fitted import Fitted
from multibrain_core.model_file import Adaptation, ModelFile
from multibrain_core.sample import Sample
from multibrain_core.values import Array, Indices, Mask

MOST_LABELS_SHARE = 0.8
"""Validation gives a site at most this share of its labels, which bounds the number of turns."""

FAR = 4
"""Standard deviations from the sources' mean, beyond which they have next to no one."""


def predict_held_out(
    fitted: Fitted, sample: Sample, scanner: NDArray[np.str_], labels: int, ranks: Indices
) -> Array:
    """Predict everyone from a model adapted with `labels` labels of other people.

    The first people in the order of `ranks` give their labels, and the rest are predicted. Then
    those first ones are predicted in turns, with others' labels: scores over the rest alone would,
    beside the totals over everyone, be about the few who gave theirs.
    """
    order = np.argsort(ranks)
    labels = min(labels, int(MOST_LABELS_SHARE * len(order)))
    predictions = _blank(sample)
    turn = len(order) - labels
    for end in range(len(order), 0, -turn):
        wanted = np.isin(np.arange(len(order)), order[max(end - turn, 0) : end])
        given = sample.with_labels(order[~wanted[order]][:labels])
        for name in np.unique(scanner[wanted]):
            rows = wanted & (scanner == name)
            predictions[rows] = fitted.adapt(given.only(scanner == name)).predict(given.only(rows))
    return predictions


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

    predictions, scanners = _blank(sample), dict(adaptation.scanners)
    remarks = _beyond_the_sources(sample)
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
    return Predicted(
        subjects=records.target.index[rows].to_numpy(dtype=object),
        sample=sample,
        labelled=labelled,
        predictions=predictions,
        unadapted=file.fitted.predict(sample),
        adapted=file.replace(adaptation=adaptation.replace(scanners=scanners)),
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
    )
    if records.reference and study.classes:
        named = records.among(records.reference)[rows]
        sample = replace(sample, reference=np.where(named, study.reference_class or 0, np.nan))
    return sample.with_labels(sample.y > 0) if space.target.positive else sample


def _blank(sample: Sample) -> Array:
    return np.empty((len(sample), len(sample.target.classes) or 3))


def _beyond_the_sources(sample: Sample) -> list[str]:
    assert sample.columns is not None
    remarks, target = [], sample.target
    if far := np.sum(np.sum(np.abs(sample.columns) > FAR, axis=1) > sample.columns.shape[1] / 10):
        remarks.append(
            f"{far} of {len(sample)} subjects lie outside the sources' range in over a tenth of "
            "their values. Their predictions are extrapolations."
        )
    beyond = np.abs(sample.y - target.centre) > FAR * target.scale
    if not target.classes and beyond.any():
        remarks.append(f"{beyond.sum()} labels lie outside the sources' range.")
    return remarks
