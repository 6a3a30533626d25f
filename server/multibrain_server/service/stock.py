"""The coordinator's app for `flwr run`, on a stock SuperLink."""

import logging
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from multibrain_core.errors import InputError
from multibrain_core.study.file import read_study
from multibrain_server.output import check_free, write_outcome
from multibrain_server.service.conduct import conduct
from multibrain_server.service.state.jobs import Job

log = logging.getLogger("flwr")
"""Flower streams this log to whoever started the run."""

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the study that Flower's run configuration names, and write its output."""
    config = context.run_config
    study, out = Path(str(config["study"])), Path(str(config["out"]))
    sites = {name.strip() for name in str(config["sites"]).split(",")} - {""}
    if not (study.is_absolute() and out.is_absolute() and sites):
        raise InputError("Give --run-config absolute paths for 'study' and 'out', and 'sites'.")
    job = Job(
        study=read_study(study),
        sites=tuple(sorted(sites)),
        deadline=float(config["deadline"]),
    )
    check_free(job.study, out)
    steps = [""]

    def watch(step: str, number: int) -> None:
        if step != steps[-1]:
            steps.append(step)
            log.info(step)

    write_outcome(conduct(grid, job, watch), out)
