"""Fill in the templates of report.html."""

import re
from importlib.metadata import version
from inspect import getmembers, isfunction
from platform import python_version

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from multibrain_core.models.base import COVERAGE
from multibrain_core.statistics.catalogue import DESCRIPTIONS
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import METHOD_NAMES
from multibrain_server.report import cells, comparison, effects, people
from multibrain_server.report.caveats import caveats
from multibrain_server.results import CONFIDENCE, Results

LIBRARIES = {"Flower": "flwr", "NumPy": "numpy", "SciPy": "scipy"}


def _marked(sentence: str) -> Markup:
    """Set off the methods' names in the verdict, where "mean" would read as a word."""
    names = "|".join(METHOD_NAMES)
    pieces = re.split(rf"(?<!the )(?<![\w-])({names})(?![\w-])", sentence)
    return Markup().join(_named(piece) if i % 2 else piece for i, piece in enumerate(pieces))


def _named(method: str) -> Markup:
    return Markup('<span class="method">{}</span>').format(method)


def page(results: Results, figures: dict[str, str], pictures: dict[str, str]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= dict(getmembers(cells, isfunction))
    environment.filters |= {"label": cells.SCORE_LABELS.get, "named": _named, "marked": _marked}
    best, sources = next(iter(results.ranked.values())), people.sources(results)
    environment.globals |= {
        "cells": cells,
        "comparison": comparison,
        "effects": effects,
        "people": people,
        "results": results,
        "study": results.study,
        "figures": figures,
        "pictures": pictures,
        "caveats": list(caveats(results)),
        "sources": sources,
        "headcount": people.headcount(sources.values()),
        "extras": [name for name in results.study.extras if name not in results.set_aside],
        "leader": comparison.leader(results),
        "score_names": comparison.score_names(results),
        "loss": "Brier score" if results.study.classes else "mean absolute error",
        "places": 3 if results.study.classes else cells.decimals(best.loss),
        "confidence": cells.percent(CONFIDENCE),
        "coverage": cells.percent(COVERAGE),
        "descriptions": DESCRIPTIONS,
        "phrases": {name: method.description for name, method in METHODS.items()},
        "versions": [
            f"Python {python_version()}",
            *(f"{name} {version(package)}" for name, package in LIBRARIES.items()),
        ],
    }
    return environment.get_template("report.html").render()
