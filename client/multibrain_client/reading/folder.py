"""Which files in a site's folder are its tables, and the reader for each."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from multibrain_client.reading.formats.bids import read_meanings, sidecar_of
from multibrain_client.reading.formats.freesurfer import read_stats
from multibrain_client.reading.formats.spreadsheets import Recogniser, read_delimited, read_workbook
from multibrain_client.reading.formats.table import Table
from multibrain_client.reading.site_file import SITE_FILE, SiteFile
from multibrain_core.errors import InputError, within
from multibrain_core.study.column_names import tidy
from multibrain_core.study.toml import MOST_SETTINGS_BYTES, read_settings, read_text

DELIMITED = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")
UNREADABLE = (".xls", ".ods", ".numbers", ".sav", ".dta", ".parquet")
"""Refused rather than passed over, which could lose a site's labels."""

USUAL_STATS = ("aseg.stats", "lh.aparc.stats", "rh.aparc.stats")
STATS_FOLDERS = (".", "stats", "*", "*/stats", "*/*/stats", "*/*/*/stats")

OUTPUT_FOLDER = "multibrain"
OUTPUT_HEADER = b"subject,method,prediction,"


def settings_file(source: Path) -> Path | None:
    """A folder's site.toml, in any case, or with the .txt that Notepad adds."""
    entries = sorted(source.iterdir()) if source.is_dir() else []
    return next((p for p in entries if p.name.lower() in (SITE_FILE, f"{SITE_FILE}.txt")), None)


def site_settings(source: Path) -> SiteFile:
    """The settings in a folder's site.toml, or the defaults if it has none."""
    path = settings_file(source)
    return read_settings(path, SiteFile) if path else SiteFile()


def table_files(source: Path, settings: SiteFile) -> list[Path]:
    """The files that hold a site's tables: those that site.toml lists, or else all found."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise InputError(f"{source}: there is no such file or folder; check the path.")
    if settings.images and not settings.tables and not _candidates(source):
        return []
    listed = [path for entry in settings.tables for path in _listed(source, entry)]
    lists = id_files(source, settings).values()
    return [path for path in dict.fromkeys(listed or _found(source)) if path not in lists]


def id_files(folder: Path, settings: SiteFile) -> dict[str, Path]:
    """The files of subject IDs that site.toml names, by the key that names them."""
    return {key: folder / name.replace("\\", "/") for key, name in settings.id_files.items()}


def with_ids_read(folder: Path, settings: SiteFile) -> SiteFile:
    """The settings with each file's IDs in place of its name.

    An ID is the first cell of a line that is not a comment.
    """
    for key, path in id_files(folder, settings).items():
        if not path.is_file():
            raise InputError(
                f"{SITE_FILE}: {key!r} names the file {path.name!r}, which is not there; "
                'correct its path, or list the IDs in brackets: ["a", "b"].'
            )
        with within(path.name):
            lines = read_text(path, MOST_SETTINGS_BYTES).splitlines()
        ids = (tidy(re.split(r"[,;\t]|(?:^|\s)#", line)[0]).strip('"') for line in lines)
        settings = settings.replace(**{key: tuple(filter(None, ids))})
    return settings


def read_tables(source: Path, paths: list[Path], recognised: Recogniser) -> Iterator[Table]:
    """Each file's tables. A file without a header that the study knows gives an empty one."""
    stats: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in paths:
        inside = path != source and path.is_relative_to(source)
        file = path.relative_to(source).as_posix() if inside else path.name
        if path.suffix.lower() == ".stats":
            stats[path.name][path] = file
        else:
            yield from _read(path, file, recognised)
    for name, files in stats.items():
        yield read_stats(name, files)


def _read(path: Path, file: str, recognised: Recogniser) -> list[Table]:
    with within(file):
        if path.suffix.lower() in UNREADABLE:
            raise InputError(
                "this format is not read; save it as CSV or .xlsx, and move the original away "
                "or list the right files under 'tables' in site.toml."
            )
        read = read_workbook if path.suffix.lower() in WORKBOOKS else read_delimited
        tables = read(path, file, recognised) or [Table(file, [], [])]
    if sidecar := sidecar_of(path):
        with within(sidecar.name):
            return [replace(table, meanings=read_meanings(sidecar)) for table in tables]
    return tables


def _listed(folder: Path, entry: str) -> list[Path]:
    """The files that one entry of `tables` stands for."""
    spelled = entry.replace("\\", "/")
    if (folder / spelled).exists():
        paths = [folder / spelled]
    else:
        # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
        names = sorted(glob.glob(spelled, root_dir=folder, recursive=True))  # noqa: PTH207
        paths = [folder / name for name in names if not _ignored(folder, folder / name)]
    if not paths:
        raise InputError(
            f"{SITE_FILE}: 'tables' lists {entry!r}, which matches no file; "
            "give its path from the site's folder, with / between folders."
        )
    return [file for path in paths for file in (_found(path) if path.is_dir() else [path])]


def _candidates(folder: Path) -> list[Path]:
    suffixes = (*DELIMITED, *WORKBOOKS, *UNREADABLE)
    paths = [path for path in folder.iterdir() if path.suffix.lower() in suffixes]
    for place in STATS_FOLDERS:
        paths += [path for path in folder.glob(f"{place}/*.stats") if path.name in USUAL_STATS]
    return sorted({p for p in paths if not p.is_dir() and not _ignored(folder, p)})


def _found(folder: Path) -> list[Path]:
    if paths := _candidates(folder):
        return paths
    raise InputError(
        f"{folder}: it holds no table; add CSV, TSV, .xlsx or FreeSurfer .stats files, "
        "or list them under 'tables' in site.toml."
    )


def _ignored(folder: Path, path: Path) -> bool:
    """Hidden files, Excel's lock files, site.toml, prose and the product's own output."""
    parts = path.relative_to(folder).parts if path.is_relative_to(folder) else (path.name,)
    if any(part.startswith((".", "~$")) and part != ".." for part in parts):
        return True
    if parts[0] == OUTPUT_FOLDER or path.name.lower().startswith((SITE_FILE, "readme", "licen")):
        return True
    if path.suffix.lower() != ".csv" or path.is_dir():
        return False
    with path.open("rb") as stream:
        return stream.read(len(OUTPUT_HEADER)) == OUTPUT_HEADER
