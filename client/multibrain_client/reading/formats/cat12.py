"""CAT12's regional values: the XML file of each scan, and the CSV tables exported from those."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from multibrain_client.reading.formats.spreadsheets import read_delimited
from multibrain_client.reading.formats.table import Table, TableOptions, from_rows
from multibrain_core.errors import InputError, within
from multibrain_core.study.column_names import fold
from multibrain_core.study.toml import MOST_SETTINGS_BYTES
from multibrain_core.system.text import read_text

ID_COLUMN = "names"

_DESIKAN = re.compile(r"catROIs_aparc_DK40_(\w+)")
_NO_REGIONS = ("unknown", "corpuscallosum")


def read_exports(files: Mapping[Path, str], options: TableOptions) -> Iterator[Table]:
    """The tables `<title>_catROIs_<atlas>_<measure>.csv`."""

    def recognised(row: Sequence[str]) -> int:
        return options.recognised(row) + (ID_COLUMN in map(fold, row))

    known = options._replace(recognised=recognised)
    for path, file in files.items():
        with within(file):
            tables = read_delimited(path, file, known) or [Table(file, [], [])]
        yield from (_as_freesurfer(table, options) for table in tables)


def read_labels(files: Mapping[Path, str], options: TableOptions) -> Iterator[Table]:
    """A table for each atlas and measure in `catROI_<scan>.xml` and `catROIs_<scan>.xml`."""
    rows = defaultdict(list)
    for path, file in files.items():
        kind, scan = path.stem.split("_", 1)
        with within(file):
            for title, values in _measures(read_text(path, MOST_SETTINGS_BYTES)):
                rows[f"{kind}_{title}"].append({ID_COLUMN: scan, **values})
    return (_as_freesurfer(from_rows(title, own), options) for title, own in rows.items())


def _measures(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    try:
        for atlas in ElementTree.fromstring(text):
            names = [item.text or "" for item in atlas.iterfind("names/item")]
            for measure in atlas.iterfind("data/*"):
                if values := re.findall(r"[^\[\];,\s]+", measure.text or ""):
                    yield f"{atlas.tag}_{measure.tag}", dict(zip(names, values, strict=True))
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError("it is cut short or not CAT12's; write it again or remove it.") from error


def _as_freesurfer(table: Table, options: TableOptions) -> Table:
    """Desikan's `lcuneus` as `lh_cuneus_thickness`, unless the study uses CAT12's own names."""
    found = _DESIKAN.search(table.file)
    if not found or not table.header or options.recognised(table.header[1:]):
        return table
    names = list(map(fold, table.header))
    kept = [i for i, name in enumerate(names) if name[1:] not in _NO_REGIONS]
    kept.sort(key=lambda i: names[i] != ID_COLUMN)
    header = [re.sub(r"^([lr])(.+)", rf"\1h_\2_{found[1]}", names[i]) for i in kept]
    return replace(table, header=header, columns=[table.columns[i] for i in kept])
