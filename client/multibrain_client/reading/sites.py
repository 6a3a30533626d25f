"""The ways in: a site's folder, a table of several sites, or a data frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path

import pandas as pd

from multibrain_client.data.records import Records
from multibrain_client.reading.contents import Contents
from multibrain_client.reading.failed import without_failed
from multibrain_client.reading.folder import (
    id_files,
    read_tables,
    settings_file,
    site_settings,
    table_files,
    unread_stats,
    with_ids_read,
)
from multibrain_client.reading.formats.bids import sidecar_of
from multibrain_client.reading.formats.table import from_frame
from multibrain_client.reading.images.attach import with_images
from multibrain_client.reading.images.files import with_image_table
from multibrain_client.reading.images.pattern import Pattern
from multibrain_client.reading.site_file import SITE_FILE, SiteFile
from multibrain_client.reading.splitting import split_by_site
from multibrain_client.reading.tables.choice import Choice
from multibrain_client.reading.tables.lacking import NoFeatureError
from multibrain_client.scans.cache import Cache
from multibrain_client.scans.index import ScanFiles
from multibrain_core.errors import InputError, listed, within
from multibrain_core.images.read import companions
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.schema import Study


def read_site(
    folder: Path,
    study: Study,
    name: str | None = None,
    cache: Path | None = None,
    exclude: tuple[str, ...] = (),
    everyone: bool = False,
) -> Records:
    """Read a site's folder, or a single table. The name defaults to the folder's or table's.

    Decompressed images stay in `cache` for later studies, or else last as long as the records.
    The IDs in `exclude` are left out too, beside those that site.toml lists.
    `everyone` is for a saved model: nobody is left out by the study's `[include]` or `visit`.
    """
    name = name or _name(folder)
    with _reading(folder, f"Site {name!r}"):
        contents, sources = _contents(folder, study, exclude=exclude, everyone=everyone)
        return _records(contents, name, sources, Cache(cache) if sources else None)


def read_split(table: Path, site_column: str, study: Study) -> list[Records]:
    """Read several sites from one table, or from one folder of tables, in order of their names."""
    with _reading(table, "All sites"):
        everyone, sources = _contents(table, study, site_column)
        sites = split_by_site(everyone)
    records, cache = [], Cache() if sources else None
    for name, contents in sites.items():
        with _reading(table, f"Site {name!r}"):
            records.append(_records(contents, name, sources, cache))
    return records


def read_frame(frame: pd.DataFrame, study: Study, name: str, everyone: bool = False) -> Records:
    """Read a table in memory. Its subject IDs are a column, or a named index."""
    with within(f"Site {name!r}", ", "):
        if study.has_images:
            raise InputError("images are read from a site's folder; use `multibrain simulate`.")
        table = from_frame(frame, "its data frame")
        contents = Contents.of([table], Choice(study, SiteFile(), everyone=everyone))
        return _records(contents, name, [], None)


def site_files(folder: Path) -> list[Path]:
    """Every file that `read_site` reads, but for images."""
    with within(f"Site {_name(folder)!r}", ", "):
        settings = site_settings(folder)
        tables = table_files(folder, settings)
        lists = id_files(folder, settings).values()
        files = {settings_file(folder), *tables, *map(sidecar_of, tables), *lists}
        return sorted(filter(None, files))


def site_images(folder: Path) -> list[Path]:
    """Every image that it may read."""
    with within(f"Site {_name(folder)!r}", ", "):
        images = set(filter(Path.exists, _images(folder, site_settings(folder))))
        return sorted(images.union(*map(companions, images)))


def _records(
    contents: Contents, name: str, sources: list[ScanFiles], cache: Cache | None
) -> Records:
    study, records = contents.choice.study, contents.records(name)
    records = without_failed(
        with_images(records, sources, study, cache) if cache else records, study
    )
    sessions = any(part.features and part.sessions is not None for part in contents.parts)
    if study.every_visit or not (sessions and ANALYSES[study.analysis].every_scan):
        return records
    choice = copy(contents.choice)
    choice.study = study.replace(visit="all")
    every = _records(replace(contents, choice=choice), name, sources, cache)
    return replace(records, every_scan=every.visits, notes=every.notes)


@contextmanager
def _reading(source: Path, site: str) -> Iterator[None]:
    """Name the site in any error, and say where a remedy in site.toml would take effect."""
    try:
        with within(site, ", "):
            yield
    except InputError as error:
        if SITE_FILE not in str(error) or not source.is_file():
            raise
        aside = f"{SITE_FILE} applies when you give the table's folder in place of the table"
        raise InputError(f"{str(error).removesuffix('.')} ({aside}).") from error


def _name(source: Path) -> str:
    if source.is_file():
        return source.stem
    return source.resolve().name if source.name in ("", "..") else source.name


def _contents(
    source: Path,
    study: Study,
    site_column: str | None = None,
    exclude: tuple[str, ...] = (),
    everyone: bool = False,
) -> tuple[Contents, list[ScanFiles]]:
    settings = site_settings(source)
    read = with_ids_read(source, settings)
    choice = Choice(study, read.replace(exclude=(*read.exclude, *exclude)), site_column, everyone)
    paths = table_files(source, settings)
    if study.has_images:
        images = set(_images(source, settings))
        tables = read_tables(source, [path for path in paths if path not in images], choice)
        joined, sources = with_image_table(source, choice, list(tables))
        return Contents.of(joined, choice), sources
    try:
        return Contents.of(read_tables(source, paths, choice), choice), []
    except NoFeatureError as error:
        if not (unread := unread_stats(source, paths)):
            raise
        raise InputError(
            f"{error} To read {listed(unread, 12)}, list them with the other tables under "
            f"'tables' in {SITE_FILE}."
        ) from error


def _images(folder: Path, settings: SiteFile) -> list[Path]:
    patterns = (Pattern.of(folder, given) for given in settings.images)
    return [folder / name for pattern in patterns for name in pattern.names()]
