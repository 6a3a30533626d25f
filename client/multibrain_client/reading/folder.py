"""Which files in a site's folder are its tables, and the reader for each."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from multibrain_client.reading.formats import bids, cat12, freesurfer
from multibrain_client.reading.formats.layouts import upright, without_descriptions
from multibrain_client.reading.formats.spreadsheets import read_delimited, read_workbook
from multibrain_client.reading.formats.table import Table, TableOptions
from multibrain_client.reading.site_file import SITE_FILE, SiteFile
from multibrain_client.reading.tables.choice import Choice
from multibrain_core.errors import InputError, listed, within
from multibrain_core.study.column_names import tidy
from multibrain_core.study.toml import MOST_SETTINGS_BYTES, read_settings
from multibrain_core.system.output import unlisted
from multibrain_core.system.text import read_text

DELIMITED = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")
UNREADABLE = (".xls", ".ods", ".numbers", ".sav", ".dta", ".parquet")
"""Refused rather than passed over, which could lose a site's labels."""

USUAL_STATS = ("aseg.stats", "lh.aparc.stats", "rh.aparc.stats")
STATS_FOLDERS = (".", "stats", "*", "*/stats", "*/*/stats", "*/*/*/stats")
TEMPLATE_MARK = "base-tps"
"""The file by which FreeSurfer marks a person's template, which is no scan."""

BIDS_TABLES = ("phenotype/*.tsv", f"sub-*/{bids.SESSIONS}")
CAT12_EXPORT, CAT12_LABELS = "*_catROI*_*.csv", "catROI*_*.xml"
CAT12_FOLDERS = (".", "label", "*/label", "*/*/label", "*/*/*/label")

OUTPUT_FOLDER = "multibrain"


def settings_file(source: Path) -> Path | None:
    """A folder's site.toml, in any case, or with the .txt that Notepad adds."""
    entries = sorted(source.iterdir()) if source.is_dir() else []
    return next((p for p in entries if p.name.lower() in (SITE_FILE, f"{SITE_FILE}.txt")), None)


def site_settings(source: Path) -> SiteFile:
    """The settings in a folder's site.toml, or the defaults if it has none."""
    path = settings_file(source)
    if not path:
        return SiteFile()
    settings = read_settings(path, SiteFile)
    return read_settings(path, SiteFile, settings.encoding) if settings.encoding else settings


def table_files(source: Path, settings: SiteFile) -> list[Path]:
    """The files that hold a site's tables: those that site.toml lists, or else all found."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise InputError(f"{source}: there is no such file or folder; check the path.")
    if settings.images and not settings.tables and not _candidates(source):
        return []
    given = [path for entry in settings.tables for path in _listed(source, entry)]
    lists = id_files(source, settings).values()
    return [path for path in dict.fromkeys(given or _found(source)) if path not in lists]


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
            ids = _ids(read_text(path, MOST_SETTINGS_BYTES, settings.encoding))
        settings = settings.replace(**{key: ids})
    return settings


def _ids(text: str) -> tuple[str, ...]:
    lines = (re.split(r"(?:^|\s)#", line)[0] for line in text.splitlines())
    rows = [re.split(r"[,;\t]", line) for line in lines if line.strip()]
    for cells in rows:
        words = " ".join(cells if len(rows) == 1 and len(cells) > 2 else cells[:1]).split()
        shapes = {re.sub(r"\d+", "0", word) for word in words}
        if len(words) > 1 and len(shapes) == 1 and "0" in min(shapes):
            raise InputError(
                f"one line has {listed(words, 3)}; write one ID a line, or if that is one ID, "
                f"list the IDs in brackets in {SITE_FILE}."
            )
    return tuple(filter(None, (tidy(cells[0]).strip('"') for cells in rows)))


def _read_each(files: Mapping[Path, str], options: TableOptions) -> Iterator[Table]:
    """Delimited text and workbooks. A file without a header that the study knows gives no cells."""
    for path, file in files.items():
        with within(file):
            if path.suffix.lower() in UNREADABLE:
                raise InputError(
                    "this format is not read; save it as CSV or .xlsx, and move the original away "
                    "or list the right files under 'tables' in site.toml."
                )
            read = read_workbook if path.suffix.lower() in WORKBOOKS else read_delimited
            tables = [upright(without_descriptions(each)) for each in read(path, file, options)]
        yield from (bids.described(each, path, options) for each in tables or [Table(file, [], [])])


ADAPTERS: dict[str, Callable[[Mapping[Path, str], TableOptions], Iterator[Table]]] = {
    "*": _read_each,
    bids.SESSIONS: bids.read_sessions,
    CAT12_EXPORT: cat12.read_exports,
    CAT12_LABELS: cat12.read_labels,
    "*.stats": freesurfer.read_stats,
}
"""By the last pattern that a file's name fits. Each takes all its files, with their names."""


def read_tables(source: Path, paths: list[Path], choice: Choice) -> Iterator[Table]:
    """The tables in these files, under the column names that site.toml gives them."""
    files: dict[str, dict[Path, str]] = {pattern: {} for pattern in ADAPTERS}
    for path in paths:
        inside = path != source and path.is_relative_to(source)
        kind = next(each for each in reversed(ADAPTERS) if _fits(path.name, each))
        files[kind][path] = path.relative_to(source).as_posix() if inside else path.name
    settings = choice.settings
    options = TableOptions(choice.recognised, settings.encoding, settings.ids, choice.measures)
    unused = dict(settings.column_names)
    for kind, read in ADAPTERS.items():
        for table in read(files[kind], options):
            for pattern, around in settings.column_names.items():
                if _fits(table.file, pattern) or _fits(table.file, f"*/{pattern}"):
                    table = replace(table, header=choice.with_names(table.header, around))
                    unused.pop(pattern, None)
            yield table
    if unused:
        raise InputError(
            f"{SITE_FILE}: [column_names] has {listed(unused)}, which is no table's name; "
            "correct or remove that line."
        )


def unread_stats(folder: Path, read: list[Path]) -> list[str]:
    """Entries for `tables` that would add the .stats files which lie beside those that are read."""
    if not (example := next((path for path in read if path.suffix == ".stats"), None)):
        return []
    depth = len(example.relative_to(folder).parts) - 2 if example.is_relative_to(folder) else 0
    place = "*/" * depth + ("stats" if example.parent.name == "stats" else "*")
    others = (path.name for path in example.parent.glob("*.stats") if path not in read)
    return sorted({f"{place}/{re.sub(r'^[lr]h[.]', '?h.', name)}" for name in others})


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.lower(), pattern.lower())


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
    paths += [path for pattern in BIDS_TABLES for path in folder.glob(pattern)]
    for place in STATS_FOLDERS:
        found = (path for path in folder.glob(f"{place}/*.stats") if path.name in USUAL_STATS)
        paths += [path for path in found if not (path.parent.parent / TEMPLATE_MARK).exists()]
    if not any(_fits(path.name, CAT12_EXPORT) for path in paths):
        paths += [p for place in CAT12_FOLDERS for p in folder.glob(f"{place}/{CAT12_LABELS}")]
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
        return stream.read(len(unlisted.PREDICTIONS)) == unlisted.PREDICTIONS
