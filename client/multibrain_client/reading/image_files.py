"""Which image files are whose: the `images` of site.toml, as a table that joins the others."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multibrain_client.images.scans import Source
from multibrain_client.reading.choice import SESSION, SUBJECT, Choice
from multibrain_client.reading.site_file import SITE_FILE
from multibrain_client.reading.table import Table, as_texts
from multibrain_core.errors import InputError, listed
from multibrain_core.images.opening import suffix_of
from multibrain_core.names import tidy
from multibrain_core.study import IMAGES

HEMISPHERES = {"lh": 0, "l": 0, "left": 0, "rh": 1, "r": 1, "right": 1}

_TOKEN = re.compile(r"(\{(?:subject|session|hemi)\}|\*\*/|\*)", re.IGNORECASE)
_MEANING = {
    "{subject}": r"(?P<subject>[^/]+?)",
    "{session}": r"(?P<session>[^/]+?)",
    "{hemi}": rf"(?P<hemi>(?i:{'|'.join(HEMISPHERES)}))",
    "**/": r"(?:.*/)?",
    "*": r"[^/]*",
}
_ENTITY = re.compile(r"(?:^|[/_])(sub|ses|hemi)-([^\W_]+)")

Whose = tuple[str, str]
"""A subject and a session. Either is empty if the path does not tell."""


def image_files(folder: Path, patterns: tuple[str, ...]) -> dict[Whose, tuple[Path, ...]]:
    """Each scan's file, or its left and right hemisphere's."""
    sides: dict[Whose, dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for place, pattern in enumerate(patterns):
        if not (found := list(_matches(folder, pattern.replace("\\", "/")))):
            raise InputError(
                f"{SITE_FILE}: 'images' has {pattern!r}, which matches no file; give the path from "
                'the site\'s folder, as in images = "maps/{subject}.nii.gz".'
            )
        for path, names in found:
            side = HEMISPHERES.get(names.get("hemi", "").lower(), place)
            sides[names.get(SUBJECT, ""), names.get(SESSION, "")][side].append(path)
    needed = sorted({side for own in sides.values() for side in own})
    for (subject, _), own in sides.items():
        for side in needed:
            if len(own[side]) != 1:
                raise InputError(_not_one(subject, own[side]))
    return {whose: tuple(own[side][0] for side in needed) for whose, own in sorted(sides.items())}


def image_table(folder: Path, choice: Choice, tables: list[Table]) -> tuple[Table, list[Source]]:
    """A row a scan. Its one feature is its place among the sources, plus a half.

    So it is joined and selected like any table, and no code for a missing value can equal it.
    """
    if not choice.settings.images:
        raise InputError(
            f"the study uses images, and {SITE_FILE} does not say where they are; "
            'add a line such as images = "maps/{subject}.nii.gz".'
        )
    files = image_files(folder, choice.settings.images)
    notes: list[str] = []
    if stacked := files.get(("", "")):
        subjects = list(choice.settings.image_order) or _row_order(tables, choice, notes)
        scans = [(subject, "") for subject in subjects]
        sources = [Source(stacked, (place, len(scans))) for place in range(len(scans))]
    else:
        scans, sources = _as_in(tables, choice, list(files)), list(map(Source, files.values()))
    people, sessions = np.array(scans, dtype=object).T
    header = [choice.spelling(SUBJECT), choice.spelling(SESSION), IMAGES]
    columns = [people, sessions, np.arange(len(scans)) + 0.5]
    return Table(listed(choice.settings.images), header, columns, notes=tuple(notes)), sources


def _matches(folder: Path, pattern: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """The files of one pattern, with what their paths say. A folder is read as BIDS."""
    if in_bids := (folder / pattern).is_dir():
        pattern = f"{pattern.rstrip('/')}/**/sub-*"
    wildcards, expression = "", ""
    for piece in _TOKEN.split(pattern):
        token = piece.lower()
        wildcards += (piece if "*" in piece else "*") if token in _MEANING else glob.escape(piece)
        meaning = _MEANING.get(token, re.escape(piece))
        expression += f"(?P={token[1:-1]})" if "<" in meaning and meaning in expression else meaning
    wildcards = re.sub(r"(?<=[^/])\*\*+|^\*\*+(?!/)|\*\*+(?!/)", "*", wildcards)
    # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
    for name in sorted(glob.glob(wildcards, root_dir=folder, recursive=True)):  # noqa: PTH207
        path, spelled = folder / name, name.replace("\\", "/")
        found = re.fullmatch(expression.replace("//", "/"), spelled)
        is_sidecar = path.suffix.lower() == ".json" or (in_bids and not suffix_of(path))
        if found and not path.is_dir() and not is_sidecar:
            bids = dict(_ENTITY.findall(spelled))
            names = {SESSION: bids.get("ses", ""), "hemi": bids.get("hemi", "")}
            if "sub" in bids:
                names[SUBJECT] = f"sub-{bids['sub']}"
            yield path, names | found.groupdict()


def _not_one(subject: str, paths: list[Path]) -> str:
    if not paths:
        return f"{SITE_FILE}: 'images' finds only one hemisphere of {subject!r}; add the other."
    names = listed(path.name for path in paths)
    whose = f"for {subject!r}" if subject else "and does not say whose each is"
    return (
        f"{SITE_FILE}: 'images' matches several files {whose} ({names}); spell out one kind, with "
        "{subject} for the ID, and {session} or {hemi} where needed."
    )


def _ids(table: Table, choice: Choice) -> list[str]:
    if not table.header:
        return []
    cells = as_texts(table.columns[choice.position(SUBJECT, table.header) or 0])
    return [name for name in map(tidy, cells) if name]


def _row_order(tables: list[Table], choice: Choice, notes: list[str]) -> list[str]:
    orders = {tuple(ids): table.file for table in tables if (ids := _ids(table, choice))}
    if len(orders) != 1:
        raise InputError(
            f"{SITE_FILE}: 'images' names one file for everyone, and the tables do not settle "
            "whose each volume is; list the IDs in a file, and name that as 'image_order'."
        )
    ((order, file),) = orders.items()
    notes.append(f"The volumes were taken to be in the order of the rows of {file}.")
    return list(order)


def _as_in(tables: list[Table], choice: Choice, scans: list[Whose]) -> list[Whose]:
    """A BIDS path says sub-01 where a table may say that or 01."""
    known = {name for table in tables for name in _ids(table, choice)}
    for respelled in (str, "sub-{}".format, lambda name: name.removeprefix("sub-")):
        if not known.isdisjoint(respelled(subject) for subject, _ in scans):
            return [(respelled(subject), session) for subject, session in scans]
    return scans
