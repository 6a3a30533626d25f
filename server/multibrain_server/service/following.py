"""`run`: hand a study to the service, follow it, and collect its output."""

import time
from pathlib import Path

from multibrain_core.errors import InputError, MultibrainError, listed
from multibrain_core.system.files import files_in
from multibrain_server.analyses import read_results
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.output import check_free, publish
from multibrain_server.results import StudyResults
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_server.service.state.jobs import Job

RESUME = "Run the same command to resume; approvals are kept."


def run(home: CoordinatorFolder, job: Job, out: Path, watch: Watcher) -> StudyResults:
    """Submit a study to the service, show its progress, and collect its output.

    Ctrl-C stops the study. If this process ends in any other way, the service goes on.
    """
    check_free(job.study, out)
    job = home.jobs.submit(job)
    try:
        _follow(home, job, watch)
    except KeyboardInterrupt:
        home.jobs.stop(job)
        raise
    publish(files_in(home.jobs.output(job)), out, move=False)
    return read_results((out / "results.json").read_bytes())


def _follow(home: CoordinatorFolder, job: Job, watch: Watcher) -> None:
    served = time.monotonic()
    while (progress := home.jobs.progress(job)).state == "open":
        if home.serving:
            served = time.monotonic()
            away = sorted(set(job.sites) - set(home.connected)) if progress.round else []
            watch(
                f"Waiting for {listed(away)} to return" if away else progress.step, progress.round
            )
        elif time.monotonic() - served > job.deadline:
            home.jobs.stop(job)
            raise MultibrainError(f"`multibrain coordinator serve` is not running. {RESUME}")
        else:
            watch("Waiting for `multibrain coordinator serve` to be started", 0)
        time.sleep(0.1)
    if progress.bad_input:
        raise InputError(progress.step)
    if progress.state != "finished":
        raise MultibrainError(f"{progress.step} {RESUME}")
