"""The process that `serve` supervises: the SuperLink, its front, and a thread for each study."""

import asyncio
import logging
import os
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import uvicorn

from multibrain_core.errors import InputError, MultibrainError, StorageError
from multibrain_core.system.processes import collect_rarely, log_to_stderr
from multibrain_server.output import write_outcome
from multibrain_server.service.conduct import conduct, dry_run, explain
from multibrain_server.service.front import Front
from multibrain_server.service.state.home import CoordinatorFolder, Presence
from multibrain_server.service.state.jobs import Job, Progress
from multibrain_server.service.superlink import SuperLink

log = logging.getLogger("multibrain_server.service")

TICK_SECONDS = 0.25
MOST_STARTS = 25
"""A study that keeps taking the service down with it, by its memory say, fails in the end."""


class Worker:
    """The service's working process, which serves the sites and runs the open jobs."""

    def __init__(self, home: CoordinatorFolder) -> None:
        self.home, self.link = home, SuperLink()
        self.stopping = False
        self._taken: set[str] = set()
        self._turn = threading.Lock()
        self._connected: tuple[str, ...] = ()
        self._recorded: tuple[str, ...] | None = None

    async def serve(self, listener: socket.socket) -> None:
        # Connections inherit this. Without it each small answer can wait 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            Front(self.link, self.home.members),
            ssl_certfile=self.home.certificate,
            ssl_keyfile=self.home.key,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
        config.load()
        assert config.ssl is not None
        config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
        self._tick()
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        while not serving.done():
            await asyncio.sleep(TICK_SECONDS)
            if self.stopping or server.should_exit:
                server.should_exit = True
                for node in self.link.idle_since:
                    self.link.wake(node)
            self._tick()
        serving.result()

    def _tick(self) -> None:
        """Follow the files that the commands write."""
        self.link.admit(self.home.members.keys())
        if (connected := self.link.connected()) != self._connected:
            for site in sorted(set(connected) ^ set(self._connected)):
                log.info("Site %r %s.", site, "is connected" if site in connected else "has gone")
            self._connected = connected
        if connected != self._recorded:
            with suppress(StorageError):
                Presence(connected=connected).save(self.home.presence)
                self._recorded = connected
        for job in self.home.jobs.all():
            if job.ticket not in self._taken:
                self._taken.add(job.ticket)
                if self.home.jobs.is_open(job):
                    threading.Thread(target=self._attend, args=(job,), daemon=True).start()

    def _attend(self, job: Job) -> None:
        """Run a job, and record its end whatever that was, as soon as the disk allows."""
        try:
            self._run(job)
            end = Progress(state="finished", step="Finished.")
        except BaseException as error:
            if not isinstance(error, MultibrainError):
                log.exception("Study %s met an error.", job.id)
            bad_input, now = isinstance(error, InputError), datetime.now(UTC)
            end = Progress(state="failed", step=explain(error), bad_input=bad_input, ended=now)
        log.info("Study %s: %s", job.id, end.step)
        while not self.stopping:
            with suppress(StorageError, MemoryError):
                self.home.jobs.report(job, end)
                break
            time.sleep(TICK_SECONDS)

    def _run(self, job: Job) -> None:
        jobs = self.home.jobs
        progress = Progress(starts=jobs.progress(job).starts + 1)
        if progress.starts > MOST_STARTS:
            raise MultibrainError(f"The service stopped {MOST_STARTS} times during this study.")

        def watch(step: str, number: int) -> None:
            nonlocal progress
            if step != progress.step:
                log.info("Study %s: %s", job.id, step)
            if (step, number) != (progress.step, progress.round):
                with suppress(StorageError):  # The disk may be back before the output is due.
                    jobs.report(job, progress := progress.replace(step=step, round=number))

        def check() -> None:
            if not jobs.is_open(job):
                raise MultibrainError("The study was stopped.")

        with self.link.grid(check) as grid:
            if job.dry_run:
                dry_run(grid, job, watch).save(jobs.forecast(job))
            else:
                write_outcome(conduct(grid, job, watch, self._turn), jobs.output(job))


def _end_with_supervisor() -> None:
    """Standard input is a pipe from the supervisor, which closes even if that is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(folder: str, descriptor: str) -> None:
    """Run a worker on the listening socket that the supervisor hands down."""
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    collect_rarely()
    log_to_stderr()
    asyncio.run(
        Worker(CoordinatorFolder(Path(folder))).serve(socket.socket(fileno=int(descriptor)))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
