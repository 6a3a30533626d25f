"""Show a study's progress: a live line on a terminal, or a line for each step in a log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import monotonic

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from multibrain_core.progress import LATEST, log
from multibrain_server.exchange.aggregator import Watcher


@contextmanager
def progress() -> Iterator[Watcher]:
    """A watcher of the rounds. It also shows what `paced` logs, as of reading images."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with _live(console) if console.is_terminal else _logged(console) as watch:
        log.addHandler(relay := _Relay(watch))
        log.setLevel(logging.INFO)
        try:
            yield watch
        finally:
            log.removeHandler(relay)


class _Relay(logging.Handler):
    def __init__(self, watch: Watcher) -> None:
        super().__init__()
        self._watch = watch

    def emit(self, record: logging.LogRecord) -> None:
        self._watch(record.getMessage(), 0)


@contextmanager
def _live(console: Console) -> Iterator[Watcher]:
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    ended = Event()

    def tick() -> None:
        while not ended.wait(0.1):
            bar.refresh()

    def watch(step: str, number: int) -> None:
        bar.update(task, description=f"{step}, round {number}" if number else step)
        if not number:
            bar.refresh()
        elif not ticker.ident:
            ticker.start()  # No sooner, as a simulation forks only while it has one thread.

    ticker = Thread(target=tick, daemon=True)
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("Reading")
        try:
            yield watch
        finally:
            ended.set()
            if ticker.ident:
                ticker.join()


@contextmanager
def _logged(console: Console) -> Iterator[Watcher]:
    seen, last = set[str](), (0, monotonic())

    def watch(step: str, number: int) -> None:
        nonlocal last
        if step not in seen:
            seen.add(step)
        elif number > last[0] and monotonic() - last[1] > LATEST:
            step = f"{step}, round {number}"
        else:
            return
        console.print(step, soft_wrap=True)
        last = number, monotonic()

    yield watch
