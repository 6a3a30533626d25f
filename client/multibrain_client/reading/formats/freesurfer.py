"""FreeSurfer's .stats files, under the column names of aparcstats2table and asegstats2table."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from multibrain_client.reading.formats.table import Table, TableOptions, from_rows
from multibrain_core.errors import InputError, within
from multibrain_core.system.text import read_text

MOST_STATS_BYTES = 10_000_000

_BIDS_FOLDERS = re.compile(r"(?:^|/)(sub-[^/]+)(?:/(ses-[^/]+))?(?:/(?!sub-)[^/]+)*$")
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


def read_stats(files: Mapping[Path, str], options: TableOptions) -> Iterator[Table]:
    """A table from all subjects' files of each name. `files` has their names for messages."""
    for name in dict.fromkeys(path.name for path in files):
        paths = [path for path in files if path.name == name]
        rows: dict[str, dict[str, str]] = {}
        for path, subject in zip(paths, _subjects(paths, options.ids), strict=True):
            with within(files[path]):
                row = {"subject": subject, **_measures(read_text(path, MOST_STATS_BYTES))}
                if rows.setdefault(subject, row) != row:
                    raise InputError(
                        f"another {name} is also in a folder of {subject!r}; choose one with "
                        "'tables' in site.toml, or say there what the folders stand for, as in "
                        'ids = "{subject}/{session}".'
                    )
        yield from_rows(name, list(rows.values()))


def _subjects(paths: list[Path], patterns: tuple[str, ...]) -> list[str]:
    """Whose each file is, by its folders. The `subjectname` inside is often a placeholder."""
    parents = (path.absolute().parent for path in paths)
    folders = [(parent.parent if parent.name == "stats" else parent).parts for parent in parents]
    if depth := max((pattern.count("/") for pattern in patterns), default=0):
        return ["/".join(parts[-1 - depth :]) for parts in folders]
    if len({parts[-1] for parts in folders}) == len(folders) > 1:
        return [_in_bids(p) if p[-1].startswith("ses-") else p[-1] for p in folders]
    # A pipeline may give every subject's folder the same name.
    while len(set(folders)) > 1 and len({parts[-1] for parts in folders}) == 1:
        folders = [parts[:-1] for parts in folders]
    return list(map(_in_bids, folders))


def _in_bids(parts: tuple[str, ...]) -> str:
    """`sub-01_ses-2` for sub-01/ses-2/anything, and otherwise the last folder's name."""
    found = _BIDS_FOLDERS.search("/".join(parts[-4:]))
    return "_".join(filter(None, found.groups())) if found else parts[-1]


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
