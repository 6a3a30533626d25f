"""What a study of association shows in the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from multibrain_server.analyses.association.regions import strongest
from multibrain_server.analyses.association.report import wording
from multibrain_server.analyses.association.results import AssociationResults
from multibrain_server.report import cells
from multibrain_server.results import CONFIDENCE

SHOWN = 5


def summary(results: AssociationResults) -> Iterator[RenderableType]:
    """Each finding, with its clearest features."""
    for finding in results.findings:
        more = *wording.details(finding, results), *wording.agreement(finding, results)
        yield " ".join([wording.sentence(finding, results), *more])
        if finding.found and (rows := strongest(wording.rows_of(finding, results), SHOWN)):
            table = Table("feature", box=box.SIMPLE_HEAD)
            interval = "" if finding.measure == "R" else f" ({CONFIDENCE:.0%} interval)"
            for name in (wording.MEASURES[finding.measure] + interval, "q"):
                table.add_column(name, justify="right")
            for row in rows:
                table.add_row(Text(row.feature), wording.size_text(row), cells.probability(row.q))
            yield table
    yield wording.adjustment(results)
