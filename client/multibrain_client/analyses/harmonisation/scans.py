"""Every scan at a site, with its terms and whether it shows its scanner's effect."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.data.columns import filled, on_grid
from multibrain_client.data.observations import in_reference, term_values
from multibrain_client.data.outliers import EDGE, OUTLIER
from multibrain_client.data.records import Records
from multibrain_core.analyses.harmonisation import TableStandard, guiding_class, guiding_levels
from multibrain_core.data.design import Design, Values
from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError, listed
from multibrain_core.numerics.combat_model import FEWEST
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices, Mask


@dataclass(frozen=True)
class SiteScans:
    """A site's scans as rows of the study's design, a protected term among its columns."""

    records: Records
    """With a row a scan."""
    study: Study
    design: Design

    @classmethod
    def of(cls, records: Records, study: Study, space: Space) -> Self:
        """Raises `InputError` if no scanner has enough people to show its effect."""
        scans = on_grid(records.visits or records.every_scan or records, space.layout)
        own = cls(scans, study, study.whole_design(space))
        if max(own._guiding_people) < FEWEST:
            raise InputError(
                f"Site {records.site!r}: nothing was harmonised, as no scanner has {own._needed}; "
                f"{own._remedy}."
            )
        return own

    @cached_property
    def person(self) -> Indices:
        return pd.factorize(self.records.target.index)[0]

    @cached_property
    def scanner(self) -> Indices:
        return np.unique(self.records.scanner, return_inverse=True)[1]

    @cached_property
    def terms(self) -> Array:
        """The design's matrix. A missing term is the site's mean: it counts only where δ ≠ 1."""
        complete = self._matrix[self._complete]
        return filled(self._matrix, complete.sum(axis=0) / max(len(complete), 1))

    @cached_property
    def repeated(self) -> bool:
        """Whether people get intercepts of their own."""
        scans = np.bincount(self.person[self._candidates])
        return self.study.every_visit and bool(np.sum(scans > 1) >= FEWEST)

    @cached_property
    def guides(self) -> Mask:
        """The scans from which scanners' effects are estimated."""
        return self._candidates if self.repeated else self._first_guides

    def against(self, standard: TableStandard) -> tuple[Array, Array, Mask]:
        """The rows for the standard's reference, their residuals, and which of those guide.

        A cell does not if it is far from both the standard and its scanner's others.
        """
        read = self.records.features.reindex(columns=list(standard.features)).to_numpy(dtype=float)
        rows = np.hstack([read - standard.centre, self.terms])
        residuals = standard.reference.residuals(rows)
        wild = np.abs(residuals) > OUTLIER
        for own in (self.scanner == each for each in np.unique(self.scanner[wild.any(axis=1)])):
            far = residuals[cells := np.ix_(own, wild[own].any(axis=0))]
            wild[cells] &= np.abs(far - np.nanmedian(far, axis=0)) > OUTLIER
        return rows, residuals, self.guides[:, None] & ~np.isnan(residuals) & ~wild

    def notes(self) -> Iterator[str]:
        """What the operator should know of how the scanners' effects were estimated."""
        names, people = np.unique(self.records.scanner).tolist(), self._guiding_people
        for number, name in enumerate(names):
            scanner = f"scanner {name!r}" if name else "the scanner"
            if people[number] >= FEWEST:
                yield f"The effect of {scanner} comes from {people[number]} {self._who}."
            else:
                scans = np.sum(self.scanner == number)
                yield (
                    f"The {scans} scans of {scanner} are not harmonised, as it does not have "
                    f"{self._needed}; {self._remedy}."
                )
        if self.repeated:
            yield "People's own levels were estimated from all their scans, and kept."
        if not self._complete.all():
            subjects = listed(self.records.target.index[~self._complete].unique(), 20)
            yield f"Some scans lack a term, and were harmonised at the site's mean ({subjects})."
        for name, values in self._values.items():
            coding = self.design.codings[name]
            beyond = np.abs(values[self.guides] - coding.centre) > EDGE * coding.scale
            if not coding.levels and beyond.mean() > 1 / 4:
                yield (
                    f"In {name!r}, {beyond.mean():.0%} of those lie outside the sources' usual "
                    "range. Any error of its curve there was taken for the scanner's effect."
                )

    @cached_property
    def _values(self) -> Values:
        records, y = self.records, self.records.y
        if self.study.classes:
            named = records.among(records.reference) & np.isnan(y)
            y = np.where(named, self.study.reference_class or 0, y)
        return term_values(records, self.design, y)

    @cached_property
    def _matrix(self) -> Array:
        # A design without terms counts its rows from any column.
        return self.design.matrix(self._values or {"": self.records.y})

    @cached_property
    def _complete(self) -> Mask:
        return np.asarray(~np.isnan(self._matrix).any(axis=1))

    @cached_property
    def _candidates(self) -> Mask:
        """The site's own list of reference people stands in place of the study's levels."""
        records, level = self.records, guiding_class(self.study)
        in_study = self._complete & ~records.among(records.predicted_only)
        if records.reference:
            return in_study & records.among(records.reference)
        at_level = level is None or records.y == level
        return in_study & in_reference(records, self.study) & at_level

    @cached_property
    def _first_guides(self) -> Mask:
        """One for each person on each scanner."""
        rows = np.flatnonzero(self._candidates)
        pairs = self.person[rows] * (self.scanner.max() + 1) + self.scanner[rows]
        return np.isin(np.arange(len(self.person)), rows[np.unique(pairs, return_index=True)[1]])

    @cached_property
    def _guiding_people(self) -> Indices:
        return np.bincount(self.scanner[self._first_guides], minlength=self.scanner.max() + 1)

    @property
    def _who(self) -> str:
        if self.records.reference:
            return "people under 'reference' in site.toml"
        levels = guiding_levels(self.study)
        rules = " and ".join(f"{name} {listed(own)}" for name, own in levels.items())
        return f"people with {rules}" if rules else "people"

    @property
    def _needed(self) -> str:
        return f"{FEWEST} {self._who}{'' if self._complete.all() else ' who have every term'}"

    @property
    def _remedy(self) -> str:
        if self.records.reference or self._who == "people":
            return "add more"
        return "add more, or list the IDs of such people under 'reference' in site.toml"
