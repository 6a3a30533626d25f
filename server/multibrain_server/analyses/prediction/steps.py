"""A study of prediction, from the prepared study to the final models."""

from collections.abc import Coroutine
from hashlib import sha256
from typing import Any

from multibrain_core.analyses.prediction import FinalModels, HeldOut
from multibrain_core.errors import FitError
from multibrain_core.federation.protected.gathering import gather_target
from multibrain_core.federation.protected.target import NoisyTarget
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.methods.fitted import Fitted
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.numerics.moments import Moments
from multibrain_core.protocol.messages import AnalysisStep
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import METHODS
from multibrain_server.analyses.prediction import site_differences
from multibrain_server.analyses.prediction.effects import effect_terms, effects
from multibrain_server.analyses.prediction.fitting import fit_all
from multibrain_server.analyses.prediction.maps.choice import informative
from multibrain_server.analyses.prediction.maps.readings import readings
from multibrain_server.analyses.prediction.protected.effects import class_counts, noisy_effects
from multibrain_server.analyses.prediction.protected.scores import SCORES_SHARE, noisy_scores
from multibrain_server.analyses.prediction.results import MethodResult, PredictionResults
from multibrain_server.analyses.prediction.scoring import score
from multibrain_server.analyses.prediction.verdict import judge
from multibrain_server.maps.components import write_maps
from multibrain_server.prepared import Prepared
from multibrain_server.results import Outcome, StudyResults


async def run(prepared: Prepared) -> Outcome[PredictionResults]:
    """Fit the methods, validate them at held-out sites, and send every site the final models."""
    prepared = await prepared.reduced(reserved_vectors=effect_terms(prepared.space))
    study, plan, space = prepared.study, prepared.plan, prepared.space
    censuses, policy, aggregator = prepared.censuses, prepared.policy, prepared.aggregator

    aggregator.step = "Fitting"
    noisy = await _noisy_target(prepared)
    steps: list[Coroutine[Any, Any, Any]] = [
        fit_all(prepared, noisy),
        prepared.describe(),
        noisy_effects(study.target, space, noisy) if noisy else effects(study, plan, space),
        site_differences.embed(study, plan, space),
    ]
    fits, common, (per_feature, confounding), embedded = await together(steps)
    if noisy and common.protection:
        counts = class_counts(study.target, noisy, policy.min_subjects)
        common = common.replace(protection=common.protection.replace(classes=counts))
    if "mean" in fits.failures:
        raise FitError(fits.failures["mean"])

    aggregator.step = "Validating at held-out sites"
    for group, models in fits.without.items():
        step = AnalysisStep(step=HeldOut(group=group, models=models))
        aggregator.tell(step, plan.sites(plan.everyone if noisy else Roster(groups=(group,))))
    steps = [
        noisy_scores(tuple(fits.final), plan, noisy, prepared.budget.share(SCORES_SHARE))
        if noisy
        else score(tuple(fits.final), plan, space.target, censuses, policy),
        site_differences.compare(embedded, plan),
    ]
    scored, between_sites = await together(steps)
    if failure := scored.methods["mean"].failure:
        raise FitError(f"even mean failed: {failure}")
    verdict, differences = judge(scored, study.primary)
    final = {name: fit for name, fit in fits.final.items() if not scored.methods[name].failure}

    if images := prepared.images:
        aggregator.announce("Making maps")
        questions = [Question(SecondMoments(), Roster(groups=(g,))) for g in plan.groups]
        groups = await (noisy.answer(questions, plan.groups) if noisy else ask(questions))
        mapped = {name: final[name] for name in informative(scored.methods, verdict, differences)}
        shown = readings(mapped, space, images.basis, Moments.pool(groups))
        common = common.replace(maps=write_maps(shown, images, study))

    aggregator.step = "Predicting at every site"
    aggregator.tell(AnalysisStep(step=FinalModels(models=final, method=verdict.method)))

    files = _files(prepared, final)
    methods = {name: MethodResult(failure=why) for name, why in fits.failures.items()}
    methods |= scored.methods
    for name, file in files.items():
        summary, digest = file.fitted.model.summary(), sha256(file.archive()).hexdigest()
        methods[name] = MethodResult(**dict(methods[name]) | {"summary": summary, "sha256": digest})
    results = PredictionResults(
        **dict(common),
        validation="within sites" if plan.within_sites else "across sites",
        methods={name: methods[name] for name in study.all_methods},
        differences=differences,
        verdict=verdict,
        effects=() if space.images else per_feature,
        confounding=confounding,
        site_differences=between_sites,
    )
    return Outcome(results, files, images.files if images else None)


async def fit_only(prepared: Prepared) -> Outcome[StudyResults]:
    """The models that `run` would give, with no validation and no output at the sites."""
    prepared = await prepared.reduced(reserved_vectors=effect_terms(prepared.space))
    fits = await fit_all(prepared, await _noisy_target(prepared), validated=False)
    for method, failure in fits.failures.items():
        raise FitError(f"{method} failed: {failure}")
    return Outcome(await prepared.describe(), _files(prepared, fits.final))


async def _noisy_target(prepared: Prepared) -> NoisyTarget | None:
    if not prepared.study.protected:
        return None
    taken = SCORES_SHARE + sum(METHODS[name].noise_share for name in prepared.study.all_methods)
    return await gather_target(prepared.plan, prepared.space, prepared.budget.share(1 - taken))


def _files(prepared: Prepared, models: dict[str, Fitted]) -> dict[str, ModelFile]:
    study, plan, space = prepared.study, prepared.plan, prepared.space
    sources = tuple(plan.sites(plan.everyone))
    return {
        name: ModelFile(method=name, study=study, space=space, sources=sources, fitted=fitted)
        for name, fitted in models.items()
    }
