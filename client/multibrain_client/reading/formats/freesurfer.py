"""FreeSurfer's .stats files, under the column names of aparcstats2table and asegstats2table."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from multibrain_client.reading.formats.table import Table
from multibrain_core.errors import InputError, within
from multibrain_core.study.toml import read_text

MOST_STATS_BYTES = 10_000_000

_CORTICAL_MEASURES = {
    "SurfArea": "area",
    "GrayVol": "volume",
    "ThickAvg": "thickness",
    "ThickStd": "thicknessstd",
    "MeanCurv": "meancurv",
    "GausCurv": "gauscurv",
    "FoldInd": "foldind",
    "CurvInd": "curvind",
}
_HEMISPHERE_MEASURES = {
    "MeanThickness": "{}_MeanThickness_thickness",
    "WhiteSurfArea": "{}_WhiteSurfArea_area",
    "BrainSegVolNotVent": "BrainSegVolNotVent",
    "eTIV": "eTIV",
}


def read_stats(name: str, files: Mapping[Path, str]) -> Table:
    """One table from many subjects' files of one name. `files` has their names for messages."""
    rows = []
    for path, file in files.items():
        with within(file):
            rows.append({"subject": _subject(path), **_measures(read_text(path, MOST_STATS_BYTES))})
    header = list(dict.fromkeys(column for row in rows for column in row))
    columns = [np.array([row.get(column, "") for row in rows], dtype=object) for column in header]
    return Table(name, header, columns)


def _subject(path: Path) -> str:
    """The folder's name. The `subjectname` inside is often a pipeline's placeholder."""
    folder = path.absolute().parent
    return folder.parent.name if folder.name == "stats" else folder.name


def _measures(text: str) -> dict[str, str]:
    remarks, totals, rows = {}, {}, []
    for line in text.splitlines():
        match line.replace(",", " ").split():
            case ["#", "Measure", _, name, *_, value, _]:
                totals[name] = value
            case ["#", key, *words]:
                remarks[key] = words
            case [first, *_] if not first.startswith("#"):
                rows.append(line.split())
    header = remarks.get("ColHeaders", [])
    whole = remarks.get("NRows", [str(len(rows))]) == [str(len(rows))]
    if not rows or not whole or any(len(row) != len(header) for row in rows):
        raise InputError("it is cut short or is no FreeSurfer table; write it again or remove it.")
    regions = [dict(zip(header, row, strict=True)) for row in rows]
    if {"StructName", "Volume_mm3"} <= set(header):
        return {region["StructName"]: region["Volume_mm3"] for region in regions} | totals
    if not ({"StructName", *_CORTICAL_MEASURES} <= set(header) and remarks.get("hemi")):
        raise InputError("it holds neither volumes nor a parcellation; leave it out of 'tables'.")
    side = remarks["hemi"][0]
    return {
        f"{side}_{region['StructName']}_{measure}": region[column]
        for column, measure in _CORTICAL_MEASURES.items()
        for region in regions
    } | {
        new.format(side): totals[old] for old, new in _HEMISPHERE_MEASURES.items() if old in totals
    }
