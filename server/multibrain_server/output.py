"""Write what the coordinator keeps of a study."""

from pathlib import Path

from multibrain_core.files import write_whole
from multibrain_core.study import METHOD_NAMES
from multibrain_server.engine import Outcome


def write_outcome(outcome: Outcome, folder: Path) -> None:
    for method in METHOD_NAMES:
        path = folder / "models" / f"{method}.npz"
        if method in outcome.models:
            outcome.models[method].save(path)
        else:
            # An earlier study's model would pass for this one's.
            path.unlink(missing_ok=True)
    write_whole(folder / "results.json", outcome.results.model_dump_json(indent=2).encode())
