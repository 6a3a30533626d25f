"""A coordinator and its sites as separate processes on this machine."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

import httpx

from multibrain_client.daemon import home as site_home
from multibrain_client.daemon.connection.route import NO_PROXY, Route
from multibrain_client.daemon.joining import join
from multibrain_core.errors import MultibrainError
from multibrain_core.protocol.enrolment import Endpoint, Invitation, Offer
from multibrain_core.study.schema import Study
from multibrain_core.system.files import folder_name
from multibrain_core.system.locks import sole_use
from multibrain_server.service.state.home import CoordinatorFolder

if TYPE_CHECKING:
    from multibrain_server.service.superlink import SuperLink

HOST = "127.0.0.1"
PYTHON = sys.executable, "-P", "-m"
MULTIBRAIN = *PYTHON, "multibrain"
PATIENCE = 600
"""Seconds, enough for many processes to start on a busy machine."""


def free_port() -> int:
    """A free port below those of outgoing connections, which could take it before its use."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with suppress(OSError), socket.create_server((HOST, port)):
            return port


def answers(endpoint: Endpoint) -> bool:
    """Whether the coordinator's service answers a request yet.

    An open port is not enough, because `serve` opens it before the SuperLink has loaded.
    """
    route = Route(coordinator=endpoint, nonce="", proxy=NO_PROXY)
    with route.client() as client, suppress(httpx.TransportError):
        client.get(route.url, timeout=5)
        return True
    return False


class Processes:
    """Named processes that log to one folder, and end with the `with` block."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.environment = os.environ | {"OMP_NUM_THREADS": "1"}
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, list[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.running)

    def start(self, name: str, *command: object) -> None:
        """Without a command, start the process of this name again."""
        self._commands[name] = [str(word) for word in command] or self._commands[name]
        # In a thread, so that Ctrl-C cannot fall between starting a process and noting it.
        with ThreadPoolExecutor() as pool:
            pool.submit(self._spawn, name).result()

    def _spawn(self, name: str) -> None:
        with self._log(name).open("ab") as log:
            self.running[name] = subprocess.Popen(
                self._commands[name],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,  # Ctrl-C reaches only us, and we end them in order.
            )

    def stop(self, *names: str) -> None:
        for name in names:
            self.running[name].terminate()
        for name in names:
            with suppress(subprocess.TimeoutExpired):
                self.running[name].wait(30)
            self.kill(name)

    def kill(self, name: str) -> None:
        self.running[name].kill()
        self.running.pop(name).wait()

    def finish(self, name: str) -> int:
        """Wait for a process that ends by itself, and return its status."""
        self.until(lambda: self.running[name].poll() is not None, ending=name)
        return self.running.pop(name).returncode

    def until(self, condition: Callable[[], object], ending: str | None = None) -> None:
        give_up = time.monotonic() + PATIENCE
        while not condition():
            self.check(ending)
            if time.monotonic() > give_up:
                logs = "\n".join(f"{name}: {self.log(name)[-500:]}" for name in self.running)
                raise MultibrainError(f"Gave up waiting after {PATIENCE} seconds.\n{logs}")
            time.sleep(0.02)

    def check(self, ending: str | None = None) -> None:
        for name, process in self.running.items():
            if name != ending and process.poll():
                raise MultibrainError(f"The process of {name} failed:\n{self.log(name)[-2000:]}")

    def log(self, name: str) -> str:
        return self._log(name).read_text(errors="replace")

    def _log(self, name: str) -> Path:
        return self.folder / f"{folder_name(name)}.log"


class Loopback(Processes):
    """A federation whose processes are called "serve" and "site NAME"."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.home = CoordinatorFolder.create(folder / "coordinator", HOST, free_port())
        self.sites: dict[str, site_home.SiteFolder] = {}

    def coordinator(self, command: str, *arguments: object) -> None:
        state = "--state", self.home.folder
        self.start(command, *MULTIBRAIN, "coordinator", command, *arguments, *state)

    def invite(self, name: str) -> Invitation:
        path = self.folder / f"{folder_name(name)}.invitation"
        self.home.members.invite(name, self.home.endpoint, path)
        return Invitation.load(path)

    def enrol(self, name: str, folder: Path) -> None:
        self.until(lambda: answers(self.home.endpoint))
        self.sites[name] = site_home.SiteFolder(folder)
        join(self.invite(name), self.sites[name], NO_PROXY)

    def start_site(self, name: str) -> None:
        self.start(f"site {name}", *MULTIBRAIN, "site", "start", self.sites[name].folder)

    def approve(self, study: Study) -> None:
        approve_everywhere(study, self.sites.values())


@contextmanager
def serving_here(home: CoordinatorFolder) -> Iterator["SuperLink"]:
    """The service in a thread, for those who send messages of their own through its SuperLink."""
    from multibrain_server.service.worker import Worker  # The web framework is slow to import.

    worker = Worker(home)
    with (
        sole_use(home.lock, "The coordinator"),
        socket.create_server((HOST, home.endpoint.port)) as port,
    ):
        thread = threading.Thread(target=lambda: asyncio.run(worker.serve(port)), daemon=True)
        thread.start()
        try:
            yield worker.link
        finally:
            worker.stopping = True
            thread.join()


def approve_everywhere(study: Study, homes: Iterable[site_home.SiteFolder]) -> None:
    """Approve a study at each of these sites, as whoever runs them on one machine may."""
    sites = {home.name: home for home in homes}
    offer = Offer(study=study, keys={name: home.secret.public_key for name, home in sites.items()})
    for home in sites.values():
        home.approvals.approve(offer, exact=True)
