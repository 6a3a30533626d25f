"""The fingerprints that ledgers of format 1 hold in place of footprints. They still guard."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from multibrain_client.data.columns import is_text
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.history.findings import Finding
from multibrain_client.disclosure.history.footprint import Footprint, Measurements, digest
from multibrain_client.disclosure.secret import Secret
from multibrain_core.privacy.refusal import Concern
from multibrain_core.study.schema import IMAGES
from multibrain_core.values import Value

ANY_DIFFERENCE = 10**9
"""A pin does not say how large the study's totals were."""


class Pin(Value):
    """Keyed digests of one aspect of a study: its people, their values, or their company."""

    scope: Literal["people", "labels", "values", "group", "everyone", "cells"]
    items: dict[str, str]
    people: str = ""
    """For labels, values and cells, the digest of the people whose they are."""

    def footprint(self) -> Footprint:
        """What a pin of people says: who was summed together."""
        ids, ones = tuple(self.items), np.ones((len(self.items), 1))
        none = Measurements(ids=ids, names=(), features=0, filled=ones[:, :0], missing=ones[:, :0])
        return Footprint(
            tokens=ids, measurements=none, sets=ones, limit=ANY_DIFFERENCE, weights=ones
        )


def against_pins(
    members: ContributingSet, secret: Secret, pins: Sequence[tuple[str, Pin]]
) -> Iterator[Finding]:
    """The values that have changed since these pins of the same people, each with its study."""
    people = digest(secret, "people", "\0".join(members.subjects).encode())
    if not (same := [(study, pin) for study, pin in pins if pin.people == people]):
        return
    now = {name: digest(secret, "values", content) for name, content in _contents(members)}
    values = [(study, pin.items) for study, pin in same if pin.scope == "values"]
    for name, content in now.items():
        earlier = {items[name]: study for study, items in values if name in items}
        if earlier and content not in earlier:
            yield Finding(Concern.VALUES, [*earlier.values()][-1], 0, (content,), (name,))

    labels = set(_labels(members, secret))
    apart = [(labels - pin.items.keys(), study) for study, pin in same if pin.scope == "labels"]
    who, study = min(apart, key=lambda each: len(each[0]), default=(set(), ""))
    if 0 < len(who) < min(members.records.policy.min_subjects, len(labels) / 4):
        yield Finding(Concern.VALUES, study, len(who), tuple(sorted(who)), (members.study.target,))


def _labels(members: ContributingSet, secret: Secret) -> Iterator[str]:
    classes, y = members.study.classes, members.records.y[members.rows].tolist()
    if members.labelled and members.study.target:
        for subject, value in zip(members.subjects, y, strict=True):
            label = classes[int(value)].casefold() if classes else value
            yield digest(secret, "label", f"{subject}\0{label}".encode())


def _contents(members: ContributingSet) -> Iterator[tuple[str, bytes]]:
    records, rows, study = members.records, members.rows, members.study
    columns = {name: records.covariates[name][rows] for name in study.extras}
    if members.labelled and study.target:
        y = records.target[rows]
        columns[study.target] = y.map(dict(enumerate(study.classes))) if study.classes else y
    for name, column in (*records.features[rows].items(), *columns.items()):
        if is_text(column):
            yield f"{name} (classes)", "\0".join(map(str, column)).casefold().encode()
        else:
            yield str(name), _numbers(column)
    yield "(scanner)", _numbers(members.scanner)
    if records.scans:
        scans = compress(records.scans.scans, rows)
        yield IMAGES, "".join(m.checksum for scan in scans for m in scan.maps).encode()


def _numbers(column: ArrayLike) -> bytes:
    return np.nan_to_num(np.array(column, dtype="<f8") + 0.0, nan=np.inf).tobytes()
