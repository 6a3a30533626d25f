"""A study of brain age, from the prepared study to its findings and its model."""

from dataclasses import replace
from math import ceil

import numpy as np

from multibrain_core.analyses import brain_age
from multibrain_core.analyses.brain_age import AgeModels, BrainAgeFile, HeldOutAges
from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError
from multibrain_core.federation.protected.gathering import gather_target
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.protocol.messages import AnalysisStep
from multibrain_core.statistics.gradients.age import AgeErrors, ErrorSums
from multibrain_core.values import Array
from multibrain_server.analyses.association import steps as association
from multibrain_server.analyses.association.participants import EVERYONE
from multibrain_server.analyses.brain_age.fitting import fit_age
from multibrain_server.analyses.brain_age.results import Accuracy, BrainAgeResults
from multibrain_server.linear_model.hypotheses import tested
from multibrain_server.linear_model.setup import NO_REFERENCE
from multibrain_server.linear_model.tables import estimating_sites
from multibrain_server.maps.components import ComponentMap, pattern_of, write_maps
from multibrain_server.prepared import Prepared
from multibrain_server.results import Outcome

FIT_SHARE = 0.25
"""Of μ², for the model of age, if the reference is protected. The test of the gap has the rest."""

DRAWN = np.linspace(-1.75, 1.75, 29)
"""The ages of the report's curve, in standard deviations: only a mean and spread are released."""


async def run(prepared: Prepared) -> Outcome[BrainAgeResults]:
    """Fit age without each site group, test the held-out gaps, and send every site the models."""
    study, plan, aggregator = prepared.study, prepared.plan, prepared.aggregator
    if any(c.name == study.predicted and c.levels for c in prepared.space.layout.covariates):
        raise InputError(f"Column {study.predicted!r} holds levels; give a number as 'target'.")
    prepared = await prepared.reduced(_vectors(prepared))
    space, scale = prepared.space, brain_age.age_scale(study, prepared.space)

    aggregator.step = "Fitting age"
    noisy = None
    if study.protected and study.target in study.reference_levels:
        noisy = await gather_target(plan, space, prepared.budget.share(FIT_SHARE))
        prepared = replace(prepared, spent=FIT_SHARE)
    folds = (prepared.sources(group, noisy) for group in (None, *plan.groups))
    final, *fits = await together(fit_age(sources, study, space) for sources in folds)
    without = {group: fit.model for group, fit in zip(plan.groups, fits, strict=True)}

    sources, ages = plan.sites(plan.everyone), brain_age.age_design(study, space)
    aggregator.tell(AnalysisStep(step=HeldOutAges(without=without)), sources)
    statistic = AgeErrors(
        places=tuple(map(study.design(space).names.index, ages.names)),
        age=space.places((study.predicted,))[0],
    )
    (errors,) = await ask([Question(statistic, plan.everyone)])
    if not errors.people:
        raise InputError(NO_REFERENCE)
    aggregator.tell(AnalysisStep(step=HeldOutAges(without=without, everyone=True)), sources)
    found = (await association.run(_of_the_gap(prepared), prepared)).results
    # Age has a slope on each scanner, and so none of its own.
    remarks = tuple(each for each in found.remarks if not each.startswith(tuple(ages.names)))

    curve = np.linalg.pinv(errors.within[:-2, :-2], hermitian=True) @ errors.within[:-2, -1]
    means = errors.sums / errors.people
    models = AgeModels(
        final=final.model,
        without=without,
        groups={site: found.sites[site].groups for site in sources},
        curve=scale.scale * curve,
        spread=errors.within[:-2, :-2] / errors.people,
        offset=scale.scale * (means[-1] - means[:-2] @ curve),
    )
    aggregator.step = "Writing each site's gaps"
    aggregator.tell(AnalysisStep(step=models))

    drawn = (drawn := scale.restore(DRAWN))[drawn >= 0]
    expected = drawn + models.offset + ages.matrix({study.predicted: drawn}) @ models.curve
    results = BrainAgeResults(
        **dict(found.replace(remarks=remarks, scans=found.participants.people[EVERYONE])),
        accuracy=_accuracy(errors, curve, scale.scale, of_reference=not noisy),
        curve=dict(zip(drawn.tolist(), expected.tolist(), strict=True)),
        reference_only=all(fit.model.converged for fit in (final, *fits)),
    )
    file = BrainAgeFile(study=study, space=space, sources=tuple(sources), models=models)
    weights, moments = final.model.weights[:, 0], final.moments
    pattern = pattern_of(weights, moments.scatter[:-1, :-1] / moments.people, space)
    if not (images := prepared.images):
        pattern = pattern if space.basis is None else space.basis @ pattern
        results = results.replace(pattern=dict(zip(space.layout.features, pattern, strict=True)))
        return Outcome(results, {brain_age.NAME: file})
    aggregator.announce("Making maps")
    kinds = {"pattern": pattern, "weights": weights}
    maps = [ComponentMap(brain_age.NAME, kind, "", rows) for kind, rows in kinds.items()]
    results = results.replace(maps=write_maps(maps, images, study))
    return Outcome(results, {brain_age.NAME: file}, images.files)


def _vectors(prepared: Prepared) -> int:
    """What the test of the gap will draw from the allowance that it shares with the basis."""
    study, plan, space = prepared.study, prepared.plan, prepared.space
    design = study.whole_design(space)
    width = len(brain_age.age_design(study, space).names) + 2
    terms, outcomes = len(design.names), space.target.width
    # Further numbers count as a vector for every so many columns. Images get at least one.
    numbers, columns = width**2 + outcomes * terms + 1, len(space.centre) + study.voxelwise
    vectors = terms + 1 + outcomes + ceil(numbers / columns)
    single = sum(not hypothesis.joint for hypothesis in tested(study, design))
    sizes = list(map(plan.people, estimating_sites(prepared, single).values()))
    if sizes[1:] and not study.protected:
        vectors += ceil(single * plan.people(plan.everyone) / min(sizes))
    return vectors


def _of_the_gap(prepared: Prepared) -> Prepared:
    """The study as the sites now hold it: its one feature is the error in standardised age."""
    study, space = brain_age.of_the_gap(prepared.study), prepared.space
    layout = space.layout.replace(features=study.features, geometry=None)
    first = len(space.layout.features)
    gap = Space(
        layout=layout,
        target=space.target,
        centre=np.append(0, space.centre[first:]),
        scale=np.append(brain_age.age_scale(study, space).scale, space.scale[first:]),
    )
    plan = prepared.plan.replace(layout=layout)
    return replace(
        prepared, study=study, space=gap, plan=plan, set_aside={}, sloped=study.predicted
    )


def _accuracy(errors: ErrorSums, curve: Array, unit: float, of_reference: bool) -> Accuracy:
    (ages, both), (_, own) = errors.within[-2:, -2:]
    gap = np.concatenate([-curve, [0, 1]])
    return Accuracy(
        people=round(errors.people),
        of_reference=of_reference,
        mae=unit * errors.absolute[0] / errors.people,
        mae_within=unit * errors.absolute[1] / errors.people,
        r=(ages + both) / np.sqrt(max(ages * (ages + 2 * both + own), 1e-12)),
        gap_sd=unit * np.sqrt(gap @ errors.within @ gap / errors.people),
    )
