"""What a study of association adds to the report."""

from typing import Any

from multibrain_server.analyses.association.regions import strongest
from multibrain_server.analyses.association.report import figures, tables, wording
from multibrain_server.analyses.association.results import AssociationResults
from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE
from multibrain_server.report import ReportContents, cells


def _helpers(results: AssociationResults) -> dict[str, Any]:
    return {
        "wording": wording,
        "in_words": wording.in_words,
        "strongest": strongest,
        "shown": figures.SHOWN,
        "leading": figures.leading(results),
        "forested": figures.forested(results),
        "table_one": tables.table_one(results),
        "rate": cells.percent(FALSE_DISCOVERY_RATE),
    }


CONTENTS = ReportContents(
    __name__,
    figures=figures.FIGURES,
    tables=tables.TABLES,
    regions=figures.on_the_brain,
    caveats=lambda results: dict.fromkeys(wording.caveats(results)),
    helpers=_helpers,
)
