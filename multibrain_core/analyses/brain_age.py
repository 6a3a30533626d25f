"""`brain-age`: predict age as in the reference people, and test who looks older than they are."""

from typing import Any, Literal

from pydantic import Field

from multibrain_core.analyses import association
from multibrain_core.data.design import Design, Factor
from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.methods.fitted import Fitted
from multibrain_core.methods.model_file import Adaptation, ModelFile, StoredModel
from multibrain_core.models.linear import Linear
from multibrain_core.statistics.gradients import age
from multibrain_core.statistics.preparation.voxels import OverBlock
from multibrain_core.statistics.protected.target import ClippingGain, TargetProducts, TargetTotal
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.analysis_specs import AnalysisSpec
from multibrain_core.study.consistency import EXACT
from multibrain_core.study.schema import Study
from multibrain_core.study.terms import parse_term
from multibrain_core.values import Array, Value

NAME = "brain-age"


class HeldOutAges(Value):
    """For each site group, a model of age that never saw it. Its errors become the one feature."""

    kind: Literal["held-out-ages"] = "held-out-ages"
    without: dict[int, Linear]
    everyone: bool = False
    """Whether totals are now over everyone, with each scanner's slope in age taken out."""


class AgeModels(Value):
    """All that gives a gap: the models of age, and the errors to expect of reference people."""

    kind: Literal["age-models"] = "age-models"
    final: Linear
    without: dict[int, Linear]
    groups: dict[str, tuple[int, ...]]
    """Each source's site groups."""
    curve: Array
    """The expected error's coefficients on `age_design`. Each scanner then moves them."""
    offset: float
    spread: Array
    """The covariance of those columns within scanners."""

    def unseen_by(self, site: str) -> Linear:
        """A model that saw nobody at a site, unless the site was split over several groups."""
        groups = self.groups.get(site, ())
        return self.without[groups[0]] if len(groups) == 1 else self.final


class BrainAgeFile(StoredModel):
    """The file of a brain-age model."""

    models: AgeModels
    adaptation: Adaptation | None = None
    scanners: dict[str, Array] = Field(default_factory=dict)
    """Each one's changes to the offset and the curve. A model with these stays at its site."""

    def predictor(self, site: str) -> ModelFile:
        """The model of age for a site, as a prediction's file of the features alone."""
        space, count = self.space, len(self.space.layout.features)
        site = self.adaptation.site if self.adaptation else site
        return ModelFile(
            method="pooled",
            study=self.study,
            space=space.replace(
                layout=space.layout.replace(covariates=()),
                target=age_scale(self.study, space),
                centre=space.centre[:count],
                scale=space.scale[:count],
            ),
            sources=self.sources,
            fitted=Fitted(model=self.models.unseen_by(site)),
            adaptation=self.adaptation,
        )


def age_design(study: Study, space: Space) -> Design:
    """The design of the terms that are of age alone."""
    terms = [term for term in study.parsed_terms if _is_of(term, study.predicted)]
    return Design.of(terms, space, "", study.knots)


def age_scale(study: Study, space: Space) -> Target:
    """The mean and spread of the sources' ages."""
    place = space.layout.columns.index(study.predicted)
    return Target(centre=space.centre[place], scale=space.scale[place])


def _is_of(term: tuple[Factor, ...], column: str) -> bool:
    return [factor.column for factor in term] == [column]


def _arrange(study: Study) -> dict[str, Any]:
    """Age becomes a term of the gap's model, which leaves `target` to a protected column."""
    if study.predicted:
        return {}
    if not study.target:
        raise ValueError("the key 'target' is missing; add it, as target = \"age\"")
    if isinstance(study.reference, str):
        raise ValueError(
            f"'reference' needs its column; write {{ diagnosis = \"{study.reference}\" }}"
        )
    test = study.test or tuple(study.reference_levels)
    terms = study.terms or test
    if not study.test or study.release == "protected":
        terms += tuple(name for name in study.reference_levels if name not in terms)
    if not any(_is_of(parse_term(text), study.target) for text in terms):
        terms += (f"spline({study.target})",)
    return {"predicted": study.target, "target": "", "terms": terms, "test": test}


def _check(study: Study) -> None:
    if study.covariates:
        raise ValueError("'covariates' is not for the analysis 'brain-age'; use 'terms'")
    if study.predicted in (study.target, *study.levels, *study.reference_levels):
        raise ValueError(
            f"the target {study.predicted!r} must be a number that is not clinical; map the "
            f"sites' columns to 'age', list it under 'demographic' if all sites do, or {EXACT}"
        )
    if not any(_is_of(term, study.predicted) for term in study.parsed_terms):
        raise ValueError(f"'terms' lacks {study.predicted!r}; add it, or a spline of it")
    if len(study.reference_levels) > 1:
        raise ValueError("'reference' names several columns; move all but one under [include]")
    if any(_is_of(parse_term(text), study.predicted) for text in study.test):
        raise ValueError(f"'test' holds {study.predicted!r}, which gaps are freed of; take it out")
    association.SPEC.check(of_the_gap(study).replace(test=study.test or study.terms))


def of_the_gap(study: Study) -> Study:
    """The study of association that has the gap as its one feature."""
    return study.replace(features=("gap",), reference=None, components=None)


SPEC = AnalysisSpec(
    description="predict age from the scans, and test the gap between that and the true age",
    statistics=(
        *(each for each in association.SPEC.statistics if not issubclass(each, OverBlock)),
        *(SecondMoments, ClippingGain, TargetProducts, TargetTotal),
        *(age.AgeResiduals, age.AgeGradient, age.AgeErrors),
    ),
    steps=(HeldOutAges, AgeModels),
    keys=("predicted", *association.SPEC.keys),
    model="analyses.brain_age:BrainAgeFile",
    arrange=_arrange,
    check=_check,
)
