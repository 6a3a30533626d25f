"""The closed list of analyses, and the form in which each declares itself.

An analysis is found by its name: its declaration in `multibrain_core.analyses`, the coordinator's
part in `multibrain_server.analyses`, and any steps at a site in `multibrain_client.analyses`.
Only names from this list are imported, so nothing that a site is sent can name a module.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from multibrain_core.values import Value

_NAMES = [
    "prediction",
    "association",
    "normative",
    "brain-age",
    "harmonisation",
]


@dataclass(frozen=True, kw_only=True)
class AnalysisSpec:
    """An analysis's declaration: what it is, what it takes, and what it asks of the sites."""

    description: str
    """A phrase for a site's operator, which can follow "The study will"."""
    statistics: tuple[type[Value], ...]
    """Every `Statistic` that it can ask for, beside the preparation's and its methods'."""
    steps: tuple[type[Value], ...] = ()
    """What it can send a site to act on, each with a `kind` of its own. Sites decode no others."""
    keys: tuple[str, ...] = ()
    """The keys of `Study` that it takes, beside those that no analysis lists."""
    model: str = "methods.model_file:ModelFile"
    """Where in this package the subclass of `StoredModel` is that its models' files hold."""
    repeated_scans: bool = False
    """Whether it takes `visit = "all"`."""
    arrange: Callable[[Any], dict[str, Any]] = lambda study: {}
    """Keys that follow from those of a study's file, and replace them. It may be applied twice."""
    every_scan: bool = False
    """Whether a site's step takes all its scans, whichever `visit` the study is fitted on."""
    check: Callable[[Any], None] = lambda study: None
    """Raises ValueError, with the remedy, if a study's keys do not go together."""


class _Analyses(Mapping[str, AnalysisSpec]):
    """The declarations by name, each imported when it is looked up."""

    def __getitem__(self, name: str) -> AnalysisSpec:
        if name not in _NAMES:
            raise KeyError(name)
        return resolve_name(f"multibrain_core.analyses.{module_name(name)}:SPEC")

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


ANALYSES = _Analyses()


def module_name(analysis: str) -> str:
    """The name of an analysis's module in each of the three packages."""
    return analysis.replace("-", "_")
