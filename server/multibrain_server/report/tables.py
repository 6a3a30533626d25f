"""The tables of any study, unrounded and with one observation a row."""

from collections.abc import Iterator

from multibrain_server.report import people
from multibrain_server.report.cells import WITHHELD, Cell
from multibrain_server.results import StudyResults

Row = dict[str, Cell]


def demographics(results: StudyResults) -> Iterator[Row]:
    """Each source's covariates, confounds and target."""
    for name, site in results.sites.items():
        if not (own := site.demographics):
            continue
        blank: Row = {"site": name} | dict.fromkeys(("variable", "level", "people", "mean", "sd"))
        for variable, spread in own.numbers.items():
            cells = dict(spread) if spread else {"mean": WITHHELD, "sd": WITHHELD}
            yield blank | {"variable": variable, "people": site.people, **cells}
        for variable, counts in own.levels.items():
            if counts is None:
                yield blank | {"variable": variable, "people": WITHHELD}
            for level, count in (counts or {}).items():
                yield blank | {"variable": variable, "level": level, "people": count}


def flow(results: StudyResults) -> Iterator[Row]:
    """How many scans each site read, left out and contributed."""
    reasons = people.reasons_left_out(results)
    for name, site in results.sites.items():
        for step, count in people.flow(site, reasons).items():
            yield {"site": name, "role": site.role, "step": step, "count": count}


TABLES = (demographics, flow)
