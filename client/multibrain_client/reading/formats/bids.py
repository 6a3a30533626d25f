"""BIDS: the JSON file that describes a table's columns, and each subject's table of sessions."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from multibrain_client.reading.formats.spreadsheets import read_delimited
from multibrain_client.reading.formats.table import Table, TableOptions, as_texts, from_rows
from multibrain_core.errors import InputError, within
from multibrain_core.study.column_names import canonical_column, canonical_level
from multibrain_core.study.toml import MOST_SETTINGS_BYTES
from multibrain_core.system.text import read_text

SESSIONS = "sub-*_sessions.tsv"


def sidecar_of(table: Path) -> Path | None:
    """The JSON file beside a TSV table, or the one that all tables of sessions inherit."""
    places = [table.with_suffix(".json")] if table.suffix.lower() == ".tsv" else []
    if table.match(SESSIONS):
        places.append(table.parent.parent / "sessions.json")
    return next(filter(Path.is_file, places), None)


def described(table: Table, path: Path, options: TableOptions) -> Table:
    """The table with the `Levels` and `Units` of its sidecar, in canonical spelling."""
    if not (sidecar := sidecar_of(path)):
        return table
    with within(sidecar.name):
        try:
            content = json.loads(read_text(sidecar, MOST_SETTINGS_BYTES, options.encoding))
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not valid JSON ({error}); mend or remove it.") from error
    columns = {canonical_column(name): _object(entry) for name, entry in _object(content).items()}
    meanings = {
        name: {
            canonical_level(code): canonical_level(_description(level))
            for code, level in _object(entry.get("Levels")).items()
        }
        for name, entry in columns.items()
    }
    units = {name: str(entry.get("Units", "")) for name, entry in columns.items()}
    return replace(table, meanings=meanings, units=units)


def read_sessions(files: Mapping[Path, str], options: TableOptions) -> Iterator[Table]:
    """The subjects' tables of sessions end to end, as far as their sidecars agree."""
    rows, examples = defaultdict[str, list[dict[str, str]]](list), {}
    for path, file in files.items():
        with within(file):
            tables = read_delimited(path, file, options)
        for table in (described(table, path, options) for table in tables):
            examples[kind := repr((table.meanings, table.units))] = table
            subject = {"participant_id": path.name.removesuffix("_sessions.tsv")}
            cells = zip(*map(as_texts, table.columns), strict=True)
            rows[kind] += [subject | dict(zip(table.header, row, strict=True)) for row in cells]
    for kind, own in rows.items():
        example = examples[kind]
        yield replace(from_rows(SESSIONS, own), meanings=example.meanings, units=example.units)


def _object(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def _description(level: object) -> str:
    """BIDS allows a string, or an object with a `Description`."""
    return str(_object(level).get("Description", level))
