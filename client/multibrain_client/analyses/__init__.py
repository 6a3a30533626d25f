"""What each analysis has a site do for itself: a module with `take(step, state, folder)`."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import analysis_of
from multibrain_core.study.analysis_specs import module_name

Command = Literal["predict", "export", "evaluate"]


def offline(command: Command, model: Path) -> Callable[..., Any]:
    """The function for a command, from the `OFFLINE` of the analysis that made a model."""
    analysis = analysis_of(model)
    commands = import_module(f"{__name__}.{module_name(analysis)}").OFFLINE
    if command not in commands:
        usable = " or ".join(f"`multibrain {name}`" for name in commands)
        raise InputError(f"{model} is a model of the analysis {analysis!r}; use it with {usable}.")
    return commands[command]
