"""Settle a study's groups and columns, from counts alone (rule 1)."""

from dataclasses import replace

from multibrain_core.data.feature_space import Layout
from multibrain_core.errors import InputError, listed
from multibrain_core.federation.arrangement import in_order
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION, Policy
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import Planned
from multibrain_core.statistics.preparation.screening import Screening
from multibrain_core.study.schema import Study
from multibrain_server.exchange.aggregator import Aggregator
from multibrain_server.planning.columns import agree_on_layout
from multibrain_server.planning.count_checks import Settled, UnfitGroupsError, screened
from multibrain_server.planning.groups import Grouping, proposals


async def settle(study: Study, censuses: list[Census], aggregator: Aggregator) -> Settled:
    """Try groupings in turn, and tell the sites the first that passes."""
    sources = {
        c.site: c.contribution for c in censuses if c.contribution and c.contribution.labelled
    }
    policies = [c.policy for c in censuses if c.site in sources] or [c.policy for c in censuses]
    policy = max(policies, key=lambda policy: policy.min_subjects, default=Policy())
    if not sources and study.terms:
        raise InputError(
            f"No site has {policy.min_subjects} people with a value in each of "
            f"{listed(filter(None, (study.target, *study.term_columns)))}; "
            "check 'terms' in the study, or map each site's names in its site.toml."
        )
    if not sources:
        raise InputError(
            f"No site has {policy.min_subjects} people with a value in column {study.target!r}; "
            "check 'target' in the study, or map each site's name for it in its site.toml."
        )
    layout, lacking = agree_on_layout(study, sources)
    _check_coordinator(study, [census.site for census in censuses])
    coordinator = None if policy.open else study.coordinator
    earlier = in_order(each for census in censuses for each in census.earlier)
    admitted = {census.site for census in censuses if census.admitted}
    groupings, kept = proposals(study, sources, earlier, admitted, layout.width, policy)

    problem = f"{listed(sources)} has too few labelled people to validate on; add sites or people."
    for grouping in groupings:
        draft = _draft(grouping, censuses, layout).replace(coordinator=coordinator, earlier=earlier)
        try:
            settled = await _screen(study, draft, policy, aggregator)
        except UnfitGroupsError as unfit:
            problem = str(unfit)
        else:
            aggregator.tell(Planned(plan=settled.plan))
            return replace(settled, set_aside=lacking | settled.set_aside)
    if kept:
        problem += " The groups of an earlier study were kept; 'regroup = true' tries others."
    raise InputError(problem)


def _check_coordinator(study: Study, sites: list[str]) -> None:
    if study.coordinator not in (None, *sites):
        raise InputError(
            f"'coordinator' in the study is {study.coordinator!r}, which is not among the sites "
            f"{listed(sites)}; name one of them, or leave it out."
        )


def _draft(grouping: Grouping, censuses: list[Census], layout: Layout) -> Plan:
    parts = []
    for census in censuses:
        if own := census.contribution:
            grouped = [part for part in grouping if part.site == census.site]
            if len(grouped) == 1:
                grouped = [grouped[0].replace(scanners=own.scanners)]
            parts += grouped or [Part(site=census.site, group=None, people=own.people)]
    return Plan(parts=tuple(parts), peers={c.site: c.peer for c in censuses}, layout=layout)


async def _screen(study: Study, draft: Plan, policy: Policy, aggregator: Aggregator) -> Settled:
    people = {group: draft.group_people(group) for group in draft.groups}
    fewest_columns = 1 + draft.layout.covariate_width + (len(study.classes) or 1)
    needed = max(PEOPLE_PER_DIMENSION * fewest_columns, policy.min_subjects)
    if not policy.open and draft.smallest_group < needed:
        raise UnfitGroupsError(
            f"This study needs two groups of {needed} labelled people, and one would have "
            f"{draft.smallest_group}; add sites, or use fewer covariates."
        )
    aggregator.tell(Planned(plan=draft))
    statistics = (
        Screening(
            group_people=count,
            features=len(draft.layout.features),
            levels=tuple(len(c.levels) for c in draft.layout.covariates if c.levels),
            reference=study.reference_class,
        )
        for count in people.values()
    )
    rosters = (Roster(groups=(group,)) for group in people)
    return screened(study, draft, await ask(list(map(Question, statistics, rosters))), policy)
