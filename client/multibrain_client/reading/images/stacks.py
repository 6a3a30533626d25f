"""Whose each volume is, in a file that holds everyone's."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from multibrain_client.reading.site_file import ROWS, SITE_FILE, SiteFile
from multibrain_client.reading.tables.sessions import Scan, bids_scan
from multibrain_core.errors import InputError, within
from multibrain_core.images.formats.image import UnstatedError
from multibrain_core.images.read import open_image

_LIST_THEM = (
    "list the IDs in the volumes' order in a file, one a line, and name it as 'image_order'"
)
_WORD = re.compile(r"[^\W_]+")


def stack_order(
    paths: tuple[Path, ...], settings: SiteFile, rows: dict[str, list[Scan]]
) -> tuple[list[Scan], tuple[str, ...]]:
    """Each volume's subject and session, and a note on how that is known.

    `rows` has the scans that each table lists. Whatever tells the order must agree.
    """
    known = {subject for scans in rows.values() for subject, _ in scans}
    orders = {path.name: order for path in paths if (order := _by_names(path, settings, known))}
    if settings.image_order == ROWS:
        orders["'image_order'"] = _row_order(rows)
    elif settings.image_order:
        orders["'image_order'"] = _owners(settings.image_order, known)
    if not orders:
        scans = _row_order(rows)
        _check_alphabetical([subject for subject, _ in scans], min(rows))
        return scans, (f"The volumes were taken to be in the order of the rows of {min(rows)}.",)
    (first, order), *others = reversed(orders.items())
    for other, theirs in others:
        for place, (ours, named) in enumerate(zip(order, theirs, strict=False), start=1):
            if _person(ours) != _person(named):
                raise InputError(
                    f"{other}: its map {place} is named for {named[0]!r}, but {first} has "
                    f"{ours[0]!r} there; put them in one order, or take any 'image_order' out of "
                    f"{SITE_FILE}."
                )
    return order, () if settings.image_order else (f"The maps of {first} were matched by name.",)


def _person(scan: Scan) -> str:
    return (bids_scan(scan[0]) or scan)[0]


def _by_names(path: Path, settings: SiteFile, known: Collection[str]) -> list[Scan]:
    """The owners of a file's maps, if their names hold the tables' IDs."""
    with within(str(path)), suppress(UnstatedError):  # That is for the survey to ask.
        owners = _owners(open_image(path, settings.read_options).names, known)
        if len(set(owners)) == len(owners) and any(_person(scan) in known for scan in owners):
            return owners
    return []


def _owners(names: Iterable[str], known: Collection[str]) -> list[Scan]:
    """For each name such as `S1_FA`, the longest of the tables' IDs that it holds, or itself."""
    owners = []
    for name in names:
        words = list(_WORD.finditer(name))
        spans = [name[a.start() : b.end()] for i, a in enumerate(words) for b in words[i:]]
        # The 3 in "map 3" or "#3" is no one's ID.
        held = [s for s in spans if s in known and (not s.isdigit() or name.startswith(s))]
        subject = name if name in known else max(held, key=len, default=name)
        scan = bids_scan(name)
        owners.append((name if scan and scan[0] == subject else subject, ""))
    return owners


def _row_order(rows: dict[str, list[Scan]]) -> list[Scan]:
    if len(set(map(tuple, rows.values()))) != 1:
        raise InputError(
            f"{SITE_FILE}: 'images' names one file for everyone, and the tables do not settle "
            f"whose each volume is; {_LIST_THEM}."
        )
    return next(iter(rows.values()))


def _check_alphabetical(ids: list[str], table: str) -> None:
    """Tools stack files in the order of their names, so only then do both likely orders agree."""
    if ids != sorted(ids) or ids != sorted(ids, key=lambda name: f"{name}_".casefold()):
        raise InputError(
            f"{SITE_FILE}: 'images' names one file for everyone, whose volumes may follow the rows "
            f"of {table} or, as with TBSS and fslmerge, the names of the files that went into it; "
            f'{_LIST_THEM}, or if they follow the rows put image_order = "{ROWS}".'
        )
