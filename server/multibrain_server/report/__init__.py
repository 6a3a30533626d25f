"""The page, figures and tables of a study, made from its results alone.

Here are the frame, the look and the sections of any study. An analysis adds its `ReportContents`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from matplotlib.figure import Figure

from multibrain_server.report.caveats import caveats
from multibrain_server.report.drawing import as_svg
from multibrain_server.report.page import page
from multibrain_server.report.tables import TABLES, Row
from multibrain_server.results import AnyResults


class Report(NamedTuple):
    """A study's page, figures as SVG, and tables. Those that do not apply to it are empty."""

    page: str
    figures: dict[str, str]
    tables: dict[str, list[Row]]


@dataclass(frozen=True)
class ReportContents(Generic[AnyResults]):
    """What an analysis adds to the report. A figure or table is named after its function."""

    package: str
    """The one that holds its `templates/report.html`."""
    figures: Sequence[Callable[[AnyResults], Figure | None]] = ()
    tables: Sequence[Callable[[AnyResults], Iterable[Row]]] = ()
    caveats: Callable[[AnyResults], Iterable[str]] = lambda results: ()
    helpers: Callable[[AnyResults], Mapping[str, Any]] = lambda results: {}
    """Further names for its templates."""

    def all_caveats(self, results: AnyResults) -> list[str]:
        """What a reader must be told, of the preparation and of the analysis."""
        return list(caveats(results, self.caveats(results)))

    def render(self, results: AnyResults, pictures: Mapping[str, str] | None = None) -> Report:
        """Make the report. `pictures` are the maps' slices, as PNG in base 64."""
        figures = {draw.__name__: as_svg(draw, results) for draw in self.figures}
        tables = {rows.__name__: list(rows(results)) for rows in (*TABLES, *self.tables)}
        shown = {
            "figures": figures,
            "pictures": pictures or {},
            "caveats": self.all_caveats(results),
        }
        return Report(page(results, self.package, self.helpers(results), **shown), figures, tables)
