"""`combat`: harmonise each scanner's features (Fortin et al. 2018), then fit as `pooled` does.

The reference comes from totals that every study has, and no label enters it. Each scanner is then
harmonised where it stands, be it a source's or a new one. The site groups' moments give the fit to
features whose scanners' means are removed, and gradients take it on to the harmonised features,
unless the target is protected.

The target is not among the effects that are kept, since a new site does not know it. So where
sites differ in the target, that difference is removed with the scanner's.
"""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from scipy.linalg import pinvh

from multibrain_core.data.feature_space import Space
from multibrain_core.data.observations import Partition
from multibrain_core.data.sample import Sample
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines.pooled import CLOSE, CONVERGED, MOST_ROUNDED_STEPS
from multibrain_core.methods.weighting.objective import Predictor
from multibrain_core.models.base import Model
from multibrain_core.models.calibration import SiteMeans, calibrated, source_moments
from multibrain_core.models.linear import Linear
from multibrain_core.models.ridge import Ridge
from multibrain_core.numerics.bfgs import minimise
from multibrain_core.numerics.combat_model import DEGENERATE, FEWEST, Reference, ScannerEffect
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.gradients.harmonised import HarmonisedGradient, HarmonisedResiduals
from multibrain_core.statistics.linear.products import DesignProducts, TermProducts
from multibrain_core.statistics.preparation.voxels import (
    CovariatesWithinScanners,
    VoxelsWithinScanners,
)
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Mask, Value

MOST_STEPS = 10


class KeepingTarget(Value):
    """A reference for group analyses. Features harmonised to it hold their people's labels."""

    reference: Reference
    """Its first terms are the target's: a class but the first, or its value."""
    centre: Array
    """Of those terms."""

    def harmonise(self, sample: Sample) -> Array:
        """The features of one scanner's labelled people, with the target's effect kept."""
        features, covariates = np.hsplit(sample.columns, [len(self.reference.spread)])
        terms = sample.outcomes[:, 1:] if sample.target.classes else sample.outcomes[:, :1]
        rows = np.hstack([features, terms - self.centre, covariates])
        return self.reference.harmonise(rows, self.reference.effect(rows))


class Combat(Model):
    """A linear model on features that each scanner harmonises to a shared reference."""

    kind: Literal["combat"] = "combat"
    linear: Linear
    """On the harmonised features, unreduced, and then the covariates."""
    reference: Reference
    effect: ScannerEffect | None = None
    """Of the scanner that the model was adapted to."""
    keeping_target: KeepingTarget | None = None
    reference_class: Array | None = None
    """How far the sources' reference class lies above β'c, in each harmonised feature.

    A numeric target has no classes, so its reference people are taken to be like all the sources'.
    """
    target_between: float | None = None
    """The share of the target's variance that lies between the sources' scanners."""

    @property
    def harmonises(self) -> bool:
        """Whether it has met enough of a scanner's people to estimate its effect."""
        return bool(self.effect and self.effect.location.any())

    def harmonise(self, sample: Sample, confounds: bool) -> Array:
        """The standardised features, with or without the confounds' effects."""
        reference = self.reference.replace(removed=()) if confounds else self.reference
        if self.effect and sample.voxelwise is not None:
            return reference.without_confounds(sample.voxelwise, sample.columns)
        effect = self.effect or ScannerEffect.none(len(reference.spread))
        return reference.harmonise(sample.columns, effect)

    def inputs(self, sample: Sample) -> Array:
        covariates = len(self.linear.weights) - len(self.reference.spread)
        features = self.harmonise(sample, confounds=False)
        return np.hstack([features, sample.x[:, sample.x.shape[1] - covariates :]])

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        if (listed := self._listed(sample)) is not None and self.reference_class is not None:
            effect = self.reference.effect(sample.columns[listed], self.reference_class)
        else:
            effect = self.reference.effect(sample.columns)
        adapted = self.replace(effect=effect)
        known = sample.only(sample.labelled)
        return adapted.replace(linear=self.linear.adapt(replace(known, x=adapted.inputs(known))))

    def summary(self) -> dict[str, float | str]:
        return self.linear.summary()

    def remarks(self, sample: Sample) -> list[str]:
        if not self.harmonises:
            return [f"a scanner with fewer than {FEWEST} subjects is not harmonised."]
        if sample.reference is None:
            return []
        unused = "the scanner's effect comes from everyone, and not from the 'reference' list, as"
        if self.reference_class is None:
            return [f"{unused} this model is from version 0.1.0; run the study again."]
        if (listed := self._listed(sample)) is None:
            return [f"{unused} that has fewer than {FEWEST} subjects here."]
        # Voxels were harmonised as they were read, before this model saw their components.
        used = f"the scanner's effect comes from the {listed.sum()} 'reference' subjects."
        return [used] if sample.voxelwise is None else []

    def _listed(self, sample: Sample) -> Mask | None:
        """The people whom the site names as being in the reference class, if they are enough."""
        listed = None if sample.reference is None else ~np.isnan(sample.reference)
        return listed if listed is not None and listed.sum() >= FEWEST else None


async def references(
    study: Study, space: Space, everyone: Roster, people: int
) -> tuple[Reference, Reference]:
    """ComBat's reference without the target's effect, and with it.

    The table of effects asks for the same totals.
    """
    first = 0 if study.protected else max(len(space.target.classes) - 1, 1)
    statistics = DesignProducts(partition=Partition()), TermProducts(partition=Partition())
    terms, ((products,), (squares,)) = await ask([Question(each, everyone) for each in statistics])
    # A reference works on the standardised columns, and a design has indicators of 0 and 1.
    gains, indicators = np.ones(len(products)), list(space.layout.indicators())
    gains[[first + place for place in space.layout.indicators(0)]] = 1 / space.scale[indicators]
    design, products = terms.products[0, 0] * np.outer(gains, gains), products * gains[:, None]
    return (
        Reference.of(people, design[first:, first:], products[first:], squares),
        Reference.of(people, design, products, squares),
    )


async def fit(sources: Sources) -> Combat:
    """Find the reference, start from the moments without scanners' offsets, and refine."""
    space, study = sources.space, sources.study
    assert space is not None
    assert study is not None
    held_out = sources.held_out
    groups = {part.group for part in (*sources.parts, *held_out) if part.group is not None}
    people = sources.people + sum(part.people for part in held_out)
    reference, keeping = await references(
        study, space, Roster(groups=tuple(sorted(groups))), people
    )
    by_group, sites = await source_moments(sources.per_scanner())
    removed = tuple(place - space.components for place in space.places(study.adjust_for))
    reference = reference.replace(removed=removed)
    between = _between_scanners(Moments.pool(by_group), sites, sources.dimensions)
    moments, sites = _without_offsets(Moments.pool(by_group), sites, sources)
    linear = await _refined(sources, reference, _start(moments, sites, sources), moments)

    if space.basis is not None:
        components, covariates = np.vsplit(linear.weights, [space.components])
        linear = linear.replace(weights=np.vstack([space.basis @ components, covariates]))
    model = Combat(linear=linear, reference=reference, target_between=between)
    shift = np.zeros(space.components)
    if study.classes:
        shift = _class_shift(moments, sources, study.reference_class or 0)
    model = model.replace(reference_class=shift if space.basis is None else space.basis @ shift)
    if held_out or "harmonised-with-target" not in study.export:
        return model
    centre = moments.mean[sources.dimensions + (1 if study.classes else 0) :]
    return model.replace(keeping_target=KeepingTarget(reference=keeping, centre=centre))


def _between_scanners(moments: Moments, sites: SiteMeans, predictors: int) -> float:
    """The share of the target's variance, and so of its effect, that goes with their offsets."""
    between = np.sum(sites.people @ (sites.means - moments.mean)[:, predictors:] ** 2)
    total = np.trace(moments.scatter[predictors:, predictors:])
    return float(between / max(total, between, DEGENERATE))


def _class_shift(moments: Moments, sources: Sources, level: int) -> Array:
    """One class's mean of what the covariates leave of the features."""
    features = slice(sources.dimensions - sources.covariates)
    covariates, own = slice(features.stop, sources.dimensions), sources.dimensions + level
    scatter = moments.scatter
    inverse = pinvh(scatter[covariates, covariates], atol=DEGENERATE * moments.people)
    explained = scatter[features, covariates] @ inverse @ scatter[covariates, own]
    return np.asarray((scatter[features, own] - explained) / max(moments.sums[own], 1))


def _without_offsets(
    moments: Moments, sites: SiteMeans, sources: Sources
) -> tuple[Moments, SiteMeans]:
    """Move each scanner's features until their mean is what its covariates predict."""
    features = slice(sources.dimensions - sources.covariates)
    covariates = slice(features.stop, sources.dimensions)
    within = moments.products - (sites.means.T * sites.people) @ sites.means
    inverse = pinvh(within[covariates, covariates], atol=DEGENERATE * moments.people)
    means = sites.means.copy()
    means[:, features] = means[:, covariates] @ inverse @ within[covariates, features]
    products = within + (means.T * sites.people) @ means
    return Moments(moments.people, sites.people @ means, products), SiteMeans(sites.people, means)


def _start(moments: Moments, sites: SiteMeans, sources: Sources) -> Linear:
    """Ridge regression, or for classes the discriminant that follows from it."""
    ridge = Ridge.tuned([moments], sources.dimensions, sources.least_penalty)
    linear = calibrated(ridge, sites, sources.target)
    classes = len(sources.target.classes)
    if not classes:
        # A new scanner's mean target is unknown, and a few scanners understate how far it can lie.
        count = len(sites.people)
        offset_variance = linear.offset_variance * (count + 1) / max(count - 1, 1)
        return linear.replace(penalty=ridge.penalty, offset_variance=offset_variance)
    # The logistic penalty that matches, counted as in `pooled`.
    curvature = ridge.error_within / (classes - 1)
    return linear.replace(penalty=ridge.penalty * curvature / (2 if classes == 2 else 1))


async def _refined(
    sources: Sources, reference: Reference, start: Linear, moments: Moments
) -> Linear:
    """As far toward the fit to the harmonised features as the disclosure rules allow."""
    if start.noise_variance == 0 or sources.noisy:
        return start
    first, noise, prior = Predictor.of(start, moments, sources)

    async def objective(coefficients: Array) -> tuple[float, Array]:
        asked = HarmonisedGradient(reference=reference, coefficients=coefficients)
        if (total := await sources.gradient(asked)) is None:
            return np.inf, np.zeros_like(coefficients)
        return prior.added(coefficients, total.loss / noise, total.gradient / noise)

    allowed = int(sources.vector_allowance(METHOD.vectors) / first.shape[1])
    most = MOST_STEPS if sources.policy.open else MOST_ROUNDED_STEPS
    steps = min(allowed, most) if allowed > 1 else 0
    # A gradient is rounded to the residuals' size, and then divided by their variance.
    close = CLOSE + first.shape[1] * sources.blur(prior.inverse_hessian) / noise
    tolerance = 1e-14 if sources.policy.open else close
    best, gap = await minimise(objective, first, prior.inverse_hessian.__matmul__, steps, tolerance)
    converged = bool(gap < min(close, CONVERGED))
    return Predictor.linear(best, start, sources.target).replace(converged=converged)


METHOD = MethodSpec(
    description="ComBat harmonisation (Johnson et al. 2007) before a pooled model",
    fit=fit,
    models=(Combat,),
    statistics=(
        SecondMoments,
        SiteSums,
        DesignProducts,
        TermProducts,
        VoxelsWithinScanners,
        CovariatesWithinScanners,
        HarmonisedResiduals,
        HarmonisedGradient,
    ),
    vectors=0.1,
    protected=True,
)
