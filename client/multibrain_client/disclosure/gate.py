"""The gate decides what may leave a site: rules 1 and 2 of docs/privacy.md.

It judges a request from its parameters and the plan, before anything is computed. It sees only
this site's data, so for the other members of a group it relies on the counts in the plan.
"""

from typing import Any

import numpy as np
from pydantic import Field

from multibrain_core.data.sample import Sample
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster, stands_apart
from multibrain_core.privacy.identifying_columns import has_outlier, is_flat
from multibrain_core.privacy.policy import (
    PEOPLE_PER_DIMENSION,
    VECTORS_PER_PERSON,
    VECTORS_PER_TARGET_PERSON,
    Policy,
)
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.statistics.base import Reach, Stage, Statistic
from multibrain_core.statistics.preparation.screening import measured
from multibrain_core.statistics.preparation.voxels import Mixtures, ScoreProducts
from multibrain_core.statistics.reporting.embedding import NUMBERS_PER_PERSON, MeanEmbedding
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.schema import Study
from multibrain_core.values import Value

ROUNDING = 1e-9


class Spending(Value):
    vectors: dict[str, float] = Field(default_factory=dict)
    """Released so far in a study, for each person behind them. Each part has its own accounts."""
    embedding: float = 0
    """The same for the single numbers of mean embeddings."""
    fitting: bool = False
    """Whether anything has left in the predictors' space, which is fixed from then on."""


class Gate:
    def __init__(self, site: str, study: Study, policy: Policy, spending: Spending) -> None:
        self.site, self.study, self.policy, self.spending = site, study, policy, spending

    def check_plan(self, plan: Plan, parts: dict[int, Sample]) -> None:
        """Judge a plan, given this site's people in each of its groups with their columns."""
        if self.policy.open:
            return
        coordinator = self.study.coordinator
        apart = plan.coordinator == coordinator and stands_apart(coordinator, plan.parts)
        require(apart, Refusal.COUNT, "the coordinator could subtract its own site from a group")
        smallest = min((part.people for part in plan.parts_of(self.site)), default=0)
        require(self.policy.allows(smallest), Refusal.COUNT, "the plan splits the site too finely")
        if plan.counts is None:
            return
        for group, sample in parts.items():
            people = plan.group_people(group)
            counts = list(plan.counts[group])
            if people == len(sample):
                counts += _own_counts(sample)
            require(self.policy.allows(*counts), Refusal.COUNT, "a class or level has only a few")
            features = sample.x[:, : len(plan.layout.features)]
            flat = is_flat(features, self.policy.a_few(len(sample)))
            require(not flat.any(), Refusal.COUNT, "a feature is constant in all but a few")
            columns = sample.x if self.study.classes else measured(sample)[:, :-1]
            require(
                not has_outlier(columns, people).any(), Refusal.COUNT, "a column has a wild value"
            )

    def admit(
        self, statistic: Statistic[Any], roster: Roster, plan: Plan, own: list[Sample]
    ) -> None:
        """Judge one request on this site's people in the roster, and charge its vectors."""
        wanted = statistic.serves(self.study)
        require(wanted, Refusal.OUTSIDE, f"no method of the study needs {statistic.kind}")
        require(own, Refusal.OUTSIDE, "the roster does not include this site")
        require(set(roster.groups) <= set(plan.groups), Refusal.OUTSIDE, "an unknown group")
        of_a_site = roster.scanner is None or roster.site is not None
        require(of_a_site, Refusal.OUTSIDE, "a scanner of no site")
        if target_site := roster.target_site:
            welcome = statistic.takes_target_site and roster.site is None
            outsider = target_site in plan.parts and target_site.group not in roster.groups
            require(
                welcome and outsider, Refusal.OUTSIDE, f"{statistic.kind} takes no such target site"
            )
        if not self.policy.open:
            self._check_count(statistic, roster, plan, own[0])
            self._check_rank(statistic, roster, plan, own[0])
        if statistic.stage is Stage.FITTING and not self.spending.fitting:
            self.spending = self.spending.replace(fitting=True)

    def _check_count(
        self, statistic: Statistic[Any], roster: Roster, plan: Plan, sample: Sample
    ) -> None:
        detail = f"{statistic.kind} may not be read over so small a set"
        require(_reach(roster, plan) >= statistic.reach, Refusal.COUNT, detail)
        if roster.target_site and roster.target_site.site != plan.coordinator:
            hidden = plan.sites(roster.replace(target_site=None)) != [plan.coordinator]
            require(hidden, Refusal.COUNT, "the coordinator's own site hides no target site")
        people = plan.people(
            plan.unknown(roster.replace(target_site=None) if roster.groups else roster)
        )
        effective = statistic.effective_size(people) + ROUNDING
        detail = f"the weights of {statistic.kind} could rest on {effective:.1f} people"
        require(effective >= self.policy.min_subjects, Refusal.COUNT, detail)
        if statistic.classwise() and self.study.classes and roster.site is not None:
            counts = sample.outcomes.sum(axis=0)
            require(self.policy.allows(*counts), Refusal.COUNT, "a class has only a few here")

    def _check_rank(
        self, statistic: Statistic[Any], roster: Roster, plan: Plan, sample: Sample
    ) -> None:
        dimensions, people = sample.x.shape[1], plan.people(plan.unknown(roster))
        if isinstance(statistic, SecondMoments):
            fewest = max(min(map(plan.group_people, roster.groups)), plan.smallest_group)
            room = fewest / PEOPLE_PER_DIMENSION
            detail = f"a matrix of this group may have {room:.0f} dimensions"
            require(dimensions + sample.target.width <= room, Refusal.RANK, detail)
        if isinstance(statistic, MeanEmbedding):
            length = self.spending.embedding + statistic.length / people
            require(length <= NUMBERS_PER_PERSON + ROUNDING, Refusal.RANK, "too long an embedding")
            self.spending = self.spending.replace(embedding=length)
        if isinstance(statistic, ScoreProducts):
            room = people / PEOPLE_PER_DIMENSION
            require(statistic.size <= room, Refusal.RANK, "too many scores for a matrix")
        if not (vectors := statistic.vectors(dimensions)):
            return
        if isinstance(statistic, Mixtures):
            assert plan.layout.geometry is not None
            room = people / PEOPLE_PER_DIMENSION / 2
            require(vectors <= room, Refusal.RANK, "too many mixtures of one block of voxels")
            vectors *= len(statistic.block.voxel_range) / plan.layout.geometry.size
        each = vectors / people
        charges = {}
        for part in filter(roster.holds, plan.parts_of(self.site)):
            if statistic.stage is Stage.REDUCING:
                charges["basis vectors"] = each, 1 / PEOPLE_PER_DIMENSION
            elif part == roster.target_site:
                charges[f"vectors as target site {part.group}"] = (
                    vectors / part.people,
                    VECTORS_PER_TARGET_PERSON,
                )
            else:
                charges[f"gradient vectors of group {part.group}"] = each, VECTORS_PER_PERSON
        spent = dict(self.spending.vectors)
        for account, (charge, cap) in charges.items():
            spent[account] = spent.get(account, 0) + charge
            require(
                spent[account] <= cap + ROUNDING, Refusal.RANK, f"the cap on {account} is spent"
            )
        self.spending = self.spending.replace(vectors=spent)


def _reach(roster: Roster, plan: Plan) -> Reach:
    if roster.site is not None or not roster.groups:
        return Reach.SITE
    left_out = len(set(plan.unknown(plan.everyone).groups) - set(roster.groups))
    return {0: Reach.EVERYONE, 1: Reach.SOURCES}.get(left_out, Reach.GROUP)


def _own_counts(sample: Sample) -> list[int]:
    levels = sample.x[:, list(sample.discrete)].sum(axis=0)
    classes = sample.outcomes.sum(axis=0) if sample.target.classes else []
    return np.concatenate([classes, levels, len(sample) - levels]).astype(int).tolist()
