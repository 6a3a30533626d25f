"""Locks that the operating system releases when their process ends, however it ends."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from multibrain_core.errors import MultibrainError

HANDOVER_SECONDS = 5
"""The time that a process which was just stopped gets to let go."""


@contextmanager
def sole_use(path: Path, holder: str) -> Iterator[IO[str]]:
    """Hold the lock on a file, or fail with the message that `holder` is already running."""
    with path.open("a") as file:
        give_up = time.monotonic() + HANDOVER_SECONDS
        while not _take(file, fcntl.LOCK_EX):
            if time.monotonic() > give_up:
                raise MultibrainError(f"{holder} is already running for {path.parent}.")
            time.sleep(0.05)
        yield file


def in_use(path: Path) -> bool:
    """Whether some process holds the lock on this file."""
    # NFS gives a shared lock only on a file that is open for reading.
    with suppress(FileNotFoundError), path.open() as file:
        return not _take(file, fcntl.LOCK_SH)
    return False


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
