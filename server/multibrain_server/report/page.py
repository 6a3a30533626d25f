"""Fill in the templates of report.html."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from inspect import getmembers, isfunction
from platform import python_version
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from multibrain_core.statistics.catalogue import DESCRIPTIONS
from multibrain_server.report import cells, people
from multibrain_server.results import CONFIDENCE, StudyResults

LIBRARIES = {"Flower": "flwr", "NumPy": "numpy", "SciPy": "scipy"}


def page(
    results: StudyResults, packages: Sequence[str], helpers: Mapping[str, Any], **shown: Any
) -> str:
    """Fill in the report.html of the first of these packages, which extends frame.html.

    Its templates see `helpers`, and the functions among those serve as filters too.
    """
    environment = Environment(
        loader=ChoiceLoader([*map(PackageLoader, packages), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= dict(getmembers(cells, isfunction))
    environment.filters |= {name: each for name, each in helpers.items() if callable(each)}
    sources = people.sources(results)
    environment.globals |= {
        **helpers,
        **shown,
        "cells": cells,
        "people": people,
        "results": results,
        "study": results.study,
        "sources": sources,
        "headcount": people.headcount(sources.values()),
        "extras": [name for name in results.study.extras if name not in results.set_aside],
        "confidence": cells.percent(CONFIDENCE),
        "descriptions": DESCRIPTIONS,
        "versions": [
            f"Python {python_version()}",
            *(f"{name} {version(package)}" for name, package in LIBRARIES.items()),
        ],
    }
    return environment.get_template("report.html").render()
