"""What a study shows in the terminal."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from multibrain_client.prediction.offline import Evaluation
from multibrain_server.analyses import analysis_named
from multibrain_server.analyses.prediction.report.terminal import SCORE_NAMES, score_text
from multibrain_server.planning.rehearsal import Forecast
from multibrain_server.results import StudyResults


def plain_console(**options: Any) -> Console:
    """A console that takes no user's text for markup."""
    return Console(markup=False, highlight=False, emoji=False, **options)


def show_results(results: StudyResults, folder: Path) -> None:
    """Print a study's scores, verdict and caveats, and where its report is."""
    console = plain_console()
    study = results.study
    if study.title:
        console.print(study.title, style="bold")
    for shown in analysis_named(study.analysis).in_brief(results):
        console.print(shown)
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)


def show_evaluation(evaluation: Evaluation) -> None:
    """Print a saved model's scores at one site."""
    console = plain_console()
    console.print(f"{evaluation.method}, SHA-256 {evaluation.sha256}", soft_wrap=True)
    table = Table("score", "value", box=box.SIMPLE_HEAD)
    for key, value in evaluation.scores:
        if key in SCORE_NAMES and value is not None:
            table.add_row(SCORE_NAMES[key], score_text(key, value))
    console.print(table)
    for remark in evaluation.remarks:
        console.print(remark)


def show_forecast(forecast: Forecast) -> None:
    """Print what a dry run found, when no site would refuse."""
    console = plain_console()
    for line in ("No site would refuse. Nothing was released.", *forecast.lines()):
        console.print(line, soft_wrap=True)
