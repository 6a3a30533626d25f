"""What each analysis has a site do for itself: a module with `take(step, state, folder)`."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import analysis_of
from multibrain_core.study.analysis_specs import module_name

Command = Literal["predict", "export", "evaluate"]


def at_a_site(analysis: str) -> ModuleType:
    """The module with a site's part of an analysis."""
    return import_module(f"{__name__}.{module_name(analysis)}")


def offline(command: Command, model: Path) -> Callable[..., Any]:
    """The function for a command, from the `OFFLINE` of the analysis that made a model."""
    analysis = analysis_of(model)
    commands = at_a_site(analysis).OFFLINE
    if command not in commands:
        usable = " or ".join(f"`multibrain {name}`" for name in commands)
        raise InputError(f"{model} is a model of the analysis {analysis!r}; use it with {usable}.")
    return commands[command]


def one_table(model: Path, data: Path, out: Path) -> tuple[Path, list[str]]:
    """The table that a model gives of some scans, written below `out`, and what is said of it.

    It is that of `predict`, unless the analysis's module has a `one_table` of its own.
    """
    if own := getattr(at_a_site(analysis_of(model)), "one_table", None):
        return own(model, data, out)
    return out / "scans.csv", offline("predict", model)(model, data, out / "scans.csv", None)
