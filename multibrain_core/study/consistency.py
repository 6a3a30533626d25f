"""Whether a study's keys go together. Each check raises ValueError, with the remedy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from multibrain_core.errors import listed
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.column_names import canonical_level
from multibrain_core.study.terms import check_terms, parse_term

if TYPE_CHECKING:
    from multibrain_core.study.schema import Study

EXACT = 'set release = "exact", to which each site must consent'


def check_as_written(study: Study) -> None:
    """Check the target and the terms, before a clinical term has become the target."""
    if len(study.classes) == 1:
        raise ValueError("'classes' needs two or more levels; leave it out for regression")
    for key in ("covariates", "adjust_for"):
        if study.target.casefold() in map(str.casefold, getattr(study, key)):
            raise ValueError(f"{key!r} holds the target {study.target!r}; take it out")
    if study.classes and not study.target:
        raise ValueError("'classes' are a target's; list a term's levels under [levels]")
    if study.predict_only and not study.classes:
        raise ValueError("'predict_only' needs 'classes'; add them, or leave it out")
    if both := set(map(str.casefold, study.predict_only)) & set(map(str.casefold, study.classes)):
        raise ValueError(f"'predict_only' and 'classes' both hold {listed(both)}; choose one")
    if strays := [name for name in study.levels if name not in study.extras]:
        if study.target in strays:
            raise ValueError(f"'levels' names the target {study.target!r}; use 'classes'")
        key = "terms" if study.terms else "covariates"
        raise ValueError(f"'levels' names {listed(strays)}; add it to {key!r} too")
    _check_terms(study)


def check_as_adopted(study: Study) -> None:
    """Check all that depends on which column is protected, and the analysis's own keys."""
    if study.classes and len({*map(str.casefold, study.classes)}) < max(len(study.classes), 2):
        raise ValueError(
            f"{study.target!r} has the levels {listed(study.classes)}; "
            "list two or more under [levels], each once"
        )
    _check_reference(study)
    _check_images(study)
    _check_protection(study)
    _check_analysis(study)


def refuse_unprotected(study: Study, needs_exact: Mapping[str, object]) -> None:
    """Raise ValueError that names all those parts of the study whose value here is true."""
    if found := [what for what, present in needs_exact.items() if present]:
        raise ValueError(
            f"{study.target!r} is clinical, and {' and '.join(found)} cannot protect it; "
            f"change that, or {EXACT}"
        )


def _check_terms(study: Study) -> None:
    try:
        check_terms(study.terms)  # Again, as an analysis may have added some.
    except ValueError as error:
        raise ValueError(f"'terms' {error}") from error
    terms = study.parsed_terms
    for text in study.test:
        if set(parse_term(text)) not in map(set, terms):
            own = f"name one of {listed(study.terms)}, or " if terms else ""
            raise ValueError(f"'test' holds {text!r}; {own}add it to 'terms'")
    smooth = {factor.column for term in terms for factor in term if factor.spline}
    if both := smooth & study.levels.keys():
        raise ValueError(f"'terms' has a spline of {listed(both)}, which has levels; drop one")
    for name, knots in study.knots.items():
        if name not in smooth:
            raise ValueError(f"'knots' names {name!r}; add spline({name}) to 'terms'")
        if list(knots) != sorted(set(knots)):
            raise ValueError(f"'knots' of {name!r} do not rise; list each once, in order")


def _check_reference(study: Study) -> None:
    if study.reference and not study.terms and "terms" in ANALYSES[study.analysis].keys:
        raise ValueError("'reference' needs some 'terms'; add them, as terms = [\"age\"]")
    if isinstance(study.reference, str) and not study.classes and study.terms:
        example = f'{{ diagnosis = "{study.reference}" }}'
        raise ValueError(f"'reference' needs its column; write it as {example}")
    for name, levels in study.reference_levels.items():
        if name == study.target:
            if study.terms and len(levels) > 1:
                raise ValueError(
                    f"a protected 'reference' is one level; have sites merge {listed(levels)} "
                    f"under [values.{name}], or {EXACT}"
                )
            if study.terms and study.reference_class is None:
                raise ValueError(f"'reference' has {listed(levels)}; add it under [levels]")
            if len(levels) > 1 or study.reference_class is None:
                raise ValueError(f"'reference' is {listed(levels)}; choose one of the 'classes'")
        elif not study.terms:
            raise ValueError(f"'reference' names {name!r}; name one of the target's 'classes'")
        elif name in study.levels:
            known = set(map(canonical_level, study.levels[name]))
            if strays := [each for each in levels if canonical_level(each) not in known]:
                raise ValueError(f"'reference' has {listed(strays)}; add it under [levels]")


def _check_analysis(study: Study) -> None:
    own, fields = ANALYSES[study.analysis], type(study).model_fields
    if study.every_visit and not own.repeated_scans:
        raise ValueError(
            f"'visit' is \"all\", but {study.analysis} takes one scan a person; "
            'choose "first", "last" or a session'
        )
    for key in (key for spec in ANALYSES.values() for key in spec.keys if key not in own.keys):
        if getattr(study, key) != fields[key].get_default(call_default_factory=True):
            takers = listed([name for name, spec in ANALYSES.items() if key in spec.keys])
            raise ValueError(
                f"{key!r} is not for the analysis {study.analysis!r}; take it out, or choose "
                f"an 'analysis' that has it: {takers}"
            )
    own.check(study)


def _check_protection(study: Study) -> None:
    others = [name for name in study.clinical if name != study.target]
    if others and study.release == "protected":
        covered = repr(study.target) if study.protected else "the target"
        raise ValueError(
            f"protected release covers {covered} alone, and {listed(others)} is clinical too"
            f"; take that out, list it under 'demographic' if all sites do, or {EXACT}"
        )
    exact_only = {
        "'labels' under [validation]": study.validation.labels,
        "'own_features'": study.own_features,
        "the export harmonised-with-target": "harmonised-with-target" in study.export,
    }
    for what in filter(exact_only.__getitem__, exact_only if study.protected else ()):
        raise ValueError(f"{what} cannot be protected; take it out, or {EXACT}")


def _check_images(study: Study) -> None:
    if (study.mask or study.atlas) and not study.has_images:
        raise ValueError("'mask' and 'atlas' are for images; set 'features' to \"images\"")
    if study.has_images and study.own_features:
        raise ValueError("images must be in one space at all sites; leave out 'own_features'")
    if study.voxelwise and study.every_visit:
        raise ValueError("voxels take one scan a person; give an 'atlas', or another 'visit'")
    if study.voxelwise and "harmonised-with-target" in study.export:
        raise ValueError("'export' has no harmonised-with-target for voxels; take it out")
