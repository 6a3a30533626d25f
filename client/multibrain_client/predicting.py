"""Apply models to a site's people. No one's own label ever informs their prediction."""

from dataclasses import dataclass

import numpy as np

from multibrain_client.columns import arrange, filled, typical, usable
from multibrain_client.records import Records
from multibrain_core.model import Model
from multibrain_core.model_file import Adaptation, ModelFile
from multibrain_core.sample import Sample
from multibrain_core.values import Array, Indices, Mask

MOST_LABELS_SHARE = 0.8
"""Validation gives a site at most this share of its labels, which bounds the number of turns."""

FAR = 4
"""Standard deviations from the sources' mean, beyond which they have next to no one."""


def predict_held_out(model: Model, sample: Sample, labels: int, ranks: Indices) -> Array:
    """Predict everyone from a model adapted with `labels` labels of other people.

    The first people in the order of `ranks` give their labels, and the rest are predicted. Then
    those first ones are predicted in turns, with others' labels: scores over the rest alone would,
    beside the totals over everyone, be about the few who gave theirs.
    """
    order = np.argsort(ranks)
    labels = min(labels, int(MOST_LABELS_SHARE * len(order)))
    predictions = np.empty((len(order), len(sample.target.classes) or 3))
    turn = len(order) - labels
    for end in range(len(order), 0, -turn):
        predicted = order[max(end - turn, 0) : end]
        given = order[~np.isin(order, predicted)][:labels]
        predictions[predicted] = model.adapt(sample.with_labels(given)).predict(sample.x[predicted])
    return predictions


@dataclass(frozen=True)
class Predicted:
    subjects: list[str]
    labelled: Mask
    predictions: Array
    adapted: ModelFile
    """Predicts this site's later subjects one at a time."""
    remarks: list[str]


def predict_site(file: ModelFile, records: Records) -> Predicted:
    """Adapt a model to a site, unless it already is, and predict all who have enough values."""
    space, rows = file.space, usable(records)
    columns = arrange(records, space.layout)[rows]
    adaptation = file.adaptation or Adaptation(
        site=records.site, typical=filled(typical(columns, space.layout), space.centre)
    )
    columns = filled(columns, adaptation.typical)
    sample = Sample(
        site=records.site,
        target=space.target,
        x=space.predictors(columns),
        y=records.y[rows],
        is_source=records.site in file.sources,
    )
    if space.target.positive and np.any(sample.y <= 0):
        sample = sample.with_labels(sample.y > 0)
    labelled = records.target.notna().to_numpy()[rows]
    fresh = file.adaptation is None and len(sample) > 0
    model = file.model.adapt(sample) if fresh else file.model
    predictions = model.predict(sample.x)
    if fresh and labelled.any():
        blind = file.model.adapt(sample.with_labels(np.zeros_like(labelled)))
        predictions[labelled] = blind.predict(sample.x[labelled])
    return Predicted(
        subjects=records.target.index[rows].tolist(),
        labelled=labelled,
        predictions=predictions,
        adapted=file.replace(model=model, adaptation=adaptation),
        remarks=[
            *_beyond_the_sources((columns - space.centre) / space.scale, sample),
            *(f"{file.method}: {remark}" for remark in model.remarks(sample)),
        ],
    )


def _beyond_the_sources(standard: Array, sample: Sample) -> list[str]:
    remarks, target = [], sample.target
    if far := np.sum(np.mean(np.abs(standard) > FAR, axis=1) > 0.1):
        remarks.append(
            f"{far} of {len(sample)} subjects lie outside the sources' range in over a tenth of "
            "their values. Their predictions are extrapolations."
        )
    if not target.classes and (
        far := np.sum(np.abs(sample.y - target.centre) > FAR * target.scale)
    ):
        remarks.append(f"{far} labels lie outside the sources' range.")
    return remarks
