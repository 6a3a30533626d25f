"""Which of a site's columns a study uses, and as what."""

import re
from collections.abc import Sequence

from multibrain_client.reading.site_file import SiteFile
from multibrain_core.errors import InputError
from multibrain_core.study.column_names import (
    FREESURFER_CORNER,
    canonical_column,
    canonical_level,
    is_pattern,
    matches,
    snake_case,
)
from multibrain_core.study.schema import Range, Study

SUBJECT, SESSION, SCANNER = "subject", "session", "scanner"
SCANNER_KEY = "Scanner"
"""Not in lower case, so that it is no other column's key."""

ROLES = {
    SUBJECT: (
        *("participantid", "subject", "subjectid", "subjid", "subid", "participant", "subj"),
        *("srcsubjectid", "ptid", "patientid", "eid", "id"),
    ),
    SESSION: (
        "session",
        "sessionid",
        "ses",
        "visit",
        "visitid",
        "viscode",
        "timepoint",
        "eventname",
    ),
    SCANNER: ("scanner", "scannerid", "scannername", "deviceserialnumber", "scannermodel"),
}
"""Conventional names without their underscores, in order of preference."""

_NOT_IN_R = re.compile(r"[^\w.-]")
"""What R replaces by a dot in a column's name, beside the usual separators."""

SITE_COLUMN = re.compile(r"site(_?id|_?name)?")
_BOOKKEEPING = re.compile(rf"|unnamed:_\d+|{SITE_COLUMN.pattern}")
_HEMISPHERE_SUMMARY = re.compile(r"[lr]h_(meanthickness|whitesurfarea)_.*")


class Choice:
    """The role that a study gives each of a site's columns, and how to read its cells.

    A column's key is its canonical name, after any renaming in site.toml. `everyone` is for a
    saved model, which takes every scan and does without the columns that only selected people.
    """

    def __init__(
        self,
        study: Study,
        settings: SiteFile,
        site_column: str | None = None,
        everyone: bool = False,
    ) -> None:
        self.study, self.settings, self.everyone = study, settings, everyone
        self.target = canonical_column(study.target) if study.target else None
        self.covariates = {name: canonical_column(name) for name in study.extras}
        if self.target in self.covariates.values():
            raise InputError(
                f"the study: a covariate or confound is the target {study.target!r} in another "
                "spelling; take it out."
            )
        self.names = {key: name for name, key in self.covariates.items()}
        self.levels = {canonical_column(name): levels for name, levels in study.levels.items()}
        if self.target is not None:
            self.names[self.target] = study.target
            self.levels[self.target] = (*study.classes, *study.predict_only)
        self.rules = {canonical_column(name): rule for name, rule in study.include.items()}

        self._declared = {canonical_column(name): owns for name, owns in settings.columns.items()}
        self._renamed = {
            snake_case(own): name for name, owns in settings.columns.items() for own in owns
        }
        wanted = (*study.features, *self.names.values(), *study.include)
        self._from_r = {
            canonical_column(_NOT_IN_R.sub(".", name)): name
            for name in wanted
            if _NOT_IN_R.search(snake_case(name)) and not is_pattern(name)
        }
        self.site = site_column and (self.key(site_column) or canonical_column(site_column))
        self.reserved = {*self.names, *filter(None, [self.site])}
        """The keys that the study names, and that are never features."""
        self.named = self.reserved | self.rules.keys()
        self._literals = {canonical_column(name) for name in study.features}
        self._patterns = [name for name in study.features if is_pattern(name)]

    def name(self, spelling: str) -> str:
        """The study's name for a column that site.toml or R has renamed."""
        name = snake_case(spelling)
        return self._renamed.get(name) or self._from_r.get(name, spelling)

    def with_names(self, header: Sequence[str], around: str) -> list[str]:
        """A header with an entry of [column_names] around all but the IDs and named columns."""
        ids = None if self.position(SUBJECT, header) is not None else 0
        return [
            own
            if i == ids or self._has_role(own) or self.key(own) in self.named
            else around.replace("{column}", own.strip())
            for i, own in enumerate(header)
        ]

    def key(self, spelling: str) -> str:
        """Empty if site.toml gives this column's name to another one."""
        key = canonical_column(self.name(spelling))
        replaced = self._declared.get(key) and snake_case(spelling) not in self._renamed
        return "" if replaced else key

    def spelling(self, role: str) -> str:
        """A header that this site's settings read as the subject or the session."""
        return next(iter(self._declared.get(role, ())), role)

    def has(self, role: str) -> bool:
        """False if site.toml says that there is no such column, with an empty list."""
        return self._declared.get(role) != ()

    def position(self, role: str, header: Sequence[str]) -> int | None:
        """Of the column that site.toml names for a role, else of the most conventional one."""
        ranks = ((self._rank(role, spelling), i) for i, spelling in enumerate(header))
        ranked = [(rank, i) for rank, i in ranks if rank is not None]
        return min(ranked)[1] if ranked and self.has(role) else None

    def _rank(self, role: str, spelling: str) -> int | None:
        name = snake_case(spelling)
        if name in self._renamed:
            return -1 if snake_case(self._renamed[name]) == role else None
        if (joined := name.replace("_", "")) in ROLES[role]:
            is_data = role == SUBJECT and name in self.reserved
            return None if is_data else ROLES[role].index(joined)
        return len(ROLES[role]) if role == SUBJECT and FREESURFER_CORNER.fullmatch(name) else None

    def _has_role(self, spelling: str) -> bool:
        return any(self._rank(role, spelling) is not None for role in ROLES)

    def features(self, header: Sequence[str]) -> dict[int, list[str]]:
        """The positions of features, each with the canonical names and patterns that ask for it."""
        keys = [self.key(spelling) for spelling in header]
        present = set(keys)
        patterns = [p for p in self._patterns if canonical_column(p) not in present]
        found = {}
        for position, (spelling, key) in enumerate(zip(header, keys, strict=True)):
            if key in self.reserved or _BOOKKEEPING.fullmatch(key):
                continue
            askers = [canonical_column(p) for p in patterns if self._takes(p, spelling, key)]
            if key in self._literals:
                askers.append(key)
            if askers and not self._has_role(spelling):
                found[position] = askers
        return found

    def measures(self, header: Sequence[str]) -> list[int]:
        """The positions of the features that are only ever numbers. The first two may be IDs."""
        if self.settings.decimal == ",":
            return []
        keys = {place: self.key(header[place]) for place in self.features(header) if place > 1}
        return [place for place, key in keys.items() if self.only_measures(key, header[place])]

    def only_measures(self, key: str, spelling: str) -> bool:
        """Whether a feature has no other role, and no codes for levels."""
        return not (key in self.named or key in self.levels or self.recoding(key, spelling))

    def _takes(self, pattern: str, spelling: str, key: str) -> bool:
        """A hemisphere's mean or total repeats its regions, so a pattern must spell it out."""
        if (summary := _HEMISPHERE_SUMMARY.fullmatch(key)) and summary[1] not in pattern.casefold():
            return False
        return matches(self.name(spelling), pattern)

    def recognised(self, row: Sequence[str]) -> int:
        """How many different names in a row mean something to the study."""
        words = [cell for cell in dict.fromkeys(row) if any(map(str.isalpha, cell))]
        named = [word for word in words if self.key(word) in self.named or self._has_role(word)]
        arounds = {"{column}", *self.settings.column_names.values()}
        spelled = ([around.replace("{column}", word) for word in words] for around in arounds)
        return len(named) + max(map(len, map(self.features, spelled)))

    def known_levels(self, key: str) -> set[str]:
        """The levels that the study mentions for a column, in canonical spelling."""
        rule = self.rules.get(key, ())
        included = () if isinstance(rule, Range) else rule
        return set(map(canonical_level, (*self.levels.get(key, ()), *included)))

    def recoding(self, key: str, spelling: str) -> dict[str, str]:
        """The level for each of the site's codes in a column."""
        return {
            code: canonical_level(level)
            for name, levels in self.settings.values.items()
            if canonical_column(name) in (key.lower(), canonical_column(spelling))
            for level, codes in levels.items()
            for code in codes
        }

    def missing(self, key: str, spelling: str) -> set[str]:
        """The site's codes for a missing value in a column."""
        return {
            code
            for pattern, codes in self.settings.missing.items()
            if matches(key, pattern) or matches(spelling, pattern)
            for code in codes
        }
