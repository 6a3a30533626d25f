"""`run`: hand a study to the service, follow it, and collect its output."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from multibrain_core.errors import InputError, MultibrainError, StorageError, listed
from multibrain_core.system.files import files_in
from multibrain_server.analyses import read_results
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.output import check_free, publish
from multibrain_server.planning.rehearsal import Forecast
from multibrain_server.results import StudyResults
from multibrain_server.service.conduct import RESUME, explain
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_server.service.state.jobs import Job, Progress

DISK_SECONDS = 5
"""How long the coordinator's disk may be unwritable before a study is given up."""


def run(home: CoordinatorFolder, job: Job, out: Path, watch: Watcher) -> StudyResults:
    """Submit a study to the service, show its progress, and collect its output.

    Ctrl-C stops the study. If this process ends in any other way, the service goes on.
    """
    check_free(job.study, out)
    submitted = _finish(home, job, watch)
    try:
        publish(files_in(kept := home.jobs.output(submitted)), out, move=False)
    except (InputError, StorageError) as error:
        raise type(error)(
            f"{error} The study has finished, and its output is in {kept}."
        ) from error
    return read_results((out / "results.json").read_bytes())


def dry_run(home: CoordinatorFolder, job: Job, watch: Watcher) -> Forecast:
    """Have the service ask a study's sites whether they would refuse it. If any would, raise."""
    return Forecast.load(home.jobs.forecast(_finish(home, job.replace(dry_run=True), watch)))


def _finish(home: CoordinatorFolder, job: Job, watch: Watcher) -> Job:
    began = datetime.now(UTC)
    submitted, end = _follow(home, job, watch)
    if end.ended and end.ended < began:  # It had failed already, with no room to say so.
        submitted, end = _follow(home, job, watch)
    if end.state != "finished":
        raise (InputError if end.bad_input else MultibrainError)(end.step)
    return submitted


def _follow(home: CoordinatorFolder, job: Job, watch: Watcher) -> tuple[Job, Progress]:
    job = home.jobs.submit(job)
    try:
        return job, _await_end(home, job, watch)
    except (KeyboardInterrupt, MultibrainError):
        with suppress(StorageError):
            home.jobs.stop(job)
        raise


def _await_end(home: CoordinatorFolder, job: Job, watch: Watcher) -> Progress:
    served = writable = time.monotonic()
    while (progress := home.jobs.progress(job)).state == "open":
        if not (fault := home.disk_fault):
            writable = time.monotonic()
        elif time.monotonic() - writable > min(DISK_SECONDS, job.deadline):
            raise StorageError(explain(fault))
        if home.serving:
            served = time.monotonic()
            away = sorted(set(job.sites) - set(home.connected)) if progress.round else []
            watch(
                f"Waiting for {listed(away)} to return" if away else progress.step, progress.round
            )
        elif time.monotonic() - served > job.deadline:
            raise MultibrainError(
                f"`multibrain coordinator serve` is not running; start it. {RESUME}"
            )
        else:
            watch("Waiting for `multibrain coordinator serve` to be started", 0)
        time.sleep(0.1)
    return progress
