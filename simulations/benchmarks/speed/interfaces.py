"""Every analysis through every interface, on a small and a large table, beside a pooled peer."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from benchmarks.speed.calls import ESTIMATORS
from benchmarks.speed.inputs import ANALYSES, THICKNESS, TableInput, study_file
from benchmarks.speed.measuring import Bench, Cost

SIZES = {"small": TableInput(3, 120, 68), "large": TableInput(4, 2_000, 148)}

PEER = "benchmarks.speed.peers.tables"

OFFLINE = {
    "prediction": {"predict": "hierarchical", "export": "combat"},
    "association": {},
    "normative": {"predict": "normative"},
    "brain-age": {"predict": "brain-age"},
    "harmonisation": {"export": "harmonisation"},
}
"""For each analysis, the commands that take its models, and the model that each is timed with."""


def interfaces(bench: Bench) -> None:
    """Print a table of whole commands, and one of calls in Python."""
    cases = [Case(bench, analysis, size) for analysis in ANALYSES for size in SIZES]
    bench.table("Analysis", "Input", "Command", "Ours", "Peer", "Ratio", "In processor time")
    for case in cases:
        case.commands()
    bench.table("Analysis", "Input", "Call", "Ours", "Peer", "Ratio")
    for case in cases:
        case.calls()


@dataclass
class Case:
    """One analysis on one input."""

    bench: Bench
    analysis: str
    size: str

    @cached_property
    def data(self) -> Path:
        return SIZES[self.size].write(self.bench.work)

    @cached_property
    def study(self) -> Path:
        return study_file(self.bench.work, THICKNESS + ANALYSES[self.analysis])

    def commands(self) -> None:
        """Print the rows of the command line."""
        python, fresh = self.bench.python, self.bench.fresh
        outputs: dict[str, Path] = {}

        def simulate(*options: str) -> Cost:
            out = outputs["ours"] = fresh()
            return python("multibrain", "simulate", self.study, self.data, "--out", out, *options)

        def pooled(analysis: str = self.analysis) -> Cost:
            outputs[analysis] = fresh()
            return python(PEER, "study", analysis, self.data, outputs[analysis])

        def offline(command: str, model: str) -> Cost:
            if "ours" not in outputs:
                simulate()
            saved = outputs["ours"] / "models" / f"{model}.npz"
            out = fresh() / ("out.csv" if command == "predict" else "out")
            return python("multibrain", command, saved, clinic(), "--out", out)

        def applied(command: str) -> Cost:
            analysis = "harmonisation" if command == "export" else self.analysis
            if analysis not in outputs:
                pooled(analysis)
            return python(PEER, "apply", analysis, outputs[analysis] / "model", clinic(), fresh())

        def clinic() -> Path:
            return self.data.with_name("clinic")

        pairs: dict[str, tuple[Callable[[], Cost], Callable[[], Cost]]] = {
            "simulate": (simulate, pooled),
            "deployed": (partial(simulate, "--deploy"), pooled),
            "check": (
                lambda: python("multibrain", "check", self.study, clinic()),
                lambda: python(PEER, "check", clinic()),
            ),
        }
        for command, model in OFFLINE[self.analysis].items():
            pairs[command] = partial(offline, command, model), partial(applied, command)
        for command, pair in pairs.items():
            if self.bench.wants(*(names := (self.analysis, self.size, command))):
                ours, peer = self.bench.best(*pair)
                ratios = ours.seconds / peer.seconds, ours.processor / peer.processor
                self.bench.row(*names, ours, peer, *ratios)

    def calls(self) -> None:
        """Print the rows of `run_study` and the estimators."""
        for name in (self.analysis, *ESTIMATORS.get(self.analysis, ())):
            interface = "run_study" if name == self.analysis else name
            if not self.bench.wants(self.analysis, self.size, interface):
                continue
            turns = [
                (self._timed("ours", name), self._timed("peer", name))
                for _ in range(self.bench.repeats)
            ]
            for call in turns[0][0]:
                ours, peer = (min(turn[side][call] for turn in turns) for side in (0, 1))
                label = call if call == interface else f"{interface}.{call}"
                ratio = ours.seconds / peer.seconds
                self.bench.row(self.analysis, self.size, label, ours, peer, ratio)

    def _timed(self, side: str, name: str) -> dict[str, Cost]:
        """Each call's own seconds, with the memory of the whole process."""
        first = SIZES["small"].write(self.bench.work)
        cost = self.bench.python("benchmarks.speed.calls", side, name, first, self.data)
        seconds = json.loads(cost.printed.splitlines()[-1])
        return {call: cost._replace(seconds=taken) for call, taken in seconds.items()}
