"""The time and memory of a command, and the tables that they are printed in."""

import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[3]
SOURCES = (".", "client", "server", "simulations")

QUICKEST_SAMPLING = 0.05
"""Seconds between two looks at a command's memory."""
SAMPLING_SHARE = 0.02
"""The most of one core that those looks may take."""


class Cost(NamedTuple):
    """What a command took, and what it printed."""

    seconds: float
    processor: float
    """Seconds, summed over its processes and threads."""
    gigabytes: float
    """The peak of all its processes together."""
    printed: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.gigabytes:.2f} GB"


@dataclass
class Bench:
    """One run of the benchmark: its folder, its choice of rows, and the table being printed."""

    work: Path
    """For the inputs."""
    output: Path
    only: str = ""
    repeats: int = 1
    _heading: str = ""

    def wants(self, *names: str) -> bool:
        """Whether the row that starts with these cells is to be measured."""
        return bool(re.search(self.only, ", ".join(names)))

    def table(self, *columns: str) -> None:
        """Start a Markdown table, which is printed if it gets a row."""
        self._heading = f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|\n"

    def row(self, *cells: object) -> None:
        """Print one row."""
        texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(f"{self._heading}| {' | '.join(texts)} |", flush=True)
        self._heading = ""

    def fresh(self) -> Path:
        """An empty folder, so that no run meets the output or the ledgers of another."""
        return Path(mkdtemp(dir=self.output))

    def best(self, *contenders: Callable[[], Cost]) -> list[Cost]:
        """The quickest run of each. They take turns, so that all meet the same load."""
        turns = [[each() for each in contenders] for _ in range(self.repeats)]
        return [min(costs) for costs in zip(*turns, strict=True)]

    def python(self, module: str, *arguments: object, checkout: Path = CHECKOUT) -> Cost:
        """The cost of `python -m module`, from start to exit, with the code of a checkout."""
        paths = [*(str(checkout / each) for each in SOURCES), os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-m", module, *map(str, arguments)]
        os.sync()
        with TemporaryFile("w+") as printed:
            start, used = time.perf_counter(), _childrens_seconds()
            with subprocess.Popen(
                command, stdout=printed, stderr=printed, cwd=self.work, env=environment
            ) as child:
                peak = max(_memory_until_exit(child.pid))
            seconds, used = time.perf_counter() - start, _childrens_seconds() - used
            printed.seek(0)
            if child.returncode:
                raise ChildProcessError(f"{' '.join(command)} failed:\n{printed.read()}")
            return Cost(seconds, used, peak / 1e9, printed.read())


def _childrens_seconds() -> float:
    """The processor time of all processes that have ended and been waited for."""
    times = os.times()
    return times.children_user + times.children_system


def _memory_until_exit(pid: int) -> Iterator[int]:
    """Bytes: the most that one process has held, or what several hold now, sharing pages fairly."""
    with os.fdopen(os.pidfd_open(pid)) as ended:
        while True:
            start, family = time.process_time(), list(_family(pid))
            yield from (_bytes(each, "status", "VmHWM") for each in family)
            if len(family) > 1:
                yield sum(_bytes(each, "smaps_rollup", "Pss") for each in family)
            pause = max(QUICKEST_SAMPLING, (time.process_time() - start) / SAMPLING_SHARE)
            if select.select([ended], [], [], pause)[0]:
                return


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(FileNotFoundError, ProcessLookupError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _family(int(child))


def _bytes(pid: int, file: str, field: str) -> int:
    """One of the sizes that Linux gives of a process, or 0 if that has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        text = Path(f"/proc/{pid}/{file}").read_text()
        if found := re.search(rf"^{field}:\s+(\d+) kB", text, re.MULTILINE):
            return 1024 * int(found[1])
    return 0
