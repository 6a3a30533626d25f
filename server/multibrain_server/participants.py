"""Who took part in a study: each site's role, its flow of subjects and its demographics."""

import numpy as np

from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.protocol.census import Census
from multibrain_core.statistics.reporting.demographics import Demographics, Profile
from multibrain_core.study.schema import Study
from multibrain_server.results import People, Role, SiteResult, Spread


async def describe_sites(
    study: Study, censuses: list[Census], plan: Plan, space: Space
) -> dict[str, SiteResult]:
    """Describe every site, with one round for the sources' demographics."""
    sites, statistic = plan.sites(plan.everyone), Demographics(features=len(space.layout.features))
    profiles = await ask([Question(statistic, Roster(groups=plan.groups, site=s)) for s in sites])
    people = {
        site: _people(study.concealed, space, p) for site, p in zip(sites, profiles, strict=True)
    }
    return {census.site: _site(census, plan, people.get(census.site)) for census in censuses}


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


def _people(study: Study, space: Space, profile: Profile) -> People:
    target = space.target if study.target else Target(absent=True)
    features, people = len(space.layout.features), profile.people.clip(2)
    centre = np.append(space.centre[features:], np.full(target.width, target.centre))
    scale = np.append(space.scale[features:], np.full(target.width, target.scale))
    mean = profile.sums / people
    spread = np.sqrt((profile.squares - people * mean**2).clip(0) / (people - 1)) * scale
    mean = centre + scale * mean

    numbers: dict[str, Spread | None] = {}
    levels: dict[str, dict[str, int] | None] = {}
    described = [(c.name, c.levels, c.width) for c in space.layout.covariates]
    if study.target:
        described.append((study.target, target.classes, len(target.classes)))
    start = 0
    for name, names, width in described:
        shown = not profile.withheld[start]
        if names:
            counts = np.round((people * mean)[start : start + width]).astype(int).tolist()
            counts = [round(people[start]) - sum(counts), *counts][-len(names) :]
            levels[name] = dict(zip(names, counts, strict=True)) if shown else None
        else:
            numbers[name] = Spread(mean=mean[start], sd=spread[start]) if shown else None
        start += width
    return People(numbers=numbers, levels=levels)
