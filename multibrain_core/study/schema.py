"""The study file: what every site is asked to take part in. It holds no site's paths."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from multibrain_core.data.design import Design, Factor, Term
from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.errors import listed
from multibrain_core.images.anatomy import Anatomy
from multibrain_core.images.mask_atlas import Template
from multibrain_core.privacy.policy import DEMOGRAPHIC, Epsilon
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.column_names import canonical_column, canonical_level, matches
from multibrain_core.study.consistency import EXACT, check_as_adopted, check_as_written
from multibrain_core.study.method_specs import DEFAULT_METHODS, METHODS, PROTECTED_METHODS
from multibrain_core.study.terms import check_terms, parse_term
from multibrain_core.values import Value

METHOD_NAMES = tuple(METHODS)
IMAGES = "images"
OTHER = "other"
"""The class of everyone outside a protected reference, if the study lists no levels."""


def one_or_more(given: object) -> object:
    """A list, for which a single entry may be typed without brackets."""
    return [given] if isinstance(given, str | int | float) else given


def _known_analysis(name: str) -> str:
    if name.casefold() not in ANALYSES:
        raise ValueError(f"is {name!r}; choose from {', '.join(ANALYSES)}")
    return name.casefold()


Export = Literal["harmonised", "harmonised-with-target", "latent"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(one_or_more)]
Files = Annotated[Names, Field(min_length=1, max_length=2)]
Level = Annotated[Name, Field(coerce_numbers_to_str=True)]
Levels = Annotated[tuple[Level, ...], BeforeValidator(one_or_more), Field(min_length=1)]
ModelName = Literal["fixed", "mixed", "meta"]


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


class AnatomyFiles(Value):
    """The files with which a study's findings are drawn, where the standard brain does not suit."""

    labels: Files | None = None
    """Numbered regions: a volume, or the left and the right hemisphere."""
    names: Name | None = None
    """A table of the regions' numbers and names."""
    mesh: Annotated[Names, Field(min_length=2, max_length=2)] | None = None
    """The left and the right hemisphere's surface."""


class Study(Value):
    """A study file's settings: the target, the columns, who is included, and what is fitted."""

    analysis: Annotated[Name, AfterValidator(_known_analysis)] = "prediction"
    target: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    """The column to predict, or the clinical term to protect. Else empty."""
    predicted: str = ""
    """Where `brain-age` keeps its file's `target`, as that key is then the protected column's."""
    features: Annotated[Names, Field(min_length=1)]
    """Column names or shell-style patterns, or "images"."""
    mask: Template | Files | None = None
    """The voxels that may be used. `read_study` puts the content in place of the files' names."""
    atlas: Template | Files | None = None
    """Regions whose means are the features, in place of the voxels."""
    anatomy: AnatomyFiles | Anatomy | None = None
    """Regions and meshes for the pictures and the peaks' names. No fit depends on them."""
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
    terms: Names = ()
    """The linear model of each feature: columns, `spline(column)` and products `a:b`."""
    knots: dict[Name, Annotated[tuple[float, ...], Field(min_length=3, max_length=12)]] = Field(
        default_factory=dict
    )
    """A spline's knots, in place of those that follow from its column's mean and spread."""
    test: Names = ()
    """The terms whose effects are reported."""
    model: Annotated[tuple[ModelName, ...], BeforeValidator(one_or_more), Field(min_length=1)] = (
        "fixed",
    )
    """How sites enter the linear model. The findings are stated from the first."""
    reference: Level | dict[Name, Levels] | None = None
    """Whom confounds or terms are fitted on: a class, or levels of columns. Else everyone."""
    include: dict[Name, tuple[Level, ...] | Range] = Field(default_factory=dict)
    """For any column, the levels or the range that a scan must have to be used."""
    visit: Level = "first"
    """Which of a person's sessions is used: "first", "last", "all", or a session's name."""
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
    export: Annotated[tuple[Export, ...], BeforeValidator(one_or_more)] = ()
    """Further tables that each site writes for itself."""
    release: Literal["protected", "exact"] = "protected"
    """Whether totals that depend on a clinical value get noise, or need each site's consent."""
    epsilon: Epsilon | None = None
    """What the study spends of each person's privacy, if less than every site allows."""
    demographic: Names = DEMOGRAPHIC
    """Columns that whoever holds a scan is taken to know. All others are clinical."""
    coordinator: Name | None = None
    """The site, if any, whose institution also coordinates, and so can subtract its own share."""
    regroup: bool = False
    """Form new groups, where the sites' ledgers hold earlier ones. Operators must accept it."""
    title: str = ""
    seed: int = Field(default=0, ge=0, strict=True)

    @field_validator("features")
    @classmethod
    def _of_one_kind(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) > 1 and IMAGES in map(str.casefold, names):
            raise ValueError("has images and columns; list those under 'covariates'")
        return names

    @field_validator("classes", "covariates", "adjust_for")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [n for n, count in Counter(map(str.casefold, names)).items() if count > 1]:
            raise ValueError(f"lists {listed(repeated)} twice; list each once")
        return names

    @field_validator("terms", "test")
    @classmethod
    def _parsed(cls, texts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if info.field_name == "terms":
            check_terms(texts)
        for text in texts:
            parse_term(text)
        return texts

    @field_validator("methods")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.casefold() for name in names)
        if unknown := [name for name in names if name not in (*METHOD_NAMES, "all")]:
            raise ValueError(f"has no {listed(unknown)}; choose from {', '.join(METHOD_NAMES)}")
        return names

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if info.mode == "json" and "release" not in self.model_fields_set and self.clinical:
            # Stored studies have every key. This one is from 0.1.0, whose releases were exact.
            self = self.replace(release="exact")
        vars(self).update(ANALYSES[self.analysis].arrange(self))
        check_as_written(self)
        self._adopt_clinical_term()
        check_as_adopted(self)
        return self

    def _adopt_clinical_term(self) -> None:
        """Make a clinical term or reference the target, the one column that can be protected."""
        name = next((name for name in self.term_columns if name in self.clinical), None)
        if name and self.terms and not self.target and self.release == "protected":
            inside = self.reference_levels.get(name)
            levels = ({name: (*inside, OTHER)} if inside else {}) | self.levels
            # A validator of a frozen model can change it in no other way.
            vars(self).update(target=name, classes=levels.pop(name, ()), levels=levels)

    def unsuited(self, method: str) -> str | None:
        """Why a method cannot take part in this study, if it cannot."""
        spec = METHODS[method]
        if self.protected and not spec.protected:
            return f"cannot be protected; take it out, or {EXACT}"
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
    def clinical(self) -> tuple[str, ...]:
        """The columns, beside the features, that the study reads and a scan does not tell."""
        return self._not_demographic(self.target, *self.extras)

    @property
    def selecting(self) -> tuple[str, ...]:
        """The clinical columns whose values decide who takes part, which no noise hides."""
        return self._not_demographic(*self.include, self.target if self.predict_only else "")

    def _not_demographic(self, *names: str) -> tuple[str, ...]:
        given = filter(None, dict.fromkeys(names))
        return tuple(n for n in given if not any(matches(n, known) for known in self.demographic))

    @property
    def protected(self) -> bool:
        """Whether the target is clinical, and leaves a site only in noisy totals."""
        return self.release == "protected" and self.target in self.clinical

    @property
    def concealed(self) -> Self:
        """The study as all but noisy totals see it: without its target, if that is protected."""
        if not self.protected:
            return self
        kept = {name: v for name, v in self.reference_levels.items() if name != self.target}
        # A term that names the target must not pass for a column of its own.
        terms = self.term_columns if self.terms else ()
        return self.replace(target="", classes=(), reference=kept or None, terms=terms, test=())

    @property
    def has_images(self) -> bool:
        """Whether the features are images, and not columns of a table."""
        return [name.casefold() for name in self.features] == [IMAGES]

    @property
    def voxelwise(self) -> bool:
        """Whether the features are voxels, which are streamed and never held as a table."""
        return self.has_images and self.atlas is None

    @property
    def every_visit(self) -> bool:
        """Whether all of a person's scans are used."""
        return self.visit.casefold() == "all"

    @property
    def parsed_terms(self) -> tuple[Term, ...]:
        return tuple(map(parse_term, self.terms))

    @property
    def in_terms(self) -> set[str]:
        """The columns that the terms name."""
        return {factor.column for term in self.parsed_terms for factor in term}

    @property
    def in_tests(self) -> tuple[str, ...]:
        """The columns of the tested terms, each once."""
        return tuple(dict.fromkeys(f.column for text in self.test for f in parse_term(text)))

    def whole_design(self, space: Space) -> Design:
        """The design of all the terms, a protected one included."""
        return Design.of(self.parsed_terms, space, self.target, self.knots)

    def design(self, space: Space) -> Design:
        """The design of the terms. Without any, it has the target and then each covariate.

        It has no term of a protected target, so that totals over it need no noise.
        """
        if self.protected:
            space = space.replace(target=Target(absent=True))
        names = (self.target, *(covariate.name for covariate in space.layout.covariates))
        terms = self.parsed_terms or [(Factor(name),) for name in names]
        return Design.of(terms, space, self.target, self.knots)

    @property
    def term_columns(self) -> tuple[str, ...]:
        """The columns of the terms and the reference, but for the target. Members have them all."""
        names = [factor.column for term in self.parsed_terms for factor in term]
        names += self.reference_levels
        target = canonical_column(self.target)
        return tuple(name for name in dict.fromkeys(names) if canonical_column(name) != target)

    @property
    def extras(self) -> tuple[str, ...]:
        """The covariates, the confounds and the terms' columns, each once."""
        return tuple(dict.fromkeys((*self.covariates, *self.adjust_for, *self.term_columns)))

    @property
    def reference_levels(self) -> dict[str, tuple[str, ...]]:
        """For each column, the levels that reference people have. Empty if all people are."""
        if isinstance(self.reference, str):
            return {self.target: (self.reference,)}
        return self.reference or {}

    @property
    def purpose(self) -> str:
        """What the study does, as a phrase that can follow "It would"."""
        details = {
            "target": [self.predicted if self.terms else self.target],
            "terms": self.terms,
            "reference by": [*self.reference_levels] if self.terms else [],
            "methods": self.all_methods,
        }
        named = (f"{key} {', '.join(map(repr, v))}" for key, v in details.items() if any(v))
        return f"{ANALYSES[self.analysis].description} ({'; '.join(named)})"

    @property
    def reference_class(self) -> int | None:
        """The index of the class on which confounds are fitted, if there is one."""
        wanted = map(canonical_level, self.reference_levels.get(self.target, ()))
        classes = list(map(canonical_level, self.classes))
        return next((classes.index(level) for level in wanted if level in classes), None)

    @property
    def named_methods(self) -> tuple[str, ...]:
        """The study's `methods`. Under protection, the default ones are fewer."""
        usual = self.protected and self.methods == DEFAULT_METHODS
        return PROTECTED_METHODS if usual else self.methods

    @property
    def all_methods(self) -> tuple[str, ...]:
        """The named methods after the baselines, or none if the analysis takes no methods."""
        if "methods" not in ANALYSES[self.analysis].keys:
            return ()
        baselines = ("mean", "covariates") if self.extras else ("mean",)
        suited = (name for name in METHOD_NAMES if not self.unsuited(name))
        named = suited if "all" in self.methods else self.named_methods
        return tuple(dict.fromkeys((*baselines, *named)))

    @property
    def statistics(self) -> frozenset[str]:
        """The kinds of statistic that the analysis and methods declare, and the demographics."""
        declared = [*ANALYSES[self.analysis].statistics]
        declared += [each for method in self.all_methods for each in METHODS[method].statistics]
        kinds = (each.model_fields["kind"].default for each in declared)
        return frozenset({"demographics", *kinds})
