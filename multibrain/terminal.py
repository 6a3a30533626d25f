"""What a study shows in the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from multibrain_server.conductor import Watcher
from multibrain_server.results import Results


@contextmanager
def progress() -> Iterator[Watcher]:
    """A live line on a terminal, and a line for each step in a log."""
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
    console = Console(markup=False, highlight=False, emoji=False)
    study = results.study
    if study.classes:
        columns = {"brier": "Brier", "auc": "AUC", "balanced_accuracy": "balanced accuracy"}
    else:
        columns = {"mae": "mean absolute error", "r": "r", "coverage": "90% intervals cover"}
    table = Table("method", box=box.SIMPLE_HEAD)
    for heading in columns.values():
        table.add_column(heading, justify="right")
    for name, scores in results.ranked.items():
        cells = (_cell(key, getattr(scores, key)) for key in columns)
        table.add_row(name, *cells, style="bold" if name == results.verdict.method else None)

    sources = [site.people or 0 for site in results.sites.values() if site.role == "source"]
    if study.title:
        console.print(study.title, style="bold")
    console.print(
        f"Predicting {study.target} for {sum(sources)} held-out people at {len(sources)} "
        f"site{'s' * (len(sources) > 1)}, validated {results.validation}:"
    )
    console.print(table)
    console.print(results.verdict.sentence)
    for sentence in _caveats(results):
        console.print(sentence)
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)


def _cell(key: str, value: float | None) -> str:
    if value is None:
        return "–"
    return format(value, {"coverage": ".0%", "mae": "#.3g", "brier": ".3f"}.get(key, ".2f"))


def _caveats(results: Results) -> Iterator[str]:
    for name, method in results.methods.items():
        if method.failure:
            yield f"{name} failed: {method.failure}."
    if results.reduction != "none":
        yield f"The {results.features} features were reduced to {results.components} components."
    if results.set_aside:
        yield f"Columns set aside: {len(results.set_aside)}. The report says why."
    if waiting := [name for name, site in results.sites.items() if site.role == "waiting"]:
        yield f"Joined after the groups were fixed, and only predicted: {', '.join(waiting)}."
    if small := [name for name, site in results.sites.items() if site.role == "too small"]:
        yield f"Too small to release anything, and only predicted: {', '.join(small)}."
