"""A study from its first round to its last."""

from collections.abc import Coroutine
from dataclasses import dataclass
from hashlib import sha256
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_core.errors import FitError, MultibrainError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.numerics.moments import Moments
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import Closing, HeldOut, Scaled
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.schema import Study
from multibrain_server.analyses.prediction import site_differences, tables
from multibrain_server.analyses.prediction.fitting import fit_all
from multibrain_server.analyses.prediction.maps.readings import readings
from multibrain_server.analyses.prediction.maps.write import write_maps
from multibrain_server.analyses.prediction.scoring import score
from multibrain_server.analyses.prediction.verdict import judge
from multibrain_server.exchange.aggregator import Aggregator, Watcher
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.planning.planner import settle
from multibrain_server.planning.reduction import budget_dimensions, reduce
from multibrain_server.planning.standardise import standardise
from multibrain_server.planning.voxel_basis import BasisMaker
from multibrain_server.results import BrainMap, MethodResult, People, Results, Role, SiteResult


@dataclass(frozen=True)
class Outcome:
    results: Results
    models: dict[str, ModelFile]
    files: TemporaryDirectory[str] | None = None
    """In a study of voxels, the basis and the maps, laid out as in the output."""


def run_study(link: FlowerLink, study: Study, watch: Watcher) -> Outcome:
    aggregator = Aggregator(link, watch)
    try:
        return aggregator.drive(_study(study, aggregator))
    except FitError as error:
        raise MultibrainError(f"The study stopped: {error}.") from error


async def _study(study: Study, aggregator: Aggregator) -> Outcome:
    aggregator.step = "Reading the sites' files"
    censuses = aggregator.open(study)

    aggregator.step = "Agreeing on groups and columns"
    settled = await settle(study, censuses, aggregator)
    plan, policy = settled.plan, settled.policy
    space, set_aside = await standardise(study, settled)
    space, budget = budget_dimensions(study, space, plan, policy)
    aggregator.tell(Scaled(space=space))
    maker = None
    if study.voxelwise:
        largest = max(census.contribution.listed for census in censuses if census.contribution)
        maker = BasisMaker(study, plan, budget, aggregator, largest)
    space, reduction = (
        maker.reduce(space) if maker else await reduce(space, plan, budget, aggregator)
    )

    aggregator.step = "Fitting"
    steps: list[Coroutine[Any, Any, Any]] = [
        fit_all(study, plan, space, policy, censuses),
        tables.demographics(study, plan, space),
        tables.effects(study, plan, space),
        site_differences.embed(study, plan, space),
    ]
    fits, demographics, (effects, confounding), embedded = await together(steps)
    if "mean" in fits.failures:
        raise FitError(fits.failures["mean"])

    aggregator.step = "Validating at held-out sites"
    for group, models in fits.without.items():
        aggregator.tell(HeldOut(group=group, models=models), plan.sites(Roster(groups=(group,))))
    steps = [
        score(tuple(fits.final), plan, space.target, censuses, policy),
        site_differences.compare(embedded, plan),
    ]
    scored, between_sites = await together(steps)
    if failure := scored.methods["mean"].failure:
        raise FitError(f"even mean failed: {failure}")
    verdict, differences = judge(scored, study.primary)
    final = {name: fit for name, fit in fits.final.items() if not scored.methods[name].failure}

    maps: tuple[BrainMap, ...] = ()
    if maker:
        aggregator.announce("Making maps")
        groups = await ask([Question(SecondMoments(), Roster(groups=(g,))) for g in plan.groups])
        order = sorted(final, key=lambda name: (name != verdict.method, scored.methods[name].loss))
        maps = write_maps(readings(fits, order, space, Moments.pool(groups)), space, maker.folder)

    aggregator.step = "Predicting at every site"
    aggregator.tell(Closing(models=final, method=verdict.method))
    aggregator.send()

    sources = tuple(plan.sites(plan.everyone))
    files = {
        name: ModelFile(method=name, study=study, space=space, sources=sources, fitted=fitted)
        for name, fitted in final.items()
    }
    methods = {name: MethodResult(failure=why) for name, why in fits.failures.items()}
    methods |= scored.methods
    for name, file in files.items():
        summary, digest = file.fitted.model.summary(), sha256(file.archive()).hexdigest()
        methods[name] = MethodResult(**dict(methods[name]) | {"summary": summary, "sha256": digest})
    results = Results(
        study=study,
        policy=policy,
        rounds=aggregator.rounds,
        validation="within sites" if plan.within_sites else "across sites",
        sites={
            census.site: _site(census, plan, demographics.get(census.site)) for census in censuses
        },
        features=space.measures,
        reduction=reduction,
        components=space.components,
        set_aside=set_aside,
        methods={name: methods[name] for name in study.all_methods},
        differences=differences,
        verdict=verdict,
        effects=() if space.images else effects,
        confounding=confounding,
        site_differences=between_sites,
        voxels_set_aside=maker.set_aside if maker else 0,
        maps=maps,
        released=aggregator.released,
    )
    return Outcome(results, files, maker.files if maker else None)


def _site(census: Census, plan: Plan, demographics: People | None) -> SiteResult:
    if not (own := census.contribution):
        return SiteResult(role="too small")
    groups = tuple(part.group for part in plan.parts_of(census.site) if part.group is not None)
    left_out: Role = "coordinator" if census.site == plan.coordinator else "waiting"
    return SiteResult(
        role="source" if groups else left_out if own.labelled else "target",
        people=own.people,
        groups=groups,
        scanners=max(len(own.scanners), 1),
        left_out=own.left_out,
        processing=own.processing,
        demographics=demographics,
    )
