"""Which image files are whose, as a table that joins the site's others."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from multibrain_client.reading.formats.table import Table, as_texts
from multibrain_client.reading.images.pattern import HEMISPHERES, Pattern
from multibrain_client.reading.images.stacks import stack_order
from multibrain_client.reading.site_file import SITE_FILE
from multibrain_client.reading.tables.choice import SESSION, SUBJECT, Choice
from multibrain_client.reading.tables.parts import used_part
from multibrain_client.reading.tables.sessions import Scan
from multibrain_client.scans.index import ScanFiles
from multibrain_core.errors import InputError, listed
from multibrain_core.study.column_names import tidy
from multibrain_core.study.schema import IMAGES


def with_image_table(
    folder: Path, choice: Choice, tables: list[Table]
) -> tuple[list[Table], list[ScanFiles]]:
    """The site's tables with one that lists its scans, and the files of each scan.

    The new table has a row a scan. Its one feature is its place among the sources, plus a half.

    So it is joined and selected like any table, and no code for a missing value can equal it.
    """
    if not choice.settings.images:
        raise InputError(
            f"the study uses images, and {SITE_FILE} does not say where they are; "
            'add a line such as images = "maps/{subject}.nii.gz".'
        )
    tables = [_without_namesake(table, choice) for table in tables]
    rows = {table.file: scans for table in tables if (scans := _scans(table, choice))}
    known = {subject for scans in rows.values() for subject, _ in scans}
    files = _files(folder, choice.settings.images, known)
    notes: tuple[str, ...] = ()
    options = choice.settings.read_options
    if stacked := files.get(("", "")):
        scans, notes = stack_order(stacked, choice.settings, rows)
        sources = [ScanFiles(stacked, options, (place, len(scans))) for place in range(len(scans))]
    else:
        scans = _spelled_as(known, list(files))
        sources = [ScanFiles(paths, options) for paths in files.values()]
    header = [choice.spelling(SUBJECT), choice.spelling(SESSION), IMAGES]
    columns = [*np.array(scans, dtype=object).T, np.arange(len(scans)) + 0.5]
    return [*tables, Table(listed(choice.settings.images), header, columns, notes=notes)], sources


def _without_namesake(table: Table, choice: Choice) -> Table:
    header = [f"{name} column" if choice.key(name) == IMAGES else name for name in table.header]
    return replace(table, header=header)


def _scans(table: Table, choice: Choice) -> list[Scan]:
    """The subject and session of each row. A table that is not used may still list the IDs."""
    if part := used_part(table, choice)[0]:
        return part.scans or [(subject, "") for subject in part.subjects.cells]
    position = choice.position(SUBJECT, table.header)
    cells = () if position is None else map(tidy, as_texts(table.columns[position]))
    return [(subject, "") for subject in cells if subject]


def _files(
    folder: Path, patterns: tuple[str, ...], known: set[str]
) -> dict[Scan, tuple[Path, ...]]:
    """Each scan's file, or its left and right hemisphere's."""
    sides: dict[Scan, dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for place, pattern in enumerate(Pattern.of(folder, given) for given in patterns):
        for name in pattern.names():
            subject, session, hemisphere = pattern.whose(name, known)
            sides[subject, session][HEMISPHERES.get(hemisphere, place)].append(folder / name)
    needed = sorted({side for own in sides.values() for side in own})
    for (subject, _), own in sides.items():
        for side in needed:
            if len(own[side]) != 1:
                raise InputError(_not_one(subject, own[side]))
    return {scan: tuple(own[side][0] for side in needed) for scan, own in sorted(sides.items())}


def _not_one(subject: str, paths: list[Path]) -> str:
    if not paths:
        return f"{SITE_FILE}: 'images' finds only one hemisphere of {subject!r}; add the other."
    names = listed(path.name for path in paths)
    whose = f"for {subject!r}" if subject else "and does not say whose each is"
    return (
        f"{SITE_FILE}: 'images' matches several files {whose} ({names}); spell out one kind, with "
        "{subject} for the ID, and {session} or {hemi} where needed."
    )


def _spelled_as(known: set[str], scans: list[Scan]) -> list[Scan]:
    """A BIDS path says sub-01 where a table may say that or 01."""
    for respelled in (str, "sub-{}".format, lambda name: name.removeprefix("sub-")):
        if not known.isdisjoint(respelled(subject) for subject, _ in scans):
            return [(respelled(subject), session) for subject, session in scans]
    return scans
