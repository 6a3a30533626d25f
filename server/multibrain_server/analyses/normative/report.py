"""What a normative study adds to the report, and says in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING

from multibrain_core.brain.pictures import Drawing, draw_regions
from multibrain_server.analyses.normative.results import CENTILES, NormativeResults
from multibrain_server.analyses.normative.steps import DRAWN_FROM
from multibrain_server.report import ReportContents, cells
from multibrain_server.report.drawing import BLUE, GREEN, GREY, ORANGE, blank, label, place
from multibrain_server.report.tables import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS, ACROSS = 6, 2
WIDTH, HEIGHT, LEFT, BELOW, ABOVE = 2.8, 1.6, 0.7, 0.45, 0.3
FEW_SCANNERS = 5


def centile_curves(results: NormativeResults) -> Figure | None:
    """A panel for each of the best explained features."""
    if not (chart := results.chart):
        return None
    names = list(dict.fromkeys(each.feature for each in chart.curves))[:PANELS]
    across, down = min(len(names), ACROSS), -(-len(names) // ACROSS)
    step = BELOW + HEIGHT + ABOVE
    figure = blank(across * (LEFT + WIDTH) + 0.15, down * step + ABOVE)
    for number, name in enumerate(names):
        row, column = divmod(number, ACROSS)
        corner = LEFT + column * (LEFT + WIDTH), BELOW + (down - 1 - row) * step
        axes = place(figure, *corner, WIDTH, HEIGHT)
        axes.set(title=label(name), xlabel=label(chart.along), xmargin=0)
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        looks = zip(cycle((BLUE, ORANGE, GREEN, GREY)), cycle(("-", "--", "-.", ":")))
        levels = (each for each in chart.curves if each.feature == name)
        for curves, (colour, dashes) in zip(levels, looks, strict=False):
            lowest, lower, median, upper, highest = curves.centiles
            axes.fill_between(chart.points, lower, upper, color=colour, alpha=0.15, linewidth=0)
            axes.plot(chart.points, median, dashes, color=colour, label=label(curves.level))
            for outer in (lowest, highest):
                axes.plot(chart.points, outer, dashes, color=colour, linewidth=0.6)
    if chart.by:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="upper center", ncols=4)
    return figure


def norms(results: NormativeResults) -> list[Row]:
    """The rows of tables/norms.csv."""
    return [dict(each) for each in results.norms]


def centiles(results: NormativeResults) -> Iterator[Row]:
    """The rows of tables/centiles.csv."""
    if chart := results.chart:
        for curves in chart.curves:
            level: Row = {chart.by: curves.level} if chart.by else {}
            for point, *values in zip(chart.points, *curves.centiles, strict=True):
                lines = {f"centile_{c:g}": v for c, v in zip(CENTILES, values, strict=True)}
                yield {"feature": curves.feature, **level, chart.along: point, **lines}


def answer(results: NormativeResults) -> str:
    """The study in two sentences."""
    study = results.study
    places = cells.counted(results.features, "voxel" if study.voxelwise else "feature")
    people = f"{'about ' if study.protected else ''}{results.reference_people:,} people"
    rules = [f"{name} {' or '.join(own)}" for name, own in study.reference_levels.items()]
    whom = f" with {cells.prose(rules)}" if rules else ""
    return (
        f"The norms of {places} rest on {people}{whom}. The terms explain a median "
        f"{cells.percent(results.explained)} of the variance within scanners."
    )


def summary(results: NormativeResults) -> list[str]:
    """The lines for the terminal."""
    return [answer(results), "Each site has its own people's z scores, in deviations.csv."]


def _caveats(results: NormativeResults) -> Iterator[str]:
    yield from results.remarks
    if results.study.protected:
        yield (
            f"The curves are fitted on everyone, with a constant shift for each other "
            f"{results.study.target}. Each site's calibration uses its reference people alone."
        )
    scanners = sum(site.scanners or 0 for site in results.sites.values() if site.groups)
    if scanners < FEW_SCANNERS:
        yield (
            f"With {cells.counted(scanners, 'scanner')}, little is known of how scanners differ. "
            "Calibrate a new one on 20 or more reference people."
        )


def _on_the_brain(results: NormativeResults) -> dict[str, Drawing]:
    shares = {each.feature: each.explained for each in results.norms}
    if not shares:
        return {}
    return {"explained": draw_regions(shares, results.study, "explained variance", DRAWN_FROM)}


CONTENTS = ReportContents(
    __package__,
    figures=[centile_curves],
    tables=[norms, centiles],
    regions=_on_the_brain,
    caveats=_caveats,
    helpers=lambda results: {"in_brief": answer(results)},
)
