"""What a study of prediction shows in the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table

from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.report import cells, people
from multibrain_server.results import CONFIDENCE

SCORE_NAMES = {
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


def summary(results: PredictionResults) -> Iterator[RenderableType]:
    """Each method's main scores, and the verdict."""
    study, sources = results.study, people.sources(results)
    columns = ("brier", "auc", "balanced_accuracy") if study.classes else ("mae", "r", "coverage")
    table = Table("method", box=box.SIMPLE_HEAD)
    for key in columns:
        heading = f" ({CONFIDENCE:.0%} interval)" if key in ("auc", "r") else ""
        table.add_column(SCORE_NAMES[key] + heading, justify="right")
    for name, scores in results.ranked.items():
        row = [score_text(key, getattr(scores, key)) for key in columns]
        if scores.discrimination:
            row[1] += f" ({cells.span(scores.discrimination.over_people, 2)})"
        table.add_row(name, *row, style="bold" if name == results.verdict.method else None)

    yield (
        f"Predicting {study.target} for {people.headcount(sources.values())} held-out people at "
        f"{cells.counted(len(sources), 'site')}, validated {results.validation}:"
    )
    yield table
    yield results.verdict.sentence


def score_text(key: str, value: float | None) -> str:
    """A score with as many digits as matter."""
    if value is None:
        return "–"
    if key == "mae" and value >= 100:
        return f"{value:,.0f}"
    formats = {"people": "d", "coverage": ".0%", "mae": "#.3g", "brier": ".3f"}
    return format(value, formats.get(key, ".2f"))
