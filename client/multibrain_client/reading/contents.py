"""What a site's tables hold of a study, and the records that follow from it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.reading.choice import SUBJECT, Choice
from multibrain_client.reading.joining import join
from multibrain_client.reading.parts import Column, Part, used_part
from multibrain_client.reading.table import Table, as_texts
from multibrain_client.records import Records
from multibrain_core.errors import InputError, listed
from multibrain_core.names import canonical_column, fold, snake_case, tidy
from multibrain_core.policy import Policy
from multibrain_core.settings import suggestion

MAP_IT = "add it, or map this site's name for it under [columns] in site.toml"


@dataclass(frozen=True)
class Contents:
    choice: Choice
    parts: list[Part]
    notes: list[str]

    @classmethod
    def of(cls, tables: Iterable[Table], choice: Choice) -> Self:
        """Keep what the study uses, and check that no column is lacking."""
        parts, notes, headers = [], [], {}
        for table in tables:
            headers[table.file] = [spelling.strip() for spelling in table.header]
            part, remarks = used_part(table, choice)
            parts += [part] if part and part.columns else []
            notes += remarks
        files = ", ".join(list(headers)[:5]) + (", ..." if len(headers) > 5 else "")
        spellings = [spelling for header in headers.values() for spelling in header]
        if problem := _renaming_problem(choice, spellings) or _lack(choice, parts, spellings):
            raise InputError(f"{files}: {problem}.")
        if choice.target not in map(choice.key, spellings):
            target = choice.study.target
            hint = suggestion(target, spellings)
            notes.append(f"No table has a column {target!r}{hint}, so the site is unlabelled.")
        return cls(choice, parts, notes)

    def records(self, site: str) -> Records:
        choice = self.choice
        subjects, columns, notes = join(self.parts, choice)
        features = sorted(columns.keys() - choice.named)
        target = columns.get(choice.target)
        named = {choice.study.target: choice.target, **choice.covariates}
        return Records(
            site=site,
            features=pd.DataFrame(
                np.array([columns[key].cells for key in features]).T, subjects, features
            ),
            covariates=pd.DataFrame(
                {name: columns[key].cells for name, key in choice.covariates.items()}, subjects
            ),
            target=pd.Series(
                target.cells if target else np.nan, subjects, float, choice.study.target
            ),
            policy=Policy(min_subjects=choice.settings.policy.min_subjects),
            files={key: columns[key].file for key in features}
            | {name: columns[key].file for name, key in named.items() if key in columns},
            notes=(*self.notes, *notes),
        )

    def by_site(self) -> dict[str, Self]:
        """Split by the site column. A table without it follows the IDs of those with it."""
        columns = [self._site_column(part) for part in self.parts]
        spelled = [
            _site_names(column, part) if column else []
            for column, part in zip(columns, self.parts, strict=True)
        ]
        commonest = Counter(name for names in spelled for name in names).most_common()
        usual = {fold(name): name for name, _ in reversed(commonest)}
        site_of = {name: usual[fold(name)] for name, _ in commonest}
        homes = defaultdict(set)
        for part, names in zip(self.parts, spelled, strict=True):
            for subject, name in zip(part.subjects.cells, names, strict=False):
                homes[subject].add(site_of[name])
        shares: dict[str, list[Part]] = {site: [] for site in sorted(usual.values())}
        for part, names in zip(self.parts, spelled, strict=True):
            sites = [site_of[name] for name in names] or _homes(part, homes)
            rows = pd.Series(sites).groupby(sites).indices
            rest = replace(part, columns=[c for c in part.columns if self._is_data(c)])
            for site, parts in shares.items():
                parts.append(rest.take(np.asarray(rows.get(site, []), dtype=np.intp)))
        return {site: replace(self, parts=parts) for site, parts in shares.items()}

    def _site_column(self, part: Part) -> Column | None:
        return next((column for column in part.columns if column.key == self.choice.site), None)

    def _is_data(self, column: Column) -> bool:
        choice = self.choice
        return column.key != choice.site or choice.site in (
            choice.target,
            *choice.covariates.values(),
        )


def _site_names(column: Column, part: Part) -> list[str]:
    names = [tidy(cell) for cell in as_texts(column.cells)]
    if "" in names:
        subject = part.subjects.cells[names.index("")]
        raise InputError(f"{column.place}: subject {subject!r} has no site; fill it in.")
    return names


def _homes(part: Part, homes: dict[str, set[str]]) -> list[str]:
    if strays := [subject for subject in part.subjects.cells if len(homes[subject]) != 1]:
        raise InputError(
            f"{part.subjects.place}: the site column gives no single site for {listed(strays)}; "
            "give each subject one site, or remove their rows."
        )
    return [min(homes[subject]) for subject in part.subjects.cells]


def _renaming_problem(choice: Choice, spellings: list[str]) -> str | None:
    """A slip under [columns] would otherwise pass for a site without labels."""
    present = set(map(snake_case, spellings))
    for name, owns in choice.settings.columns.items():
        if not present.isdisjoint(map(snake_case, owns)):
            continue
        for own in owns:
            if canonical_column(name) in (SUBJECT, *choice.named):
                return (
                    f"there is no column {own!r}{suggestion(own, spellings)}, which site.toml "
                    f"gives for {name!r}; correct or remove that line under [columns]"
                )
            if canonical_column(own) in (SUBJECT, *choice.named):
                return f'[columns] in site.toml has {name!r} back to front; write {own} = "{name}"'
    return None


def _lack(choice: Choice, parts: list[Part], spellings: list[str]) -> str | None:
    """The first column that the study needs and no table has."""
    if not spellings:
        return (
            f"no row has the names of the study's columns, such as {choice.study.features[0]!r}; "
            "add a row of names above the data, or map this site's under [columns] in site.toml"
        )
    keys = set(map(choice.key, spellings))
    answered = {name for part in parts for name in part.answers}
    if choice.site and choice.site not in keys:
        hint = suggestion(choice.site, spellings)
        return f"there is no site column {choice.site!r}{hint}; name one of {listed(spellings)}"
    for name, key in choice.covariates.items():
        if key not in keys:
            return f"the covariate {name!r} has no column{suggestion(name, spellings)}; {MAP_IT}"
    for name in choice.study.features:
        if canonical_column(name) not in answered and canonical_column(name) not in choice.named:
            hint = suggestion(name, spellings)
            return f"no feature column matches {name!r}{hint}; {MAP_IT}"
    if not answered:
        return "the study's features are all its target or covariates; name others"
    return None
