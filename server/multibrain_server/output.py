"""Write what the coordinator keeps of a study."""

from pathlib import Path

from multibrain_core.files import write_table, write_whole
from multibrain_core.study import METHOD_NAMES
from multibrain_server.engine import Outcome
from multibrain_server.report import render


def write_outcome(outcome: Outcome, folder: Path) -> None:
    """Everything is rendered before anything is written, so that a failure overwrites nothing.

    A model, figure or table that this study lacks is removed: an earlier study's would pass for
    this one's. No file under any other name is touched.
    """
    report, models = render(outcome.results), outcome.models
    files = {
        **{f"models/{m}.npz": models[m].archive() if m in models else b"" for m in METHOD_NAMES},
        **{f"figures/{name}.svg": svg.encode() for name, svg in report.figures.items()},
        "report.html": report.page.encode(),
        "results.json": outcome.results.model_dump_json(indent=2).encode(),
    }
    for name, rows in report.tables.items():
        path = folder / "tables" / f"{name}.csv"
        if rows:
            write_table(path, rows[0], (row.values() for row in rows))
        else:
            path.unlink(missing_ok=True)
    for name, content in files.items():
        if content:
            write_whole(folder / name, content)
        else:
            (folder / name).unlink(missing_ok=True)
