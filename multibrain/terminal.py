"""What a study shows in the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from multibrain_client.prediction.offline import Evaluation
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.report.caveats import caveats
from multibrain_server.results import Results

NAMES = {
    "people": "people",
    "mae": "mean absolute error",
    "r": "r",
    "coverage": "90% intervals cover",
    "brier": "Brier",
    "auc": "AUC",
    "balanced_accuracy": "balanced accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}


@contextmanager
def progress() -> Iterator[Watcher]:
    """Show a study's progress: a live line on a terminal, or a line for each step in a log."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    steps: set[str] = set()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading")

        def watch(step: str, number: int) -> None:
            bar.update(task, description=f"{step}, round {number}" if number else step)
            if not console.is_terminal and step not in steps:
                steps.add(step)
                console.print(step, markup=False, highlight=False, soft_wrap=True)

        yield watch


def show_results(results: Results, folder: Path) -> None:
    """Print a study's scores, verdict and caveats, and where its report is."""
    console = Console(markup=False, highlight=False, emoji=False)
    study = results.study
    columns = ("brier", "auc", "balanced_accuracy") if study.classes else ("mae", "r", "coverage")
    table = Table("method", box=box.SIMPLE_HEAD)
    for key in columns:
        table.add_column(NAMES[key], justify="right")
    for name, scores in results.ranked.items():
        cells = (_cell(key, getattr(scores, key)) for key in columns)
        table.add_row(name, *cells, style="bold" if name == results.verdict.method else None)

    sources = [site.people or 0 for site in results.sites.values() if site.role == "source"]
    if study.title:
        console.print(study.title, style="bold")
    console.print(
        f"Predicting {study.target} for {sum(sources)} held-out people at {len(sources)} "
        f"{'sites' if len(sources) > 1 else 'site'}, validated {results.validation}:"
    )
    console.print(table)
    console.print(results.verdict.sentence)
    for sentence in caveats(results):
        console.print(sentence)
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)


def show_evaluation(evaluation: Evaluation) -> None:
    """Print a saved model's scores at one site."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{evaluation.method}, SHA-256 {evaluation.sha256}", soft_wrap=True)
    table = Table("score", "value", box=box.SIMPLE_HEAD)
    for key, value in evaluation.scores:
        if key in NAMES and value is not None:
            table.add_row(NAMES[key], _cell(key, value))
    console.print(table)
    for remark in evaluation.remarks:
        console.print(remark)


def _cell(key: str, value: float | None) -> str:
    if value is None:
        return "–"
    if key == "mae" and value >= 100:
        return f"{value:,.0f}"
    formats = {"people": "d", "coverage": ".0%", "mae": "#.3g", "brier": ".3f"}
    return format(value, formats.get(key, ".2f"))
