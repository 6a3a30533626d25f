"""What this project's own processes have in common: commands, daemons and the service."""

import atexit
import gc
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def collect_rarely() -> None:
    """Search old objects for cycles less often, and not at exit. Imports make many that stay.

    Young ones are searched as often as ever, since a cycle can hold a large message.
    """
    gc.set_threshold(700, 10, 100)
    atexit.register(gc.freeze)


def log_to_stderr() -> None:
    """Log this project's progress, and the libraries' warnings, to standard error."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("multibrain_core", "multibrain_client", "multibrain_server"):
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM and a closed terminal clean up as Ctrl-C does, unless they are ignored."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def as_service() -> Iterator[None]:
    """Log, and take being stopped as the normal way to end."""
    log_to_stderr()
    with suppress(KeyboardInterrupt), interruptible():
        yield
