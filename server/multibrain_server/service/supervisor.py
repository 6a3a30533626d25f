"""`serve`: hold the public port, and keep a worker process running behind it."""

import logging
import socket
import subprocess
import sys
import time
from contextlib import suppress

from multibrain_core.errors import MultibrainError, StorageError
from multibrain_core.system.locks import sole_use
from multibrain_server.service.state.certificate import ip_address
from multibrain_server.service.state.home import CoordinatorFolder, Presence

log = logging.getLogger(__name__)

WORKER = "multibrain_server.service.worker"
MOST_FAILURES = 5
STEADY_SECONDS = 60
"""A worker that has run for this long wipes out the failures before it."""


def serve(home: CoordinatorFolder, interface: str | None = None, port: int | None = None) -> None:
    """Hold the port and keep a worker running behind it, until interrupted.

    Sites that dial while the worker restarts queue at the port.
    """
    endpoint = home.endpoint
    address = interface or _interface(endpoint.host), port or endpoint.port
    with sole_use(home.lock, "The coordinator") as lock, _listen(*address) as listener:
        log.info("Listening on %s port %d, for sites that dial %s.", *address, endpoint.address)
        # -P: no file in the working directory may stand in for an installed module.
        command = [sys.executable, "-P", "-m", WORKER, str(home.folder), str(listener.fileno())]
        failures = 0
        while failures < MOST_FAILURES:
            with suppress(StorageError):
                Presence().save(home.presence)
            start = time.monotonic()
            status = _run(command, (listener.fileno(), lock.fileno()))
            failures = failures + 1 if time.monotonic() - start < STEADY_SECONDS else 1
            log.warning("The SuperLink ended with status %d.", status)
    raise MultibrainError(f"The SuperLink failed {failures} times in a row; see the log above.")


def _run(command: list[str], descriptors: tuple[int, ...]) -> int:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, pass_fds=descriptors, start_new_session=True
    ) as worker:
        try:
            log.info("Started the SuperLink as process %d.", worker.pid)
            return worker.wait()
        finally:
            worker.kill()
            worker.wait()


def _interface(host: str) -> str:
    """Every interface, unless the sites are on this very machine."""
    address = ip_address("127.0.0.1" if host == "localhost" else host)
    if address and address.is_loopback:
        return str(address)
    return "::" if address and address.version == 6 else "0.0.0.0"


def _listen(interface: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in interface else socket.AF_INET
    try:
        return socket.create_server((interface, port), family=family)
    except OSError as error:
        raise MultibrainError(f"Cannot listen on {interface} port {port}: {error}.") from error
