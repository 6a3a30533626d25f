"""Split tables that hold several sites by their site column."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from multibrain_client.reading.contents import Contents
from multibrain_client.reading.formats.table import as_texts
from multibrain_client.reading.tables.parts import TablePart
from multibrain_core.errors import InputError, listed
from multibrain_core.study.column_names import fold, tidy


def split_by_site(contents: Contents) -> dict[str, Contents]:
    """The sites that have features, by name. A table with no site column follows its IDs."""
    labels = _labels(contents)
    measured = {
        site
        for part, sites in zip(contents.parts, labels, strict=True)
        if part.answers
        for site in sites
    }
    notes = list(contents.notes)
    if bare := sorted({site for sites in labels for site in sites} - measured):
        notes.append(f"Sites without features were left out ({listed(bare)}).")
    shares: dict[str, list[TablePart]] = {site: [] for site in sorted(measured)}
    for part, sites in zip(contents.parts, labels, strict=True):
        rows = pd.Series(sites).groupby(np.array(sites, dtype=object)).indices
        for site, parts in shares.items():
            parts.append(part.take(np.asarray(rows.get(site, []), dtype=np.intp)))
    return {site: replace(contents, parts=parts, notes=notes) for site, parts in shares.items()}


def _labels(contents: Contents) -> list[list[str]]:
    """For each part, each row's site, in the spelling that most rows use."""
    spelled = [_site_cells(part, contents.choice.site) for part in contents.parts]
    spellings = [name for name, _ in Counter(n for names in spelled for n in names).most_common()]
    usual = {fold(name): name for name in reversed(spellings)}
    site_of = {name: usual[fold(name)] for name in spellings}
    labels = [[site_of[name] for name in names] for names in spelled]
    if all(labels):
        return labels
    homes = defaultdict(set)
    for part, sites in zip(contents.parts, labels, strict=True):
        for subject, site in zip(part.subjects.cells, sites, strict=False):
            homes[subject].add(site)
    return [
        sites or _homes(part, homes) for part, sites in zip(contents.parts, labels, strict=True)
    ]


def _site_cells(part: TablePart, key: str | None) -> list[str]:
    column = next((column for column in part.columns if column.key == key), None)
    if column is None:
        return []
    names = [tidy(cell) for cell in as_texts(column.cells)]
    if "" in names:
        subject = part.subjects.cells[names.index("")]
        raise InputError(f"{column.place}: subject {subject!r} has no site; fill it in.")
    return names


def _homes(part: TablePart, homes: defaultdict[str, set[str]]) -> list[str]:
    if strays := [subject for subject in part.subjects.cells if len(homes[subject]) != 1]:
        raise InputError(
            f"{part.subjects.place}: the site column gives no single site for {listed(strays)}; "
            "give each subject one site, or remove their rows."
        )
    return [min(homes[subject]) for subject in part.subjects.cells]
