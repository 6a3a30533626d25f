"""The coordinator's part of each analysis, which its module or folder here offers as `ANALYSIS`."""

from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from importlib import import_module
from json import dumps, loads
from typing import Any, Generic

from rich.console import RenderableType

from multibrain_core.study.analysis_specs import module_name
from multibrain_core.study.schema import Study
from multibrain_server.prepared import Prepared
from multibrain_server.report import ReportContents
from multibrain_server.results import AnyResults, Outcome, StudyResults

Steps = Callable[[Prepared], Coroutine[Any, Any, Outcome[Any]]]
"""What follows a study's preparation."""


@dataclass(frozen=True)
class Analysis(Generic[AnyResults]):
    """How the coordinator runs an analysis, and shows what it found."""

    run: Callable[[Prepared], Coroutine[Any, Any, Outcome[AnyResults]]]
    """What it tells the sites last goes out with the study's closing round."""
    results: type[AnyResults]
    report: ReportContents[AnyResults]
    summary: Callable[[AnyResults], Iterable[RenderableType]]
    """The lines and tables for the terminal."""

    def in_brief(self, results: AnyResults) -> list[RenderableType]:
        """The summary and then the caveats, as a terminal or a notebook shows them."""
        return [*self.summary(results), *self.report.all_caveats(results)]


def analysis_named(name: str) -> Analysis[Any]:
    """The analysis that a study names."""
    analysis: Analysis[Any] = import_module(f"{__name__}.{module_name(name)}").ANALYSIS
    return analysis


def read_results(text: str | bytes) -> StudyResults:
    """Read the content of a results.json, as the type of its study's analysis."""
    study = Study.model_validate_json(dumps(loads(text)["study"]))
    kind: type[StudyResults] = analysis_named(study.analysis).results
    return kind.model_validate_json(text)
