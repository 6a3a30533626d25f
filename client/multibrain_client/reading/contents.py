"""What a site's tables hold of a study, and the records that follow from it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress, repeat
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.data.measures import DESIKAN, DKT, parcellation
from multibrain_client.data.records import Records
from multibrain_client.reading.formats.table import Table, as_texts
from multibrain_client.reading.tables.cells import Remarks, interpret, with_measures
from multibrain_client.reading.tables.choice import (
    SCANNER,
    SCANNER_KEY,
    SITE_COLUMN,
    Choice,
)
from multibrain_client.reading.tables.ids import Identities
from multibrain_client.reading.tables.joining import (
    JoinedScans,
    check_overlap,
    gather,
    gather_measures,
    unmatched,
)
from multibrain_client.reading.tables.lacking import check_columns
from multibrain_client.reading.tables.parts import Column, TablePart, used_part
from multibrain_client.reading.tables.selection import Selection
from multibrain_client.reading.tables.sessions import Scan
from multibrain_client.reading.visits import by_level
from multibrain_core.errors import InputError, listed
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.toml import suggestion


@dataclass(frozen=True)
class Contents:
    """The parts of a site's tables that a study uses, checked to fit together."""

    choice: Choice
    parts: list[TablePart]
    excluded: frozenset[str | Scan]
    reference: frozenset[str]
    notes: list[str]
    parcellation: str

    @classmethod
    def of(cls, tables: Iterable[Table], choice: Choice) -> Self:
        """Keep what the study uses, and check that the tables are enough and fit together."""
        parts, notes, headers, atlases = [], [], {}, {}
        for table in tables:
            headers[table.file] = [spelling.strip() for spelling in table.header]
            part, remarks = used_part(table, choice)
            parts += [part] if part and part.columns else []
            if part and part.features:
                title, keys = f"{table.file} {table.header[0]}", map(choice.key, table.header)
                atlases[parcellation(title, list(keys), part.features)] = table.file
            notes += [*remarks, *_several_sites(table, choice)]
        check_columns(choice, parts, headers)
        spellings = [spelling for header in headers.values() for spelling in header]
        if choice.target and choice.target not in map(choice.key, spellings):
            target = choice.study.target
            hint = suggestion(target, spellings)
            notes.append(f"No table has a column {target!r}{hint}, so the site is unlabelled.")

        who = Identities.of(parts, choice)
        parts, remarks = by_level(who.parts, choice)
        check_overlap(parts)
        parts = list(with_measures(parts, choice))

        excluded = {name: who.meant(name, choice) for name in choice.settings.exclude}
        reference = {name: who.person(name) for name in choice.settings.reference}
        notes += [*who.notes, *remarks, *_unknown(parts, exclude=excluded, reference={**reference})]
        lists = frozenset(excluded.values()), frozenset(reference.values())
        return cls(choice, parts, *lists, notes, _one_parcellation(atlases, choice))

    def records(self, site: str) -> Records:
        scans = JoinedScans.of(self.parts)
        selection = Selection(self.parts, scans, self.choice)
        selection.exclude(self.excluded)
        every, outside = selection.select()
        records = self._records(site, selection.scans, list(selection.scans.people), outside)
        visits = None
        if every is not None:
            visits = self._records(site, every, every.pairs, outside)
            visits = replace(visits, sessions=tuple(every.sessions))
        notes = (*self.notes, *unmatched(self.parts, scans), *selection.notes, *records.notes)
        return replace(records, visits=visits, notes=notes, dropped=selection.dropped)

    def _records(
        self, site: str, scans: JoinedScans, rows: Sequence[str | Scan], outside: frozenset[str]
    ) -> Records:
        choice, study = self.choice, self.choice.study
        features = sorted({key for part in self.parts for key in part.features})
        keys = {*features, *choice.names, SCANNER_KEY}
        remarks: Remarks = {}
        columns = gather(self.parts, scans, keys, partial(interpret, choice, remarks))
        measures = gather_measures(self.parts, scans)
        cells = {column.key: column.cells for column in columns.values()}
        cells.update(zip((column.key for column in measures.columns), measures.values, strict=True))
        values = np.array([cells[key] for key in features], dtype=float)
        read = [*columns.values(), *measures.columns]
        blank = [pd.isna(column.cells).all() for column in columns.values()]
        empty = compress(read, [*blank, *np.ravel(np.isnan(measures.values).all(axis=1))])
        people = scans.people
        subjects = pd.Index(people, dtype=str, name="subject")
        labels = (
            columns[choice.target].cells
            if choice.target in columns
            else np.full(len(people), np.nan if study.target else 0.0)
        )
        other_level = labels >= (len(study.classes) or np.inf)
        scanners = (
            zip(rows, columns[SCANNER_KEY].cells, strict=True) if SCANNER_KEY in columns else ()
        )
        return Records(
            site=site,
            features=pd.DataFrame(values.T, subjects, features, copy=False),
            covariates=pd.DataFrame(
                {
                    n: columns[k].cells if k in columns else np.nan
                    for n, k in choice.covariates.items()
                },
                subjects,
            ),
            target=pd.Series(np.where(other_level, np.nan, labels), subjects, name=study.target),
            policy=Policy(**dict(choice.settings.policy)),
            files={choice.names.get(c.key, c.key): c.file for c in read if c.key != SCANNER_KEY},
            notes=(*_sentences(remarks), *_empty(empty if len(people) else ())),
            spellings=self._spellings,
            order=self._order,
            scanners={row: name for row, name in scanners if isinstance(name, str)},
            predicted_only=outside.union(people[other_level]),
            reference=self.reference.intersection(people),
            expected_rates=choice.settings.rates(study.classes),
            same_units=choice.settings.same_units,
            processing=choice.settings.processing,
            parcellation=self.parcellation,
        )

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """An atlas's regions have none, as they are not the columns that were read."""
        parts = () if self.choice.study.has_images else self.parts
        return {c.key: c.spelling for p in parts for c in p.every_column if c.key in p.features}

    @cached_property
    def _order(self) -> tuple[Scan, ...]:
        rows = (p.scans or zip(p.subjects.cells, repeat("")) for p in self.parts if p.features)
        return tuple(dict.fromkeys(chain.from_iterable(rows)))


def _one_parcellation(atlases: dict[str, str], choice: Choice) -> str:
    """What site.toml states, or else the one that the tables show. `atlases` has a file of each."""
    if stated := choice.settings.processing.get("parcellation"):
        return {name.lower(): name for name in (DESIKAN, DKT)}.get(stated.lower(), stated)
    if {DESIKAN, DKT} <= atlases.keys():
        raise InputError(
            f"{atlases[DKT]} is of the DKT atlas and {atlases[DESIKAN]} of Desikan's, whose "
            "regions have the same names but other borders; choose one with 'tables' in site.toml."
        )
    return max(atlases, default="")


def _sentences(remarks: Remarks) -> Iterator[str]:
    for text, subjects in remarks.items():
        yield f"{text} ({listed(sorted(subjects))})." if subjects else f"{text}."


def _several_sites(table: Table, choice: Choice) -> Iterator[str]:
    if choice.site or choice.position(SCANNER, table.header) is not None:
        return
    for spelling, cells in zip(table.header, table.columns, strict=True):
        if SITE_COLUMN.fullmatch(choice.key(spelling)) and len({*as_texts(cells)} - {""}) > 1:
            yield (
                f"{table.file} has several values under {spelling!r}, but all are taken for one "
                f'scanner; to part them, put scanner = "{spelling}" under [columns] in site.toml.'
            )


def _unknown(parts: list[TablePart], **lists: dict[str, str | Scan]) -> Iterator[str]:
    for key, meanings in lists.items():
        present = {
            label for part in parts if meanings for label in (*part.subjects.cells, *part.scans)
        }
        if absent := [name for name, meant in meanings.items() if meant not in present]:
            yield f"{key!r} in site.toml lists IDs that no table has ({listed(absent)})."


def _empty(columns: Iterable[Column]) -> Iterator[str]:
    if empty := [column.spelling for column in columns]:
        yield f"Some columns hold no values ({listed(empty)})."
