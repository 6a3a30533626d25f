"""The gate decides what may leave a site: rule 1 of docs/privacy.md, and through `rank` rule 2.

It judges a request from its declaration and the plan before anything is computed, and the result
against that declaration. For the other members of a site group it relies on the plan's counts.
"""

from functools import cache
from typing import Any, TypeVar

import numpy as np

from multibrain_client.disclosure.rank import GRADIENTS, ROUNDING, Spending, charge, check_result
from multibrain_core.data.confounds import Adjustment
from multibrain_core.data.sample import MemberSample, RawSample, Subjects
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster, stands_apart
from multibrain_core.privacy.identifying_columns import has_outlier
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.privacy.relations import rounding_step
from multibrain_core.protocol.census import Census
from multibrain_core.statistics.base import Reach, Stage, Statistic, Total
from multibrain_core.statistics.preparation.basis import OverFeatures
from multibrain_core.statistics.preparation.screening import flat_columns, measured
from multibrain_core.statistics.releases import Sizes
from multibrain_core.study.schema import Study

AnySubjects = TypeVar("AnySubjects", bound=Subjects)


class Gate:
    """One site's judge of one study's census, plan, requests and results."""

    def __init__(self, site: str, study: Study, policy: Policy, spending: Spending) -> None:
        self.site, self.study, self.policy, self.spending = site, study, policy, spending
        self.allowance = np.inf
        """The gradient vectors a person that earlier studies have left to this one."""
        self._protected = study.protected
        self._needs = cache(lambda kind: kind.serves(study))

    def visible(self, own: AnySubjects, statistic: Statistic[Any] | None = None) -> AnySubjects:
        """These people as a statistic or a check may see them: only a noisy sum sees a secret."""
        concealed = self._protected and not (statistic and statistic.noisy)
        return own.without_target() if concealed else own

    def check_census(self, census: Census) -> None:
        """Every count in it must pass rule 1, and every size be no more than a power of √2."""
        if own := census.contribution:
            counts = own.people, *(own.classes or ()), *own.scanners, *own.left_out.values()
            enough = self.policy.allows(*filter(None, counts))
            require(enough, Refusal.COUNT, "the census counts only a few people")
            steps = 2 * np.log2(list(own.sizes.values()))
            require(np.allclose(steps, steps.round()), Refusal.RANK, "the census has exact sizes")

    def check_plan(self, plan: Plan, parts: dict[int, RawSample]) -> None:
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
        for group, own in parts.items():
            sample = self.visible(own)
            people = plan.group_people(group)
            counts = list(plan.counts[group])
            if people == len(sample):
                counts += _own_counts(sample)
            require(self.policy.allows(*counts), Refusal.COUNT, "a class or level has only a few")
            features = sample.x[:, : len(plan.layout.features)]
            flat = flat_columns(sample, features)
            require(not flat.any(), Refusal.COUNT, "a feature is constant in all but a few")
            columns = measured(sample)[:, :-1] if sample.target.numeric else sample.x
            require(
                not has_outlier(columns, people).any(), Refusal.COUNT, "a column has a wild value"
            )

    def check_space(self) -> None:
        """The predictors may not change once anything has left in their space."""
        require(not self.spending.fitting, Refusal.RANK, "a second space would be a second matrix")

    def admit(
        self, statistic: Statistic[Any], roster: Roster, plan: Plan, own: Subjects, sizes: Sizes
    ) -> None:
        """Judge one request on this site's people in the roster, and charge for it."""
        declared = hasattr(statistic, "reads") and hasattr(statistic, "reach")
        require(declared, Refusal.UNDECLARED, f"{statistic.kind} does not say what it reads")
        wanted = self._needs(type(statistic))
        require(wanted, Refusal.OUTSIDE, f"nothing in the study needs {statistic.kind}")
        require(set(roster.groups) <= set(plan.groups), Refusal.OUTSIDE, "an unknown group")
        of_a_site = roster.scanner is None or roster.site is not None
        require(of_a_site, Refusal.OUTSIDE, "a scanner of no site")
        require(statistic.layers <= len(plan.parts), Refusal.OUTSIDE, "more layers than sites")
        if named := len(roster.target_sites):
            welcome = statistic.takes_target_site and roster.site is None
            outsiders = sum(part.group not in roster.groups for part in plan.members(roster))
            one_each = named == outsiders == statistic.layers
            require(welcome and one_each, Refusal.OUTSIDE, f"{statistic.kind} takes no such site")
        if not self.policy.open:
            self._check_count(statistic, roster, plan, self.visible(own))
            if isinstance(statistic, OverFeatures):
                sites = [part.people for part in plan.members(plan.unknown(roster))]
                coarse = statistic.step >= rounding_step(sites, statistic.features)
                require(coarse, Refusal.COUNT, "features that are too finely rounded for a basis")
            spending = charge(self.spending, self.site, statistic, roster, plan, sizes)
            if isinstance(statistic, GRADIENTS):
                left = self.allowance - spending.gradient_vectors(self.site, plan)
                require(left > -ROUNDING, Refusal.GRADIENTS, "the lasting allowance is spent")
            self.spending = spending
        if statistic.stage >= Stage.FITTING and not self.spending.fitting:
            self.spending = self.spending.replace(fitting=True)

    def compute(
        self,
        statistic: Statistic[Total],
        own: Subjects,
        sizes: Sizes,
        by: Adjustment | None,
        layer: int | None = None,
    ) -> Total:
        """An admitted statistic's result, from the columns and within the bounds it declared.

        People who are a target site have a `layer`.
        """
        try:
            with np.errstate(all="ignore"):
                shown = self.visible(own, statistic).showing(statistic.reads)
                if by and isinstance(shown, MemberSample):
                    shown = by.apply(shown)
                if layer is None:
                    result = statistic.compute(shown)
                else:
                    result = statistic.compute_as_target(shown, layer)
        except (ValueError, IndexError, KeyError) as error:
            raise RefusedError(Refusal.MALFORMED, f"its parameters do not fit ({error})") from error
        check_result(statistic, result, sizes)
        return result

    def _check_count(
        self, statistic: Statistic[Any], roster: Roster, plan: Plan, own: Subjects
    ) -> None:
        detail = f"{statistic.kind} may not be read over so small a set"
        require(_reach(roster, plan) >= statistic.reach, Refusal.COUNT, detail)
        sources = roster.sources
        if any(part.site != plan.coordinator for part in roster.target_sites):
            hidden = plan.sites(sources) != [plan.coordinator]
            require(hidden, Refusal.COUNT, "the coordinator's own site hides no target site")
        people = plan.people(plan.unknown(sources if roster.groups else roster))
        effective = statistic.effective_size(people) + ROUNDING
        detail = f"the weights of {statistic.kind} could rest on {effective:.1f} people"
        require(effective >= self.policy.min_subjects, Refusal.COUNT, detail)
        if statistic.by_class and self.study.classes and roster.site is not None:
            counts = own.outcomes.sum(axis=0)
            require(self.policy.allows(*counts), Refusal.COUNT, "a class has only a few here")


def _reach(roster: Roster, plan: Plan) -> Reach:
    if roster.site is not None or not roster.groups:
        return Reach.SITE
    left_out = len(set(plan.unknown(plan.everyone).groups) - set(roster.groups))
    return {0: Reach.EVERYONE, 1: Reach.SOURCES}.get(left_out, Reach.GROUP)


def _own_counts(sample: RawSample) -> list[int]:
    levels = sample.x[:, list(sample.discrete)].sum(axis=0)
    classes = sample.outcomes.sum(axis=0) if sample.target.classes else []
    return np.concatenate([classes, levels, len(sample) - levels]).astype(int).tolist()
