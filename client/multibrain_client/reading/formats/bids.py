"""The JSON file that describes the columns of a BIDS table."""

import json
from pathlib import Path

from multibrain_core.errors import InputError
from multibrain_core.study.column_names import canonical_column, canonical_level
from multibrain_core.study.toml import MOST_SETTINGS_BYTES, read_text


def sidecar_of(table: Path) -> Path | None:
    """The JSON file beside a TSV table, if there is one."""
    sidecar = table.with_suffix(".json")
    return sidecar if table.suffix.lower() == ".tsv" and sidecar.is_file() else None


def read_meanings(sidecar: Path) -> dict[str, dict[str, str]]:
    """For each column with `Levels`, what each code means, all in canonical spelling."""
    try:
        columns = json.loads(read_text(sidecar, MOST_SETTINGS_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error}); mend or remove it.") from error
    return {
        canonical_column(column): {
            canonical_level(code): canonical_level(_description(level))
            for code, level in _object(_object(entry).get("Levels")).items()
        }
        for column, entry in _object(columns).items()
    }


def _object(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def _description(level: object) -> str:
    """BIDS allows a string, or an object with a `Description`."""
    return str(_object(level).get("Description", level))
