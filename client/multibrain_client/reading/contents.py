"""What a site's tables hold of a study, and the records that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.reading.choice import SUBJECT, Choice
from multibrain_client.reading.joining import check_overlap, join
from multibrain_client.reading.parts import Part, used_part
from multibrain_client.reading.table import Table
from multibrain_client.records import Records
from multibrain_core.errors import InputError, listed
from multibrain_core.names import canonical_column, snake_case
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
        check_overlap(parts)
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
        notes += [f"{c.place} is empty." for c in columns.values() if pd.isna(c.cells).all()][:5]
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
