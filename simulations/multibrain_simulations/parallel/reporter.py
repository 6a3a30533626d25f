"""Draw a study's report on another core, while the sites write their own output."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from multibrain_core.study.schema import Study
from multibrain_server.output import render
from multibrain_server.report import Report, drawing
from multibrain_server.results import Outcome
from multibrain_simulations.parallel import forks


class Reporter(ExitStack):
    """A fork that loads Matplotlib during a study, and renders its report once that is known."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.report: Callable[[], Report | None] = lambda: None
        """Awaits the report. Without a fork, or before `begin`, there is none."""
        self._start = None
        # A study of images draws its maps itself, and keeps every core busy.
        if forks.processes() > 1 and not study.voxelwise:
            self._start = self.enter_context(forks.in_fork(render, drawing.warm_up))

    def begin(self, outcome: Outcome[Any]) -> None:
        if self._start:
            self.report = self._start(outcome.results)
