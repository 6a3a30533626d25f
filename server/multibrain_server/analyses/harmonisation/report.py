"""The figures, tables and sentences of a study of harmonisation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from multibrain_core.analyses.harmonisation import fits_with_noise, guiding_levels
from multibrain_core.brain.pictures import Drawing, draw_regions
from multibrain_server.analyses.harmonisation.results import (
    QUANTILES,
    HarmonisationResults,
    ScannerOffsets,
)
from multibrain_server.report import ReportContents, drawing
from multibrain_server.report.cells import counted, percent, prose
from multibrain_server.report.tables import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONFOUNDED = 0.75
"""A term with more of its variance between scanners is worth a caveat."""

UNIT = "residual standard deviations"
PANEL = 2.6, 1.8


def scanner_offsets(results: HarmonisationResults) -> Figure:
    """Each scanner's offsets over the features."""
    names = [_name(scanner) for scanner in results.scanners]
    axes = drawing.rows(names, f"Offset, in {UNIT}", entries=3)
    low, lower, median, upper, high = zip(*(s.offsets for s in results.scanners), strict=True)
    axes.axvline(0, color=drawing.GREY, linewidth=0.8)
    axes.hlines(range(len(names)), low, high, drawing.SKY, linewidth=1.2, label="90% of features")
    axes.hlines(range(len(names)), lower, upper, drawing.BLUE, linewidth=4, label="half")
    axes.plot(median, range(len(names)), "|", color=drawing.INK, markersize=9, label="median")
    return drawing.with_legend(axes)


def kept_curves(results: HarmonisationResults) -> Figure | None:
    """The mean feature along each spline."""
    if not results.curves:
        return None
    (width, height), margin = PANEL, drawing.AXIS + drawing.MARGIN
    figure = drawing.blank(len(results.curves) * (width + margin) + 0.2, height + margin)
    for place, each in enumerate(results.curves):
        axes = drawing.place(figure, margin + place * (width + margin), drawing.AXIS, width, height)
        axes.plot(each.values, each.curve, color=drawing.BLUE)
        axes.set(xlabel=drawing.label(each.column), ylabel="Mean feature, in residual SDs")
    return figure


def scanners(results: HarmonisationResults) -> Iterator[Row]:
    """The rows of tables/scanners.csv."""
    for each in results.scanners:
        offsets = {
            f"offset_{100 * q:02.0f}": v for q, v in zip(QUANTILES, each.offsets, strict=True)
        }
        yield {"site": each.site, "scanner": each.scanner, "people": each.people, **offsets}


def features(results: HarmonisationResults) -> Iterator[Row]:
    """The rows of tables/features.csv."""
    return map(dict, results.spreads)


def answer(results: HarmonisationResults) -> str:
    """How much scanners mattered, and what was kept."""
    study, what = results.study, "voxel" if results.study.voxelwise else "feature"
    kept = f", and keeps the effects of {prose(study.terms)}" if study.terms else ""
    return (
        f"Scanners' offsets made up {percent(results.scanner_share)} of the median {what}'s "
        f"unexplained variance. Each site removes its scanners' offsets and scales{kept}."
    )


def summary(results: HarmonisationResults) -> list[str]:
    """The lines for the terminal."""
    file = "harmonised/" if results.study.voxelwise else "harmonised.csv"
    return [
        answer(results),
        f"Each site has its own {file}, and notes.txt says what that holds. A new site uses "
        "`multibrain export` with models/harmonisation.npz.",
    ]


def _name(scanner: ScannerOffsets) -> str:
    return f"{scanner.site}, scanner {scanner.scanner}" if scanner.scanner else scanner.site


def _guides(results: HarmonisationResults) -> str:
    """Those who show their scanner's effect, if not everyone."""
    levels = guiding_levels(results.study)
    return " and ".join(f"{name} {' or '.join(own)}" for name, own in levels.items())


def _regions(results: HarmonisationResults) -> dict[str, Drawing]:
    shares = {each.feature: 100 * each.scanner_share for each in results.spreads}
    if not any(shares.values()):
        return {}
    return {"scanners": draw_regions(shares, results.study, "Scanners' share of variance, %", 0)}


def _caveats(results: HarmonisationResults) -> Iterator[str]:
    study = results.study
    if guides := _guides(results):
        yield f"Scanners' effects come from people with {guides}, and are removed from everyone."
    else:
        yield "Any difference between sites' people that is not among the terms was removed too."
    if study.protected and not fits_with_noise(study):
        yield (
            f"No {study.target} left any site, so the terms' effects and the standard are those "
            "of everyone together."
        )
    for each in results.effects:
        if (each.between_scanners or 0) > CONFOUNDED:
            yield (
                f"{percent(each.between_scanners or 0)} of the variance of {each.term} lies "
                "between scanners, so what is kept of it rests on small differences within them."
            )
    if study.every_visit and results.scans == results.people:
        yield "Nobody was twice on one scanner, so each site kept its own variance within people."
    if others := [name for name, site in results.sites.items() if site.role != "source"]:
        yield f"{counted(len(others), 'site')} only received the standard: {prose(others)}."


CONTENTS = ReportContents(
    __package__,
    figures=[scanner_offsets, kept_curves],
    tables=[scanners, features],
    regions=_regions,
    caveats=_caveats,
    helpers=lambda results: {
        "verdict": answer(results),
        "guides": _guides(results),
        "noisy": fits_with_noise(results.study),
    },
)
