"""Copies of this process that work for it. A new interpreter would take seconds to start."""

import copyreg
import gc
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from inspect import isfunction
from typing import Any, NoReturn, TypeVar

from multibrain_core.errors import OUT_OF_MEMORY, MultibrainError

A = TypeVar("A")
B = TypeVar("B")

Starter = Callable[[A], Callable[[], B]]
"""Starts work on an item, and gives the call that awaits its result. One item at a time."""

MOST_PROCESSES = 4
"""Beyond a few, the sites only wait for the coordinator."""


def processes() -> int:
    """How many processes may work side by side, this one included.

    A fork is safe only on Linux, and while no other thread can hold a lock. A notebook has threads.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    return min(len(os.sched_getaffinity(0)), MOST_PROCESSES)


def here(work: Callable[[A], B]) -> Starter[A, B]:
    """Work that is done in this process, when its result is asked for."""
    return lambda item: partial(work, item)


@contextmanager
def in_fork(
    work: Callable[[A], B], first: Callable[[], object] = object
) -> Iterator[Starter[A, B]]:
    """Work that is done in a fork, which warms up with `first`, and ends with the block.

    Items, results and errors are copied across. Whatever else the work changes stays in the fork.
    """
    ours, theirs = socket.socketpair()
    child = 0

    def start(item: A) -> Callable[[], B]:
        with suppress(ConnectionError):  # If it has died, `result` says so.
            _send(ours, item)
        return result

    def result() -> B:
        try:
            value, error = _receive(ours)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise MultibrainError(
                f"A process of the simulation was killed. If not by you: {OUT_OF_MEMORY}"
            ) from None
        if error:
            raise error
        return value

    try:
        with theirs, _ctrl_c_held():  # In the fork for good, as Ctrl-C is this process's to take.
            if not (child := os.fork()):
                ours.close()
                _serve(theirs, work, first)
        yield start
    finally:
        ours.close()
        if child:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _send(other: socket.socket, value: object) -> None:
    """Pickled to a stream, a large message is not copied first, as a `Pipe` would at each end."""
    with other.makefile("wb") as stream:
        pickle.dump(value, stream)


def _receive(other: socket.socket) -> Any:
    with other.makefile("rb") as stream:
        return pickle.load(stream)


def _serve(parent: socket.socket, work: Callable[[Any], Any], first: Callable[[], Any]) -> NoReturn:
    """Answer until the parent goes, and never return into its code."""
    try:
        gc.freeze()  # The collector would write to every page that the two share.
        with suppress(Exception):  # The work will meet the failure again, and can report it.
            first()
        while True:
            _send(parent, _attempt(work, _receive(parent)))
    finally:
        os._exit(0)


def _attempt(work: Callable[[A], B], item: A) -> tuple[B | None, Exception | None]:
    try:
        return work(item), None
    except Exception as error:
        return None, portable(error)


def portable(error: Exception) -> Exception:
    """An error that can be sent to another process, with its attributes and its traceback."""
    error.add_note("".join(["In a fork:\n", *traceback.format_tb(error.__traceback__)]))
    if isfunction(type(error).__init__):  # Python would call that with the wrong arguments.
        copyreg.pickle(type(error), lambda e: (_bare, (type(e), e.args), vars(e)))
    return error


def _bare(kind: type[Exception], arguments: tuple[Any, ...]) -> Exception:
    return kind.__new__(kind, *arguments)


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
