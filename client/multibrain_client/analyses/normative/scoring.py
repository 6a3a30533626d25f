"""Calibrate a norm on a site's reference people, and score every scan out of sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from multibrain_client.data.columns import arrange, on_grid, usable, with_all
from multibrain_client.data.observations import in_reference, term_values
from multibrain_client.data.records import Records
from multibrain_core.analyses.normative import NormativeFile, SiteCalibration
from multibrain_core.data.design import Values
from multibrain_core.numerics.normative.calibration import (
    CalibratedNorm,
    Evidence,
    Predictive,
    changes,
)
from multibrain_core.values import Array, Indices, Mask

AT_ONCE = 2**18
"""Values in a batch of scans, unless one person has more."""


class ScanBatch(NamedTuple):
    """Some people's scans on one scanner. A person's are together, and in order."""

    scanner: str
    rows: Indices
    first: Indices
    """Where each person's begin."""
    design: Array
    x: Array

    def digests(self) -> tuple[list[str], list[str]]:
        """Of each person's first scan and of all their scans, which tell them under any ID."""
        # Adding 0 makes −0 and 0 alike, and the rounding hides the last bits of a spline.
        rows = np.nan_to_num(np.hstack([self.design.round(6), self.x])) + 0.0
        people = np.split(rows, self.first[1:])

        def digest(scans: Array) -> str:
            return sha256(self.scanner.encode() + scans.tobytes()).hexdigest()[:24]

        return [digest(own[:1]) for own in people], [digest(own) for own in people]


class ScoredBatch(NamedTuple):
    """A batch's scores, (scans, features). A change is from the scan before on that scanner."""

    batch: ScanBatch
    predictive: Predictive
    z: Array
    change: Array
    calibrates: Mask
    """Whether the scan's person is behind the calibration, and was left out of it for this."""


@dataclass(frozen=True)
class Scorer:
    """A normative model, and a site's scans with a row each."""

    file: NormativeFile
    scans: Records

    @classmethod
    def of(cls, file: NormativeFile, records: Records) -> Self:
        scans, layout = records.visits or records, file.space.layout
        return cls(file, with_all(on_grid(scans, layout), layout))

    @cached_property
    def names(self) -> list[str]:
        """Of the features that the norm is of. Voxels have none."""
        return list(compress(self.file.space.layout.features, self.file.fitted.used))

    @cached_property
    def headers(self) -> list[str]:
        """The same, as the site spells them."""
        return [self.scans.spellings.get(name, name) for name in self.names]

    @cached_property
    def terms(self) -> tuple[Values, Array]:
        """The values of the terms' columns, and the design."""
        design = self.file.study.design(self.file.space)
        values = term_values(self.scans, design, self.scans.y)
        return values, design.matrix(values)

    @cached_property
    def scorable(self) -> Mask:
        return np.asarray(usable(self.scans) & ~np.isnan(self.terms[1]).any(axis=1))

    @cached_property
    def reference(self) -> Mask:
        """At the study's reference levels, or listed in site.toml. Without either, everyone."""
        scans, study = self.scans, self.file.study
        listed = scans.among(scans.reference)
        if scans.reference and not study.reference_levels:
            return listed
        return listed | (in_reference(scans, study) & ~scans.among(scans.predicted_only))

    def calibrated(self, in_slopes: Mask | None = None) -> Self:
        """With each scanner's evidence. One that the model already has is kept as it is."""
        norm, saved = self.file.fitted.norm, self.file.calibration
        saved = saved or SiteCalibration(site=self.scans.site, scanners={})
        scanners, digests = dict(saved.scanners), list(saved.calibrated_on)
        new = ~np.isin(self.scans.scanner, list(saved.scanners))
        for batch in self.batches(self.reference & new):
            evidence = scanners.get(batch.scanner) or Evidence.none(norm)
            each = Evidence.of(norm, batch.design, batch.x, batch.first)
            scanners[batch.scanner] = evidence.plus(each)
            digests += {digest: None for own in batch.digests() for digest in own}
        calibration = saved.replace(scanners=scanners, calibrated_on=tuple(digests))
        if in_slopes is not None:
            fitted = (digest for each in self.batches(in_slopes) for digest in each.digests()[0])
            calibration = calibration.replace(in_slopes=tuple(fitted))
        return replace(self, file=self.file.replace(calibration=calibration))

    def evidence(self, scanner: str) -> Evidence:
        known = self.file.calibration.scanners if self.file.calibration else {}
        return known.get(scanner) or Evidence.none(self.file.fitted.norm)

    def scores(self, rows: Mask | bool = True) -> Iterator[ScoredBatch]:
        """The scores of these rows, as far as they have the values for one."""
        norm, saved = self.file.fitted.norm, self.file.calibration
        assert saved is not None
        calibrated_on, in_slopes = set(saved.calibrated_on), set(saved.in_slopes)
        for batch in self.batches(rows):
            (firsts, wholes), design, x = batch.digests(), batch.design, batch.x
            level, change = (
                np.array([d in calibrated_on for d in own]) for own in (firsts, wholes)
            )
            person = np.repeat(np.arange(len(firsts)), np.diff([*batch.first, len(x)]))
            evidence = self.evidence(batch.scanner)
            if level.any():
                each = Evidence.of(norm, design, x, batch.first)
                evidence = evidence.without(each, level, change).take(person)
            own = CalibratedNorm(norm, evidence)
            predictive = own.predictive(design, np.array([d in in_slopes for d in firsts])[person])
            steps = own.change_z(changes(norm, design, x, batch.first))
            yield ScoredBatch(batch, predictive, predictive.z(x), steps, level[person])

    def batches(self, rows: Mask | bool) -> Iterator[ScanBatch]:
        """These rows' scans, with whole people in each batch."""
        scanner, person = self.scans.scanner, pd.factorize(self.scans.target.index)[0]
        size = max(AT_ONCE // len(self.file.fitted.norm.mean), 1)
        for name in np.unique(scanner[chosen := self.scorable & rows]).tolist():
            own = np.flatnonzero(chosen & (scanner == name))
            first = np.flatnonzero(np.diff(person[own], prepend=-1))
            for part in np.split(own, first[size::size]):
                starts = np.flatnonzero(np.diff(person[part], prepend=-1))
                yield ScanBatch(name, part, starts, self.terms[1][part], self._read(part))

    def _read(self, rows: Indices) -> Array:
        if not (images := self.scans.scans):
            return self._table[rows]
        used = self.file.fitted.used
        return np.array([images.scans[row].whole(np.nan)[used] for row in rows], dtype=float)

    @cached_property
    def _table(self) -> Array:
        return arrange(self.scans, self.file.space.layout.replace(covariates=()))[
            :, self.file.fitted.used
        ]
