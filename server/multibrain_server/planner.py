"""Settle a study's groups and columns, from counts alone (rule 1)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from multibrain_core.errors import InputError, listed
from multibrain_core.plan import Plan
from multibrain_core.policy import PEOPLE_PER_DIMENSION, Policy
from multibrain_core.protocol import Census, Planned
from multibrain_core.rounds import Part, Question, Roster, ask
from multibrain_core.statistics.screening import Screen, Screening
from multibrain_core.study import Study
from multibrain_server.conductor import Conductor
from multibrain_server.groups import groupings
from multibrain_server.layout import agree_on_layout

CONSTANT = "the same for everyone"
WILD = "one person's value outweighs the rest of a group"


@dataclass(frozen=True)
class Settled:
    plan: Plan
    policy: Policy
    """The strictest of the sites' policies."""
    with_log: bool
    set_aside: dict[str, str]
    """Columns that are not used, and why."""


async def settle(study: Study, censuses: list[Census], conductor: Conductor) -> Settled:
    contributions = {c.site: c.contribution for c in censuses if c.contribution}
    sources = {site: c for site, c in contributions.items() if c.labelled}
    policies = [c.policy for c in censuses if c.site in sources] or [c.policy for c in censuses]
    policy = max(policies, key=lambda policy: policy.min_subjects, default=Policy())
    if not sources:
        raise InputError(
            f"No site has {policy.min_subjects} people with a value in column {study.target!r}; "
            "check 'target' in the study, or map each site's name for it in its site.toml."
        )
    layout, set_aside = agree_on_layout(study, sources)
    remembered = Counter(c.grouping for c in censuses if c.grouping and not study.regroup)
    earlier = max(remembered, key=remembered.__getitem__, default=())
    outcomes, reference = len(study.classes) or 2, study.reference_class
    problem = f"{listed(sources)} has too few labelled people to validate on; add sites or people."
    for grouping in groupings(sources, earlier, len(layout.columns) + outcomes, policy):
        grouped = Counter(part.site for part in grouping)
        parts = [
            part.replace(scanners=sources[part.site].scanners) if grouped[part.site] == 1 else part
            for part in grouping
        ]
        targets = [
            Part(site=site, group=None, people=contribution.people)
            for site, contribution in contributions.items()
            if site not in grouped
        ]
        peers = {census.site: census.peer for census in censuses}
        draft = Plan(parts=(*parts, *targets), peers=peers, layout=layout)
        smallest = min(map(draft.group_people, draft.groups))
        needed = PEOPLE_PER_DIMENSION * (1 + layout.covariate_width + (len(study.classes) or 1))
        if not policy.open and smallest < max(needed, policy.min_subjects):
            problem = (
                f"This study needs two groups of {max(needed, policy.min_subjects)} labelled "
                f"people, and one would have {smallest}; add sites, or use fewer covariates."
            )
            continue
        conductor.tell(Planned(plan=draft))
        screens = await ask(
            [
                Question(
                    Screening(group_people=draft.group_people(g), reference=reference),
                    Roster(groups=(g,)),
                )
                for g in draft.groups
            ]
        )
        if not (problem := _class_problem(study, screens, policy)):
            settled = _screened(study, draft, screens, policy, set_aside)
            conductor.tell(Planned(plan=settled.plan))
            return settled
    raise InputError(problem)


def _class_problem(study: Study, screens: list[Screen], policy: Policy) -> str:
    """Each class must pass rule 1 in every group, and be in every training set."""
    counts = np.array([screen.classes for screen in screens])
    for name, column in zip(study.classes, counts.T, strict=True):
        if np.count_nonzero(column) < 2 or not policy.allows(*column):
            return (
                f"Column {study.target!r}: class {name!r} needs {policy.min_subjects} people in "
                "each of two groups of sites, and has fewer; add sites that have it, or take the "
                "class and its people out of the study."
            )
    if study.classes:
        mixed = np.array([screen.varying[:, -len(study.classes) :] for screen in screens])
        if not policy.allows(*mixed.ravel()):
            return (
                f"Column {study.target!r}: in one group, all but a few people have the same class "
                "as the rest of their site, so totals would single those few out; add sites with "
                "several classes, or list the few under 'exclude' in their site.toml."
            )
    return ""


def _screened(
    study: Study, draft: Plan, screens: list[Screen], policy: Policy, set_aside: dict[str, str]
) -> Settled:
    layout = draft.layout
    people = np.array([draft.group_people(group) for group in draft.groups])
    varying = np.array([screen.varying[:, : len(screen.flat)] for screen in screens])
    enough = np.array([policy.a_few(n) for n in people])[:, None, None]
    few = np.any((varying > 0) & (varying < enough), axis=(0, 1))
    flat, wild = sum(s.flat for s in screens), sum(s.wild for s in screens)
    assert isinstance(flat, np.ndarray)
    assert isinstance(wild, np.ndarray)

    reasons = dict(set_aside)
    for index, name in enumerate(layout.columns):
        if index < len(layout.features) and flat[index]:
            where = "a site" if draft.within_sites else f"{flat[index]:.0f} of the sites"
            reasons[name] = f"constant or nearly so at {where}"
        elif few[index] and not policy.open:
            reasons[name] = "constant in all but a few people of a group"
        elif wild[index]:
            reasons[name] = WILD

    counts = [np.array([screen.classes for screen in screens])]
    levels = np.array([[screen.levels, screen.reference_levels] for screen in screens])
    in_reference = (
        0 * people if study.reference_class is None else counts[0][:, study.reference_class]
    )
    for covariate in filter(lambda covariate: covariate.levels, layout.covariates):
        own, levels = np.split(levels, [covariate.width], axis=2)
        first = np.column_stack([people, in_reference]) - own.sum(axis=2)
        own = np.dstack([first, own])[:, : 1 + (covariate.name in study.adjust_for)]
        own = own.reshape(len(people), -1)
        if not policy.allows(*own.ravel()):
            reasons[covariate.name] = "a level has only a few people in a group"
        elif not covariate.width:
            reasons[covariate.name] = CONSTANT
        elif covariate.name not in reasons:
            counts.append(own)

    if not study.classes and few[-2] and not policy.open:
        raise InputError(
            f"Column {study.target!r} is the same for all but a few people of a group of sites, "
            "so totals would single them out; add sites where it varies."
        )
    plan = draft.replace(
        layout=layout.without(set(reasons)),
        counts=tuple(map(tuple, np.hstack(counts).round().astype(int).tolist())),
    )
    positive = not study.classes and not any(screen.not_positive for screen in screens)
    return Settled(plan, policy, with_log=positive and not wild[-1], set_aside=reasons)
