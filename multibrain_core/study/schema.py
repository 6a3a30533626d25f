"""The study file: what every site is asked to take part in. It holds no site's paths."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from multibrain_core.errors import listed
from multibrain_core.images.mask_atlas import Template
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.method_specs import DEFAULT_METHODS, METHODS
from multibrain_core.values import Value

METHOD_NAMES = tuple(METHODS)
IMAGES = "images"


def _one_or_more(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _known_analysis(name: str) -> str:
    if name.casefold() not in ANALYSES:
        raise ValueError(f"is {name!r}; choose from {', '.join(ANALYSES)}")
    return name.casefold()


Export = Literal["harmonised", "harmonised-with-target", "latent"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_one_or_more)]
Files = Annotated[Names, Field(min_length=1, max_length=2)]
Level = Annotated[Name, Field(coerce_numbers_to_str=True)]


class Validation(Value):
    """How methods are scored at the sites that are held out."""

    labels: int = Field(default=0, ge=0, strict=True)
    """How many of its own labels a held-out site may adapt with."""


class Range(Value):
    """The values of a numeric column that a study includes, with both ends."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has its 'min' above its 'max'; swap them")
        return self


class Study(Value):
    """A study file's settings: the target, the columns, who is included, and what is fitted."""

    analysis: Annotated[Name, AfterValidator(_known_analysis)] = "prediction"
    target: Name
    features: Annotated[Names, Field(min_length=1)]
    """Column names or shell-style patterns, or "images"."""
    mask: Template | Files | None = None
    """The voxels that may be used. `read_study` puts the content in place of the files' names."""
    atlas: Template | Files | None = None
    """Regions whose means are the features, in place of the voxels."""
    components: Annotated[int, Field(ge=1, strict=True)] | None = None
    """The most that features are reduced to, if fewer are wanted than the rules allow."""
    own_features: bool = False
    """Whether each site brings its own columns, such as those of another atlas."""
    classes: tuple[Level, ...] = ()
    """The target's levels. None means regression."""
    predict_only: tuple[Level, ...] = ()
    """Further levels of the target, whose people are predicted but never learned from."""
    covariates: Names = ()
    adjust_for: Names = ()
    """Confounds, regressed out of the features inside each fold."""
    reference: Level | None = None
    """The class on which confounds are fitted. Without one, they are fitted on everyone."""
    include: dict[Name, tuple[Level, ...] | Range] = Field(default_factory=dict)
    """For any column, the levels or the range that a scan must have to be used."""
    visit: Level = "first"
    """Which of a person's sessions is used: "first", "last", or a session's name."""
    levels: dict[Name, tuple[Level, ...]] = Field(default_factory=dict)
    """The levels of categorical covariates, where the sites' counts do not settle them."""
    same_units: Names = ()
    """Columns known to be in the same units everywhere, however much sites differ in them."""
    methods: Annotated[Names, Field(min_length=1)] = DEFAULT_METHODS
    primary: Annotated[Name, AfterValidator(str.casefold)] | None = None
    """The method named beforehand, on which the verdict is given whichever does best."""
    validation: Validation = Validation()
    regions: dict[Name, Names] = Field(default_factory=dict)
    """For `pls-stack`, each region's columns or patterns, where their names do not tell."""
    export: Annotated[tuple[Export, ...], BeforeValidator(_one_or_more)] = ()
    """Further tables that each site writes for itself."""
    coordinator: Name | None = None
    """The site, if any, whose institution also coordinates, and so can subtract its own share."""
    regroup: bool = False
    """Form new groups, where the sites' ledgers hold earlier ones. Operators must accept it."""
    title: str = ""
    seed: int = Field(default=0, ge=0, strict=True)

    @field_validator("classes", "covariates", "adjust_for")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [n for n, count in Counter(map(str.casefold, names)).items() if count > 1]:
            raise ValueError(f"lists {listed(repeated)} twice; list each once")
        return names

    @field_validator("methods")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.casefold() for name in names)
        if unknown := [name for name in names if name not in (*METHOD_NAMES, "all")]:
            raise ValueError(f"has no {listed(unknown)}; choose from {', '.join(METHOD_NAMES)}")
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.classes) == 1:
            raise ValueError("'classes' needs two or more levels; leave it out for regression")
        for key in ("covariates", "adjust_for"):
            if self.target.casefold() in map(str.casefold, getattr(self, key)):
                raise ValueError(f"{key!r} holds the target {self.target!r}; take it out")
        if self.reference is not None and self.reference not in self.classes:
            raise ValueError(f"'reference' is {self.reference!r}; choose one of the 'classes'")
        if self.predict_only and not self.classes:
            raise ValueError("'predict_only' needs 'classes'; add them, or leave it out")
        if both := set(map(str.casefold, self.predict_only)) & set(map(str.casefold, self.classes)):
            raise ValueError(f"'predict_only' and 'classes' both hold {listed(both)}; choose one")
        if strays := [name for name in self.levels if name not in self.extras]:
            raise ValueError(f"'levels' names {listed(strays)}; add it to 'covariates' too")
        self._check_images()
        self._check_analysis()
        return self

    def _check_analysis(self) -> None:
        own = ANALYSES[self.analysis]
        for key in (key for spec in ANALYSES.values() for key in spec.keys if key not in own.keys):
            if getattr(self, key) != Study.model_fields[key].get_default(call_default_factory=True):
                raise ValueError(f"{key!r} is not for the analysis {self.analysis!r}; take it out")
        own.check(self)

    def _check_images(self) -> None:
        if not self.has_images and IMAGES in map(str.casefold, self.features):
            raise ValueError("'features' has images and columns; list those under 'covariates'")
        if (self.mask or self.atlas) and not self.has_images:
            raise ValueError("'mask' and 'atlas' are for images; set 'features' to \"images\"")
        if self.has_images and self.own_features:
            raise ValueError("images must be in one space at all sites; leave out 'own_features'")
        if self.voxelwise and "harmonised-with-target" in self.export:
            raise ValueError("'export' has no harmonised-with-target for voxels; take it out")

    def unsuited(self, method: str) -> str | None:
        """Why a method cannot take part in this study, if it cannot."""
        spec = METHODS[method]
        if spec.needs_covariates and not self.extras:
            return "needs some 'covariates'; add them"
        if spec.only not in (None, "classification" if self.classes else "regression"):
            return f"does {spec.only} only; take it out"
        if spec.needs_labels and not self.validation.labels:
            return "needs labels at each new site; set 'labels' under [validation]"
        if self.own_features and not spec.own_features:
            return 'needs the same features at every site; take it out, or use methods = "all"'
        return None

    @property
    def has_images(self) -> bool:
        """Whether the features are images, and not columns of a table."""
        return [name.casefold() for name in self.features] == [IMAGES]

    @property
    def voxelwise(self) -> bool:
        """Whether the features are voxels, which are streamed and never held as a table."""
        return self.has_images and self.atlas is None

    @property
    def extras(self) -> tuple[str, ...]:
        """The covariates and the confounds, each once."""
        return tuple(dict.fromkeys((*self.covariates, *self.adjust_for)))

    @property
    def reference_class(self) -> int | None:
        """The index of the class on which confounds are fitted, if there is one."""
        return None if self.reference is None else self.classes.index(self.reference)

    @property
    def all_methods(self) -> tuple[str, ...]:
        """The named methods after the baselines, or none if the analysis takes no methods."""
        if "methods" not in ANALYSES[self.analysis].keys:
            return ()
        baselines = ("mean", "covariates") if self.extras else ("mean",)
        suited = [name for name in METHOD_NAMES if not self.unsuited(name)]
        return tuple(
            dict.fromkeys((*baselines, *(suited if "all" in self.methods else self.methods)))
        )

    @property
    def statistics(self) -> frozenset[str]:
        """The kinds of statistic that the analysis and methods declare, and the demographics."""
        declared = [*ANALYSES[self.analysis].statistics]
        declared += [each for method in self.all_methods for each in METHODS[method].statistics]
        kinds = (each.model_fields["kind"].default for each in declared)
        return frozenset({"demographics", *kinds})
