"""Write what the coordinator keeps of a study."""

import json
import re
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_core.errors import InputError
from multibrain_core.images import basis_file
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.schema import Study
from multibrain_core.system.files import place_all, write_table, write_whole
from multibrain_server.analyses import analysis_named
from multibrain_server.results import Outcome


def write_outcome(outcome: Outcome[Any], folder: Path) -> None:
    """Write a study's output. Its large files are moved, so this can be done once."""
    large = [Path(outcome.files.name)] if outcome.files else []
    drawn = [each.picture for each in outcome.results.maps if each.picture]
    pictures = {name: b64encode((large[0] / name).read_bytes()).decode() for name in drawn}
    report = analysis_named(outcome.results.study.analysis).report.render(outcome.results, pictures)
    files = {
        **{f"models/{name}.npz": model.archive() for name, model in outcome.models.items()},
        **{f"figures/{name}.svg": svg.encode() for name, svg in report.figures.items() if svg},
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
        publish([*large, Path(temporary)], folder)


def publish(sources: list[Path], folder: Path, keep: bool = False) -> set[Path]:
    """Put a study's output in place of an earlier one's, or on a failure leave that whole.

    A model, figure, table or map that this study lacks is removed, since it would pass for this
    one's. No file under any other name is touched.
    """
    analyses = [analysis_named(name) for name in ANALYSES]
    models = [name for analysis in analyses for name in analysis.models]
    earlier = {
        *(Path("models", f"{name}.npz") for name in models),
        *(Path("figures", f"{draw.__name__}.svg") for a in analyses for draw in a.report.figures),
        *(Path("tables", f"{rows.__name__}.csv") for a in analyses for rows in a.report.tables),
        *large_files(folder),
    }
    if any(path.stem not in models for path in folder.glob("models/*.npz")):
        # A model that someone saved there may need its basis.
        earlier = {name for name in earlier if not name.match(basis_file.PATTERN)}
    written = place_all(sources, folder, keep)
    for name in earlier - written:
        (folder / name).unlink(missing_ok=True)
    return written


def check_maps_free(study: Study, folder: Path) -> None:
    """Refuse a folder where a user's own file, such as a mask, has the name of a map."""
    prefixes = [f"{name}-" for name in analysis_named(study.analysis).models]
    ours = re.compile(r"([lr]h\.)?({})".format("|".join([r"(mask|mean)(\.|$)", *prefixes])))
    earlier = large_files(folder)
    for path in folder.glob("maps/*") if study.voxelwise else ():
        if ours.match(path.name) and path.relative_to(folder) not in earlier:
            raise InputError(f"The output could overwrite your file {path}; give another --out.")


def is_output(folder: Path) -> bool:
    """Whether a study has written its output to this folder."""
    return (folder / "results.json").is_file() and (folder / "tables" / "flow.csv").is_file()


def large_files(folder: Path) -> list[Path]:
    """The basis and the maps of the study whose output this is."""
    names = [Path("models", path.name) for path in folder.glob(f"models/{basis_file.PATTERN}")]
    with suppress(OSError, ValueError, LookupError, TypeError):
        for each in json.loads((folder / "results.json").read_bytes())["maps"]:
            files = filter(None, (*each["files"], each["picture"]))
            names += [Path("maps", Path(name).name) for name in files]
    return names
