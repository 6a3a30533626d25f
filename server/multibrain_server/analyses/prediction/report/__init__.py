"""What a study of prediction adds to the report."""

import re
from typing import Any

from markupsafe import Markup

from multibrain_core.models.base import COVERAGE
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import METHOD_NAMES
from multibrain_server.analyses.prediction.report import comparison, effects
from multibrain_server.analyses.prediction.report.caveats import caveats
from multibrain_server.analyses.prediction.report.figures import FIGURES
from multibrain_server.analyses.prediction.report.tables import TABLES
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.report import ReportContents, cells


def _marked(sentence: str) -> Markup:
    """Set off the methods' names in the verdict, where "mean" would read as a word."""
    names = "|".join(METHOD_NAMES)
    pieces = re.split(rf"(?<!the )(?<![\w-])({names})(?![\w-])", sentence)
    return Markup().join(_named(piece) if i % 2 else piece for i, piece in enumerate(pieces))


def _named(method: str) -> Markup:
    return Markup('<span class="method">{}</span>').format(method)


def _helpers(results: PredictionResults) -> dict[str, Any]:
    best = next(iter(results.ranked.values()))
    return {
        "comparison": comparison,
        "effects": effects,
        "label": comparison.SCORE_LABELS.get,
        "named": _named,
        "marked": _marked,
        "leader": comparison.leader(results),
        "score_names": comparison.score_names(results),
        "loss": "Brier score" if results.study.classes else "mean absolute error",
        "places": 3 if results.study.classes else cells.decimals(best.loss),
        "coverage": cells.percent(COVERAGE),
        "phrases": {name: method.description for name, method in METHODS.items()},
    }


CONTENTS = ReportContents(
    __name__,
    figures=FIGURES,
    tables=TABLES,
    regions=effects.regions,
    caveats=caveats,
    helpers=_helpers,
)
