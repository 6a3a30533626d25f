"""Write what the coordinator keeps of a study."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_core.brain.pictures import Drawing, Picture
from multibrain_core.images import basis_file
from multibrain_core.study.schema import Study
from multibrain_core.system.files import files_in, write_table, write_whole
from multibrain_core.system.output import unlisted
from multibrain_core.system.output.manifest import Destination
from multibrain_server.analyses import analysis_named
from multibrain_server.report import Report
from multibrain_server.report.tables import TABLES
from multibrain_server.results import BrainMap, Outcome, StudyResults


def render(results: StudyResults, large: Path | None = None) -> Report:
    """A study's report. The pictures of any maps are below `large`."""
    maps = {m.picture or m.files[0]: _drawing(m, large) for m in results.maps if large}
    return analysis_named(results.study.analysis).report.render(results, maps)


def write_outcome(
    outcome: Outcome[Any], folder: Path, more: Path | None = None, report: Report | None = None
) -> None:
    """Write a study's output, with the files below `more`. Files are moved, so do this once."""
    large = Path(outcome.files.name) if outcome.files else None
    report = report or render(outcome.results, large)
    files = {
        **{f"models/{name}.npz": model.archive() for name, model in outcome.models.items()},
        **{f"figures/{name}.svg": svg.encode() for name, svg in report.figures.items() if svg},
        **report.brains,
        "report.html": report.page.encode(),
        "results.json": outcome.results.model_dump_json(indent=2).encode(),
    }
    with TemporaryDirectory() as temporary:
        for name, content in files.items():
            write_whole(Path(temporary, name), content)
        for name, rows in report.tables.items():
            if rows:
                path = Path(temporary, "tables", f"{name}.csv")
                write_table(path, rows[0], (row.values() for row in rows))
        sources = filter(None, (large, Path(temporary), more))
        publish({name: path for each in sources for name, path in files_in(each).items()}, folder)


def _drawing(brain_map: BrainMap, folder: Path) -> Drawing:
    paths = [brain_map.picture] if brain_map.picture else []
    pictures = tuple(Picture((folder / path).read_bytes(), path=path) for path in paths)
    return Drawing(pictures, brain_map.note)


def destination(folder: Path) -> Destination:
    """A folder as the place of a study's output."""
    return Destination(folder, "study", unlisted.study_files)


def publish(files: Mapping[Path, Path], folder: Path, move: bool = True) -> None:
    """Put a study's output in place of an earlier one's, or on a failure leave that whole."""
    models = {path.relative_to(folder) for path in folder.glob("models/*.npz")}
    # A model that someone saved there may need the earlier basis.
    spare = [basis_file.PATTERN] if models - destination(folder).written() else []
    destination(folder).publish(files, move, spare)


def check_free(study: Study, folder: Path, *more: str) -> None:
    """Before a study starts, refuse a folder where its output would have no place.

    Files that are not foreseen here are as safe: `publish` refuses in the same way.
    """
    report = analysis_named(study.analysis).report
    patterns = [
        *("report.html", "results.json", "figures/brain-[0-9]*.png", *more),
        *(f"tables/{rows.__name__}.csv" for rows in (*TABLES, *report.tables)),
        *(f"figures/{draw.__name__}.svg" for draw in report.figures),
        *(f"models/{method}.npz" for method in study.all_methods),
    ]
    if study.voxelwise:
        maps = ["mask", "mask.*", "mean", "mean.*", *(f"{name}-*" for name in study.all_methods)]
        patterns += [f"maps/{side}{name}" for name in maps for side in ("", "[lr]h.")]
    destination(folder).check(patterns)
