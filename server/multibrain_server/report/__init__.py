"""The page, figures and tables of a study, made from its results alone.

Here are the frame, the look and the sections of any study. An analysis adds its `ReportContents`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from multibrain_core.brain.pictures import Drawing
from multibrain_server.report.caveats import caveats
from multibrain_server.report.drawing import as_svg
from multibrain_server.report.page import page
from multibrain_server.report.tables import TABLES, Row
from multibrain_server.results import AnyResults

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_NAME = 60


class Report(NamedTuple):
    """A study's page, figures as SVG, and tables. Those that do not apply to it are empty."""

    page: str
    figures: dict[str, str]
    tables: dict[str, list[Row]]
    brains: dict[str, bytes]
    """The pictures of regions as PNG, by their paths in the output."""


@dataclass(frozen=True)
class ReportContents(Generic[AnyResults]):
    """What an analysis adds to the report. A figure or table is named after its function."""

    package: str
    """The one that holds its `templates/report.html`."""
    figures: Sequence[Callable[[AnyResults], Figure | None]] = ()
    tables: Sequence[Callable[[AnyResults], Iterable[Row]]] = ()
    regions: Callable[[AnyResults], Mapping[str, Drawing]] = lambda results: {}
    """Values of regions drawn on the brain. Templates find them in `drawings`, by these names."""
    caveats: Callable[[AnyResults], Iterable[str]] = lambda results: ()
    helpers: Callable[[AnyResults], Mapping[str, Any]] = lambda results: {}
    """Further names for its templates."""
    borrows: Sequence[str] = ()
    """Other analyses' packages, whose templates stand in for those that it lacks."""

    def all_caveats(self, results: AnyResults) -> list[str]:
        """What a reader must be told, of the preparation and of the analysis."""
        return list(caveats(results, self.caveats(results)))

    def render(self, results: AnyResults, maps: Mapping[str, Drawing] | None = None) -> Report:
        """Make the report. `maps` are the drawings of the results' maps, by their paths."""
        figures = {draw.__name__: as_svg(draw, results) for draw in self.figures}
        tables = {rows.__name__: list(rows(results)) for rows in (*TABLES, *self.tables)}
        drawings, brains = dict(maps or {}), dict[str, bytes]()
        for name, drawing in self.regions(results).items():
            pictures = []
            for picture in drawing.pictures:
                words = "-".join(re.findall("[a-z0-9]+", f"{name} {picture.measure}".lower()))
                path = f"figures/brain-{len(brains) + 1}-{words[:LONGEST_NAME]}.png"
                brains[path] = picture.png
                pictures.append(picture._replace(path=path))
            drawings[name] = drawing._replace(pictures=tuple(pictures))
        shown = {"figures": figures, "drawings": drawings, "caveats": self.all_caveats(results)}
        text = page(results, (self.package, *self.borrows), self.helpers(results), **shown)
        return Report(text, figures, tables, brains)
