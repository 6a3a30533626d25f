"""Which of a site's columns a study uses, and as what."""

import re
from collections.abc import Sequence

from multibrain_client.reading.site_file import SiteFile
from multibrain_core.errors import InputError
from multibrain_core.names import canonical_column, is_pattern, matches, snake_case
from multibrain_core.study import Study

SUBJECT = "subject"
SUBJECT_NAMES = (
    *("participantid", "subject", "subjectid", "subjid", "subid", "participant", "subj"),
    *("srcsubjectid", "ptid", "patientid", "eid", "id"),
)
"""Conventional names without their underscores, in order of preference."""

_FREESURFER_CORNER = re.compile(r"measure:.+|[lr]h_(aparc|ba)_.*(area|volume|thickness|curv)")
_BOOKKEEPING = re.compile(r"|unnamed:_\d+|site(_?id|_?name)?")
_HEMISPHERE_SUMMARY = re.compile(r"[lr]h_(meanthickness|whitesurfarea)_.*")


class Choice:
    """A column's key is its canonical name, after any renaming in site.toml."""

    def __init__(self, study: Study, settings: SiteFile, site_column: str | None = None) -> None:
        self.study, self.settings = study, settings
        self.target = canonical_column(study.target)
        self.covariates = {name: canonical_column(name) for name in study.covariates}
        if self.target in self.covariates.values():
            raise InputError(
                f"the study: a covariate is the target {study.target!r} in another spelling; "
                "take it out of 'covariates'."
            )
        self._renamed = {
            snake_case(own): name for name, owns in settings.columns.items() for own in owns
        }
        self._replaced = {canonical_column(name) for name in settings.columns}
        self.site = site_column and (self.key(site_column) or canonical_column(site_column))
        self.named = {self.target, *self.covariates.values(), *filter(None, [self.site])}
        self._literals = {canonical_column(name) for name in study.features}
        self._patterns = [name for name in study.features if is_pattern(name)]

    def name(self, spelling: str) -> str:
        return self._renamed.get(snake_case(spelling), spelling)

    def key(self, spelling: str) -> str:
        """Empty if site.toml gives this column's name to another one."""
        key = canonical_column(self.name(spelling))
        return "" if key in self._replaced and snake_case(spelling) not in self._renamed else key

    def subject_rank(self, spelling: str) -> int | None:
        """How surely this is the subject column: the lower the surer."""
        if canonical_column(self._renamed.get(snake_case(spelling), "")) == SUBJECT:
            return -1
        if self.key(spelling) in self.named:
            return None
        name = snake_case(spelling)
        if (joined := name.replace("_", "")) in SUBJECT_NAMES:
            return SUBJECT_NAMES.index(joined)
        return len(SUBJECT_NAMES) if _FREESURFER_CORNER.fullmatch(name) else None

    def features(self, header: Sequence[str]) -> dict[int, list[str]]:
        """The positions of features, each with the canonical names and patterns that ask for it."""
        keys = [self.key(spelling) for spelling in header]
        present = set(keys)
        patterns = [p for p in self._patterns if canonical_column(p) not in present]
        found = {}
        for position, (spelling, key) in enumerate(zip(header, keys, strict=True)):
            if key in self.named or _BOOKKEEPING.fullmatch(key):
                continue
            askers = [canonical_column(p) for p in patterns if self._takes(p, spelling, key)]
            if key in self._literals:
                askers.append(key)
            if askers and self.subject_rank(spelling) is None:
                found[position] = askers
        return found

    def _takes(self, pattern: str, spelling: str, key: str) -> bool:
        """A hemisphere's mean or total repeats its regions, so a pattern must spell it out."""
        if (summary := _HEMISPHERE_SUMMARY.fullmatch(key)) and summary[1] not in pattern.casefold():
            return False
        return matches(self.name(spelling), pattern)

    def recognised(self, row: Sequence[str]) -> int:
        """How many different names in a row mean something to the study."""
        words = [cell for cell in dict.fromkeys(row) if any(map(str.isalpha, cell))]
        named = [w for w in words if self.key(w) in self.named or self.subject_rank(w) is not None]
        return len(named) + len(self.features(words))
