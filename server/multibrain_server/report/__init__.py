"""The page, figures and tables of a study, made from its results alone."""

from typing import NamedTuple

from multibrain_server.report.figures import FIGURES
from multibrain_server.report.page import page
from multibrain_server.report.tables import TABLES, Row
from multibrain_server.results import Results

__all__ = ["FIGURES", "TABLES", "Report", "render"]


class Report(NamedTuple):
    """It names every figure and table that any study can have. Those not applying are empty."""

    page: str
    figures: dict[str, str]
    tables: dict[str, list[Row]]


def render(results: Results, pictures: dict[str, str] | None = None) -> Report:
    """`pictures` are the maps' slices, as PNG in base 64."""
    figures = {name: draw(results) for name, draw in FIGURES.items()}
    tables = {name: list(rows(results)) for name, rows in TABLES.items()}
    return Report(page(results, figures, pictures or {}), figures, tables)
