"""Which scans a study uses: the site's exclusions, the study's rules, then one visit a person."""

from collections.abc import Collection
from functools import cache, partial
from itertools import compress, groupby

import numpy as np
import pandas as pd

from multibrain_client.reading.tables.cells import as_numbers, as_words
from multibrain_client.reading.tables.choice import Choice
from multibrain_client.reading.tables.joining import JoinedScans, gather
from multibrain_client.reading.tables.parts import TablePart
from multibrain_client.reading.tables.sessions import Scan, in_order, session_name
from multibrain_core.errors import InputError, listed
from multibrain_core.study.column_names import canonical_level
from multibrain_core.study.schema import Range
from multibrain_core.values import Mask

EXCLUDED = "on the site's exclusion list"
NOT_INCLUDED = "outside the inclusion rules"
OTHER_VISITS = "scans from other visits"


class Selection:
    """The scans that remain as exclusions and inclusion rules apply, with a count of each."""

    def __init__(self, parts: list[TablePart], scans: JoinedScans, choice: Choice) -> None:
        self.parts, self.scans, self.choice = parts, scans, choice
        self.dropped: dict[str, int] = {}
        self.notes: list[str] = []

    def exclude(self, excluded: Collection[str | Scan]) -> None:
        gone = [scan in excluded or scan[0] in excluded for scan in self.scans.pairs]
        self._keep(~np.array(gone, dtype=bool), EXCLUDED)

    def select(self) -> tuple[JoinedScans | None, frozenset[str]]:
        """Keep a scan a person. Return all scans if they are wanted, and who is predicted only."""
        study = self.choice.study
        if not self.choice.everyone:
            self.include()
            if study.every_visit:
                return self.every_visit(), frozenset()
            self.one_visit()
            return None, frozenset()
        every, outside = self.everyone()
        further = len(every) - len(self.scans)
        if further and study.voxelwise and not study.every_visit:
            self.notes.append(
                f"{further} scans from other visits were left out, as voxels take one a person; "
                "to use them, list the others under 'exclude' in site.toml and run this again."
            )
        return every if study.every_visit or (further and not study.voxelwise) else None, outside

    def include(self) -> None:
        for key, rule in self.choice.rules.items():
            if key == self.choice.target and self._unlabelled(key):
                self.notes.append("Without labels, the inclusion rule on the target was not used.")
            elif isinstance(rule, Range):
                self._keep(self._in_range(key, rule), NOT_INCLUDED)
            else:
                self._keep(self._at_levels(key, rule), NOT_INCLUDED)

    def one_visit(self) -> None:
        visit = session_name(self.choice.study.visit)
        sessions = set(self.scans.sessions) - {""}
        if visit in ("first", "last"):
            if sessions:
                self._keep(self._ends(0 if visit == "first" else -1), OTHER_VISITS)
        elif not sessions:
            self.notes.append(f"The scans have no sessions, so all were taken as visit {visit!r}.")
        elif visit in sessions:
            self._keep(self.scans.sessions == visit, OTHER_VISITS)
        else:
            raise InputError(
                f"{self._file()}: the study asks for visit {visit!r}, but the sessions are "
                f"{listed(sorted(sessions))}; map one to it under [values.session] in site.toml."
            )

    def every_visit(self) -> JoinedScans:
        """All the scans, each person's in order where that is clear. Only the first are kept."""
        pairs = []
        for person, scans in groupby(self.scans.pairs, key=lambda scan: scan[0]):
            sessions = [session for _, session in scans]
            pairs += [(person, session) for session in in_order(sessions) or sessions]
        return self._keep_first(pairs)

    def everyone(self) -> tuple[JoinedScans, frozenset[str]]:
        """All the scans, and the people whom the inclusion rules are known to leave out.

        Each person's scans begin with the one that the study would use, and only that is kept.
        """
        visit, outside = session_name(self.choice.study.visit), self._outside()
        pairs: list[Scan] = []
        for person, scans in groupby(self.scans.pairs, key=lambda scan: scan[0]):
            sessions = [session for _, session in scans]
            ordered = [(person, session) for session in in_order(sessions) or sessions]
            used = min(
                ordered[:: -1 if visit == "last" else 1],
                key=lambda scan: (scan in outside, scan[1] != visit),
            )
            pairs += [used, *(scan for scan in ordered if scan != used)]
        every = self._keep_first(pairs)
        if others := [scan[0] for scan in self.scans.pairs if scan in outside]:
            self.notes.append(
                f"{len(others)} subjects are outside the study's inclusion rules ({listed(others)}"
                "). The model was not made for them, and they do not guide its adaptation."
            )
        return every, frozenset(others)

    def _outside(self) -> set[Scan]:
        """The scans with a value that breaks an inclusion rule. A missing one breaks none."""
        outside = np.zeros(len(self.scans), dtype=bool)
        for key, rule in self.choice.rules.items():
            for column in gather(
                self.parts, self.scans, [key], partial(as_words, self.choice)
            ).values():
                if isinstance(rule, Range):
                    inside = self._in_range(key, rule)
                else:
                    inside = pd.Index(column.cells).isin(list(map(canonical_level, rule)))
                outside |= ~inside & ~pd.isna(column.cells)
        return set(compress(self.scans.pairs, outside))

    def _keep_first(self, pairs: list[Scan]) -> JoinedScans:
        every = JoinedScans(*np.array(pairs, dtype=object).reshape(-1, 2).T)
        self.scans = every.take(~pd.Index(every.people).duplicated())
        return every

    def _keep(self, rows: Mask, reason: str) -> None:
        if count := int(np.sum(~rows)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.scans = self.scans.take(rows)

    def _unlabelled(self, target: str) -> bool:
        columns = gather(self.parts, self.scans, [target], partial(as_words, self.choice))
        return all(pd.isna(column.cells).all() for column in columns.values())

    def _in_range(self, key: str, rule: Range) -> Mask:
        values = gather(self.parts, self.scans, [key], partial(as_numbers, self.choice, {}))[
            key
        ].cells
        low = -np.inf if rule.min is None else rule.min
        high = np.inf if rule.max is None else rule.max
        return (low <= values) & (values <= high)

    def _at_levels(self, key: str, levels: tuple[str, ...]) -> Mask:
        column = gather(self.parts, self.scans, [key], partial(as_words, self.choice))[key]
        wanted = set(map(canonical_level, levels))
        found = set(column.cells[~pd.isna(column.cells)])
        if found and found.isdisjoint(self.choice.known_levels(key)):
            raise InputError(
                f"{column.place}: found {listed(sorted(found))} where the study includes only "
                f"{listed(levels)}; map this site's codes under [values.{key}] in site.toml, "
                "or leave the site out."
            )
        if others := sorted(found - wanted):
            self.notes.append(f"{column.place}: the study does not include {listed(others)}.")
        return np.array([word in wanted for word in column.cells], dtype=bool)

    def _ends(self, end: int) -> Mask:
        """Each person's first or last scan."""
        ordered = cache(in_order)
        rows = []
        for person, scans in groupby(self.scans.pairs, key=lambda scan: scan[0]):
            sessions = tuple(session for _, session in scans)
            order = ordered(sessions) if len(sessions) > 1 else sessions
            if order is None:
                raise InputError(
                    f"{self._file()}: the order of the sessions {listed(sessions)} of {person!r} "
                    "is unclear; write them as numbers or as dates like 2024-01-31, number them "
                    "under [values.session] in site.toml, or name one as 'visit' in the study."
                )
            rows += [session == order[end] for session in sessions]
        return np.array(rows, dtype=bool)

    def _file(self) -> str:
        return next(p.subjects.file for p in self.parts if p.answers and p.sessions is not None)
