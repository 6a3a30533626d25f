"""Studies handed to the service. They are files, so they outlive both `run` and the service."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from multibrain_core.errors import InputError
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.study.schema import Study
from multibrain_core.system.files import writing
from multibrain_core.system.stored import Stored


class Job(Stored):
    """A study as submitted to the service, with the sites that are to take part."""

    study: Study
    sites: tuple[str, ...]
    deadline: float = Field(default=3600, gt=0)
    """The seconds for which a site may stay away, or silent in one round."""
    dry_run: bool = False
    """Whether the sites are only asked if they would refuse."""
    ticket: str = Field(default_factory=lambda: secrets.token_hex(8))
    """Tells this submission from earlier ones of the same study."""

    @property
    def id(self) -> str:
        return study_id(self.study)


class Progress(Stored):
    """How far a job has come, or how it ended."""

    state: Literal["open", "finished", "failed", "stopped"] = "open"
    step: str = "Waiting for the service"
    """What is going on, or why the study failed."""
    round: int = 0
    bad_input: bool = False
    starts: int = 0
    """How many times the service has taken the job up."""
    ended: datetime | None = None
    """When it failed, which on a full disk is before that could be written."""


@dataclass(frozen=True)
class Jobs:
    """The submitted studies, each a folder with its job, progress and output."""

    folder: Path

    def all(self) -> list[Job]:
        """The latest submission of each study."""
        return list(Job.load_readable(self.folder.glob("*/job.json")))

    def submit(self, job: Job) -> Job:
        """Hand a job in, in place of any other of its study. If it is under way, it goes on."""
        path = self.folder / job.id / "job.json"
        for earlier in Job.load_readable([path]):
            if earlier == job.replace(ticket=earlier.ticket) and self.is_open(earlier):
                return earlier
            self.stop(earlier)
        job.save(path)
        return job

    def stop(self, job: Job) -> None:
        if self.is_open(job):
            with writing(self.place(job)):
                self.place(job).mkdir(exist_ok=True)
                (self.place(job) / "stopped").touch()

    def is_open(self, job: Job) -> bool:
        return self.progress(job).state == "open"

    def progress(self, job: Job) -> Progress:
        if (self.place(job) / "stopped").exists():
            return Progress(state="stopped", step="The study was stopped.")
        try:
            return Progress.load(self.place(job) / "progress.json")
        except FileNotFoundError:
            return Progress()
        except InputError as damaged:
            return Progress(state="failed", step=f"{damaged} Run the study again.")

    def report(self, job: Job, progress: Progress) -> None:
        progress.save(self.place(job) / "progress.json")

    def output(self, job: Job) -> Path:
        return self.place(job) / "output"

    def forecast(self, job: Job) -> Path:
        return self.place(job) / "forecast.json"

    def place(self, job: Job) -> Path:
        return self.folder / job.id / job.ticket
