"""Who each row is: site.toml's patterns, the names of files, and IDs that may be one person's."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

import numpy as np

from multibrain_client.reading.site_file import id_expression
from multibrain_client.reading.tables.choice import SESSION, Choice
from multibrain_client.reading.tables.parts import TablePart
from multibrain_client.reading.tables.sessions import (
    LONGITUDINAL,
    SESSION_WORD,
    Scan,
    bids_scan,
    scans_in,
    session_name,
)
from multibrain_core.errors import InputError, listed

FEWEST_NUMBERED = 8
"""Below so many IDs with digits, a last row without one is more likely a summary than a person."""

MOST_ENDINGS = 5
"""IDs that share their start and have more endings than this are numbered people of a site."""

_IMAGE_NAME = re.compile(
    r"(?:.*/)?([^/]+?)((?:_[a-z]+-[^\W_]+)*)(?:_(?:T1w|T2w|FLAIR|dwi|bold))?(?:\.nii(?:\.gz)?|\.mgz)?"
)
_RUN = re.compile(r"_run-\d+")
_PERSON = r"(?P<subject>.*\d.*?)"
_ANY_SCAN = re.compile(rf"{_PERSON}[_. -](?P<session>(19|20)\d\d-?[01]\d-?[0-3]\d|I\d{{4,}})")
"""A date or ADNI's image number, of which there are as many as scans."""
_SCANS = (
    _ANY_SCAN,
    re.compile(rf"{_PERSON}[_. -](?P<session>[^\W_]+)"),
    re.compile(r"(?P<subject>.*\d)(?P<session>[^\W\d_]+\d*)"),
    re.compile(rf"(?P<session>{SESSION_WORD})[_. -]{_PERSON}", re.IGNORECASE),
)
_TAIL = re.compile(r"[_. -].*")
_EACH_A_PERSON = 'if each is a person, put ids = "{subject}" in site.toml'


@dataclass(frozen=True)
class Identities:
    """The tables' parts with a person in place of each ID, and what the IDs stood for."""

    parts: list[TablePart]
    renamed: Mapping[str, str]
    scans: Mapping[str, Scan]
    notes: list[str]

    @classmethod
    def of(cls, parts: list[TablePart], choice: Choice) -> Self:
        """Follow site.toml's patterns and then the conventions. In doubt, ask."""
        stated = _stated(_ids(parts), choice.settings.ids)
        renamed = _file_names(parts) | _image_names(_ids(parts) - stated.keys())
        renamed |= {name: person for name, (person, session) in stated.items() if not session}
        parts = [part.renamed(renamed) for part in parts]
        scans, notes = {name: scan for name, scan in stated.items() if scan[1]}, list[str]()
        if choice.has(SESSION):
            found, notes = scans_in(_ids(parts) - scans.keys())
            scans |= found
            parts = [_one_stream(part, notes) for part in parts]
        parts = [part.by_person(scans, choice) for part in parts]
        if not choice.settings.ids:
            _check_case(parts)
            for part in (part for part in parts if part.answers):
                _check_foot(part, choice.settings.exclude)
                if choice.has(SESSION) and part.sessions is None:
                    _check_scans(part)
        return cls(parts, renamed, scans, notes)

    def meant(self, name: str, choice: Choice) -> str | Scan:
        """The person or the one scan that an ID in site.toml stands for."""
        name = self.renamed.get(name, name)
        return self.scans.get(name) or (choice.has(SESSION) and bids_scan(name)) or name

    def person(self, name: str) -> str:
        """The person whom an ID in site.toml stands for."""
        name = self.renamed.get(name, name)
        return self.scans.get(name, (name,))[0]


def _ids(parts: Iterable[TablePart]) -> set[str]:
    return {name for part in parts for name in part.subjects.cells}


def _stated(ids: set[str], patterns: tuple[str, ...]) -> dict[str, Scan]:
    """By the first pattern that fits. The ID of a person in another ID is not split again."""
    scans: dict[str, Scan] = {}
    for expression in map(id_expression, patterns):
        for found in filter(None, map(expression.fullmatch, ids - scans.keys())):
            scans[found[0]] = found["subject"], session_name(found.groupdict().get("session", ""))
    people = {person for person, _ in scans.values()}
    return {name: scan for name, scan in scans.items() if name not in people}


def _file_names(parts: list[TablePart]) -> dict[str, str]:
    """One table may refer to a person by the name of their own file, as COINSTAC's does."""
    own = (part.subjects for part in parts if part.answers and len(part.subjects.cells) == 1)
    return {name: ids.cells[0] for ids in own for name in (ids.file, ids.file.rpartition("/")[2])}


def _image_names(ids: set[str]) -> dict[str, str]:
    """SynthSeg and CAT12 name a row after its image, which matters if others name its person."""
    matches = filter(None, (_IMAGE_NAME.fullmatch(name) for name in ids if "_ses-" not in name))
    named = [found for found in matches if found.end(2) < found.end()]
    people = {found[1] for found in named}
    if len(people) == len(named) and ids.isdisjoint(people):
        return {}
    return {found[0]: found[1] + "".join(_RUN.findall(found[2])) for found in named}


def _one_stream(part: TablePart, notes: list[str]) -> TablePart:
    """Without the templates and cross-sectional runs behind FreeSurfer's longitudinal ones."""
    ids = part.subjects.cells
    runs = filter(None, map(LONGITUDINAL.fullmatch, ids))
    behind = {name for found in runs for name in found.groups()}
    kept = np.array([name not in behind for name in ids], dtype=bool)
    if kept.all() or not part.answers:
        return part
    notes.append(
        f"{part.subjects.file}: FreeSurfer's longitudinal runs were used, and not the templates "
        f"and cross-sectional runs behind them ({listed(ids[~kept], 2)})."
    )
    return part.take(kept)


def _check_case(parts: list[TablePart]) -> None:
    first: dict[str, tuple[str, str]] = {}
    for part in parts:
        for name in part.subjects.cells:
            other, file = first.setdefault(name.casefold(), (name, part.subjects.file))
            if other != name:
                raise InputError(
                    f"{part.subjects.place}: {name!r} differs only in case from {other!r} in "
                    f"{file}; spell them alike, or {_EACH_A_PERSON}."
                )


def _check_foot(part: TablePart, excluded: Collection[str]) -> None:
    """A summary may be called anything, in any language, but it is last and has no number."""
    ids = [name for name in part.subjects.cells if name not in excluded]
    numbered = list(takewhile(lambda name: any(map(str.isdigit, name)), ids))
    foot, start = ids[len(numbered) :], os.path.commonprefix(numbered)  # noqa: RUF071
    if len(numbered) < FEWEST_NUMBERED or any(map(str.isdigit, "".join(foot))):
        return
    if foot := [name for name in foot if not (start and name.startswith(start))]:
        raise InputError(
            f"{part.subjects.place}: it ends with {listed(foot)}, unlike its other IDs; list any "
            f"summary or template under 'exclude' in site.toml, and {_EACH_A_PERSON}."
        )


def _check_scans(part: TablePart) -> None:
    """P01_1 and P01_2 may be two scans or two siblings, and nothing in the table tells."""
    whole = sorted(set(part.subjects.cells))
    common = _TAIL.search(os.path.commonprefix([name[::-1] for name in whole])[::-1])  # noqa: RUF071
    tail = common[0] if common else ""  # As in P01_V1_MR and P01_V2_MR.
    ids = dict.fromkeys(name.removesuffix(tail) for name in whole)
    for expression in _SCANS:
        alike = defaultdict(list)
        for found in filter(None, map(expression.fullmatch, ids)):
            alike[found["subject"]].append(found)
        sessions = {found["session"] for own in alike.values() for found in own}
        few = expression is _ANY_SCAN or len(sessions) <= min(MOST_ENDINGS, len(alike))
        shared = [own for person, own in alike.items() if len(own) + (person in ids) > 1]
        if shared and few and (len(ids) - sum(map(len, shared)) + len(shared) > 2):
            found = shared[0][0]
            names = [each[0] for each in shared[0]]
            names = [found["subject"], *names] if found["subject"] in ids else names
            first, second = sorted(("subject", "session"), key=found.start)
            between = found[0][found.end(first) : found.start(second)]
            raise InputError(
                f"{part.subjects.place}: {listed([name + tail for name in names[:2]])} may be "
                f'scans of one person; if they are, put ids = "{{{first}}}{between}{{{second}}}'
                f'{tail}" in site.toml, and {_EACH_A_PERSON}.'
            )
