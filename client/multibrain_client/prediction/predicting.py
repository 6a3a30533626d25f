"""Apply models to a site's people, a scanner at a time. No label informs its own prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multibrain_client.data import outliers
from multibrain_client.data.columns import (
    arrange,
    filled,
    own_features,
    own_typical,
    typical,
    usable,
)
from multibrain_client.data.records import Records
from multibrain_core.data.sample import Sample
from multibrain_core.errors import listed
from multibrain_core.methods.model_file import Adaptation, ModelFile
from multibrain_core.values import Array, Mask


@dataclass(frozen=True)
class Predicted:
    """One model's predictions for a site's people, and the model as adapted to them."""

    subjects: NDArray[np.object_]
    sessions: tuple[str, ...]
    """Each row's, if the rows are scans and not people."""
    sample: Sample
    labelled: Mask
    predictions: Array
    labels_used: NDArray[np.object_]
    """Which of the site's labels each prediction rests on: "none", "others" or its "own"."""
    adapted: ModelFile
    """Predicts this site's later subjects one at a time."""
    remarks: list[str]

    @cached_property
    def unadapted(self) -> Array:
        """The predictions of the model as it came."""
        return self.adapted.fitted.predict(self.sample)

    @property
    def unlike(self) -> bool:
        """Whether the predictions rest on different labels, or some on their own."""
        return len(set(self.labels_used)) > 1 or "own" in self.labels_used


class PredictionRows(NamedTuple):
    """One method's lines of a table of predictions."""

    method: str
    subjects: Iterable[str]
    predictions: Array
    unadapted: Array | None = None
    marks: Mapping[str, Sequence[str | int]] = {}
    """Further columns, which tell the lines apart."""

    @classmethod
    def of(cls, predicted: Predicted, rows: Mask | slice = slice(None)) -> "PredictionRows":
        return cls(
            predicted.adapted.method,
            predicted.subjects[rows],
            predicted.predictions[rows],
            predicted.unadapted[rows] if predicted.sample.target.classes else None,
        )

    @classmethod
    def marked(cls, predicted: Predicted) -> "PredictionRows":
        """All lines, with any sessions, and with marks if not all can be compared or scored."""
        marks: dict[str, Sequence[str | int]] = {}
        if predicted.sessions:
            marks["session"] = predicted.sessions
        if predicted.unlike:
            marks["labels_used"] = predicted.labels_used.tolist()
        return cls.of(predicted)._replace(marks=marks)


def predict_scans(file: ModelFile, records: Records) -> Predicted:
    """Predict every scan, with the model as adapted to one scan a person."""
    people = predict_site(file, records)
    if not records.visits:
        return people
    scans = predict_site(people.adapted, records.visits)
    used = dict(zip(people.subjects, people.labels_used, strict=True))
    if (labelled := np.isin(scans.subjects, people.subjects[people.labelled])).any():
        blind = predict_site(file, replace(records, target=records.target * np.nan)).adapted
        scans.predictions[labelled] = predict_site(blind, records.visits).predictions[labelled]
    return replace(
        scans,
        labels_used=np.array([used.get(subject, "none") for subject in scans.subjects], object),
        remarks=list(dict.fromkeys([*people.remarks, *scans.remarks])),
    )


def predict_site(file: ModelFile, records: Records, validated: bool = False) -> Predicted:
    """Predict all who have enough values, adapting to each scanner that the file has not met.

    At a site that has been `validated`, labelled people have their predictions, and get NaN here.
    """
    space, rows = file.space, usable(records)
    subjects = records.target.index[rows].to_numpy(dtype=object)
    columns, remarks = arrange(records, space.layout)[rows], []
    labelled, scanner = ~np.isnan(records.y[rows]), records.scanner[rows]
    # Those whom the model learned from were screened, and count as they did then.
    unscreened = ~(labelled & (records.site in file.sources))[:, None]
    if (failed := outliers.failed(columns, space) & unscreened).any():
        columns[failed] = np.nan
        names = np.array(space.layout.columns, object)[failed.any(axis=0)]
        remarks.append(f"{failed.sum()} zeros in {listed(names)} were taken for missing values.")
    outlying = outliers.outlying(filled(columns, space.centre), space) & unscreened
    ordinary = ~outlying.any(axis=1)
    adaptation = file.adaptation or Adaptation(
        site=records.site,
        typical=filled(typical(columns[ordinary], space.layout), space.centre),
        own=own_typical(records, file.study, rows),
        scanners={},
    )
    columns = filled(columns, adaptation.typical)
    sample = _sample(file, records, rows, columns)
    if file.study.own_features:
        sample = replace(sample, own=own_features(records, adaptation.own)[rows])
    # People outside the study's classes would be mistaken for a scanner's effect.
    in_study = ~records.among(records.predicted_only)[rows] & ordinary

    predictions, scanners = blank_predictions(sample), dict(adaptation.scanners)
    labels_used = np.full(len(sample), "none", object)
    labels_used[labelled & in_study & sample.is_source] = "own"
    remarks += [*outliers.remarks(columns, space, subjects, outlying), *_labels_beyond(sample)]
    remarks += [] if sample.is_source else outliers.beyond_the_sources(columns, space)
    for name in np.unique(scanner).tolist():
        here = scanner == name
        guides = sample.only(here & in_study)
        fresh = name not in scanners and len(guides) > 0
        if fresh:
            scanners[name] = file.fitted.adapt(guides)
        fitted = scanners.get(name, file.fitted)
        if (wanted := here & ~(labelled & validated)).any():
            predictions[wanted] = fitted.predict(sample.only(wanted))
        if fresh and guides.labelled.any() and validated:
            labels_used[wanted] = "others"
        elif fresh and guides.labelled.any():
            without_labels = file.fitted.adapt(
                guides.with_labels(np.zeros(len(guides), dtype=bool))
            )
            blind = without_labels.predict(sample.only(here))
            if not np.array_equal(blind, predictions[here]):
                labels_used[here & ~labelled] = "others"
            predictions[here & labelled] = blind[labelled[here]]
        where = f"{file.method}, scanner {name!r}" if name else file.method
        remarks += [f"{where}: {remark}" for remark in fitted.remarks(guides)]
    voxels = {**records.voxel_effects, **adaptation.voxels}
    return Predicted(
        subjects=subjects,
        sessions=tuple(compress(records.sessions, rows)),
        sample=sample,
        labelled=labelled,
        predictions=predictions,
        labels_used=labels_used,
        adapted=file.replace(adaptation=adaptation.replace(scanners=scanners, voxels=voxels)),
        remarks=remarks,
    )


def _sample(file: ModelFile, records: Records, rows: Mask, columns: Array) -> Sample:
    study, space = file.study, file.space
    standard = space.standard(columns)
    sample = Sample(
        site=records.site,
        target=space.target,
        x=space.projected(standard),
        y=records.y[rows],
        is_source=records.site in file.sources,
        expected_rates=records.expected_rates,
        columns=standard,
        voxelwise=records.voxelwise,
    )
    if records.reference:
        named = records.among(records.reference)[rows]
        sample = replace(sample, reference=np.where(named, study.reference_class or 0, np.nan))
    return sample.with_labels(sample.y > 0) if space.target.positive else sample


def blank_predictions(sample: Sample) -> Array:
    """An array of NaN in the shape of a sample's predictions."""
    return np.full((len(sample), len(sample.target.classes) or 3), np.nan)


def _labels_beyond(sample: Sample) -> list[str]:
    target = sample.target
    beyond = np.sum(np.abs(sample.y - target.centre) > outliers.FAR * target.scale)
    return (
        [] if target.classes or not beyond else [f"{beyond} labels lie outside the sources' range."]
    )
