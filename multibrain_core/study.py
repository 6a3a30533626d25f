"""The study file: what every site is asked to take part in. It holds no site's paths."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from multibrain_core.errors import listed
from multibrain_core.values import Value

DEFAULT_METHODS = ("mean", "pooled", "site-models", "selector", "bayesian-cca", "hierarchical")
METHOD_NAMES = (*DEFAULT_METHODS, "covariates")

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Level = Annotated[Name, Field(coerce_numbers_to_str=True)]


class Validation(Value):
    labels: int = Field(default=0, ge=0, strict=True)
    """How many of its own labels a held-out site may adapt with."""


class Study(Value):
    target: Name
    features: Annotated[Names, Field(min_length=1)]
    """Column names or shell-style patterns."""
    classes: tuple[Level, ...] = ()
    """The target's levels. None means regression."""
    covariates: Names = ()
    levels: dict[Name, tuple[Level, ...]] = Field(default_factory=dict)
    """The levels of categorical covariates, where the sites' counts do not settle them."""
    same_units: Names = ()
    """Columns known to be in the same units everywhere, however much sites differ in them."""
    methods: Annotated[Names, Field(min_length=1)] = DEFAULT_METHODS
    validation: Validation = Validation()
    title: str = ""
    seed: int = Field(default=0, ge=0, strict=True)

    @field_validator("classes", "covariates")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [n for n, count in Counter(map(str.casefold, names)).items() if count > 1]:
            raise ValueError(f"lists {listed(repeated)} twice; list each once")
        return names

    @field_validator("methods")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.casefold() for name in names)
        if unknown := [name for name in names if name not in METHOD_NAMES]:
            raise ValueError(f"has no {listed(unknown)}; choose from {', '.join(METHOD_NAMES)}")
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.classes) == 1:
            raise ValueError("'classes' needs two or more levels; leave it out for regression")
        if self.target.casefold() in map(str.casefold, self.covariates):
            raise ValueError(f"'covariates' holds the target {self.target!r}; take it out")
        if strays := [name for name in self.levels if name not in self.covariates]:
            raise ValueError(f"'levels' names {listed(strays)}; add it to 'covariates' too")
        if "covariates" in self.methods and not self.covariates:
            raise ValueError("'methods' names 'covariates', but the study has none; add some")
        return self

    def vouches_for(self, column: str) -> bool:
        """Whether `same_units` names this column or has a pattern for it."""
        return any(fnmatchcase(column.casefold(), given.casefold()) for given in self.same_units)

    @property
    def all_methods(self) -> tuple[str, ...]:
        """The named methods, after the baselines that every report shows."""
        baselines = ("mean", "covariates") if self.covariates else ("mean",)
        return tuple(dict.fromkeys((*baselines, *self.methods)))
