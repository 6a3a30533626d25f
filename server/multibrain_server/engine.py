"""A study from its first round to its last."""

from dataclasses import dataclass

from multibrain_core.errors import FitError, MultibrainError
from multibrain_core.model_file import ModelFile
from multibrain_core.plan import Plan
from multibrain_core.protocol import Census, Closing, HeldOut
from multibrain_core.rounds import Roster
from multibrain_core.study import Study
from multibrain_server.conductor import Conductor, Watcher
from multibrain_server.fitting import fit_all
from multibrain_server.link import Link
from multibrain_server.planner import settle
from multibrain_server.reduction import reduce
from multibrain_server.results import MethodResult, Results, SiteResult
from multibrain_server.scaling import standardise
from multibrain_server.scoring import score
from multibrain_server.verdict import judge


@dataclass(frozen=True)
class Outcome:
    results: Results
    models: dict[str, ModelFile]


def run_study(link: Link, study: Study, watch: Watcher) -> Outcome:
    conductor = Conductor(link, watch)
    try:
        return conductor.drive(_study(study, conductor))
    except FitError as error:
        raise MultibrainError(f"The study stopped: {error}.") from error


async def _study(study: Study, conductor: Conductor) -> Outcome:
    conductor.step = "Reading the sites' files"
    censuses = conductor.open(study)

    conductor.step = "Agreeing on groups and columns"
    settled = await settle(study, censuses, conductor)
    plan, policy = settled.plan, settled.policy
    space, set_aside = await standardise(study, settled)
    space, reduction = await reduce(space, plan, policy, conductor)

    conductor.step = "Fitting"
    fits = await fit_all(study, plan, space, policy)
    if "mean" in fits.failures:
        raise FitError(fits.failures["mean"])

    conductor.step = "Validating at held-out sites"
    for group, models in fits.without.items():
        conductor.tell(HeldOut(group=group, models=models), plan.sites(Roster(groups=(group,))))
    scored = await score(tuple(fits.final), plan, space.target, censuses, policy)
    verdict, differences = judge(scored)
    final = {name: fit for name, fit in fits.final.items() if not scored.methods[name].failure}

    conductor.step = "Predicting at every site"
    conductor.tell(Closing(models=final))
    conductor.send()

    methods = {name: MethodResult(failure=why) for name, why in fits.failures.items()}
    methods |= scored.methods
    methods |= {name: methods[name].replace(summary=fit.summary()) for name, fit in final.items()}
    results = Results(
        study=study,
        policy=policy,
        rounds=conductor.rounds,
        validation="within sites" if plan.within_sites else "across sites",
        sites={census.site: _site(census, plan) for census in censuses},
        features=len(space.layout.features),
        reduction=reduction,
        components=space.components,
        set_aside=set_aside,
        methods={name: methods[name] for name in study.all_methods},
        differences=differences,
        verdict=verdict,
    )
    sources = tuple(plan.sites(plan.everyone))
    files = {
        name: ModelFile(method=name, study=study, space=space, sources=sources, model=model)
        for name, model in final.items()
    }
    return Outcome(results, files)


def _site(census: Census, plan: Plan) -> SiteResult:
    if census.contribution is None:
        return SiteResult(role="too small", people=None, groups=())
    people, labelled = census.contribution.people, census.contribution.labelled
    groups = tuple(part.group for part in plan.parts_of(census.site) if part.group is not None)
    if groups:
        return SiteResult(role="source", people=people, groups=groups)
    return SiteResult(role="waiting" if labelled else "target", people=people, groups=())
