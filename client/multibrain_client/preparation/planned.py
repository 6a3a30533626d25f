"""A site's data once a study has a plan or a draft of one, and before it has a scale."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np

from multibrain_client.data.columns import arrange, check_units, filled, on_grid, typical, with_all
from multibrain_client.data.records import Records
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.placement import Placement
from multibrain_client.disclosure.secret import Secret
from multibrain_core.data.feature_space import Layout
from multibrain_core.data.sample import RawSample, Target
from multibrain_core.federation.plan import Plan
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.statistics.base import Stage
from multibrain_core.statistics.releases import Sizes
from multibrain_core.values import Array


@dataclass(frozen=True)
class PlannedState:
    """A site's contributing people in their site groups, with their columns as read."""

    placement: Placement
    raw: RawSample

    @classmethod
    def of(cls, members: ContributingSet, plan: Plan, secret: Secret) -> Self:
        study = members.study
        placement, records = Placement.of(members, plan), members.records
        y = records.y[members.rows]
        target = Target(classes=study.classes, absent=not study.target)
        for group in placement.groups if target.numeric and not study.protected else ():
            rows = placement.group == group
            y[rows] = members.labels(rows, plan.group_people(group))
        for name in study.extras if placement.groups else ():
            if records.covariates[name][members.rows].isna().all():
                remedy = "fill it in, or take it out of the study"
                raise records.fault(name, f"no labelled subject has a value; {remedy}.")
        columns = arrange(records, plan.layout)[members.rows]
        gaps = np.isnan(columns[:, : len(plan.layout.features)])
        columns = filled(columns, typical(columns, plan.layout))
        lacking = np.flatnonzero(gaps.all(axis=0))
        if study.terms:
            columns[:, lacking] = [
                plan.layout.sizes.get(plan.layout.features[i], 0) for i in lacking
            ]
        raw = RawSample(
            target=target,
            y=y,
            x=np.nan_to_num(columns),
            covariates=plan.layout.covariate_width,
            discrete=plan.layout.indicators(),
            scanner=members.scanner,
            policy=records.policy,
            complete=gaps.sum(axis=1) == len(lacking),
            member=np.arange(len(members)),
            draw=cache(partial(secret.normals, members.subjects)),
            lacking=tuple(lacking.tolist()) if study.terms else (),
        )
        return cls(placement, raw)

    @property
    def is_draft(self) -> bool:
        return self.placement.plan.counts is None

    def sample(self, stage: Stage) -> RawSample:
        """All contributing people, as a statistic of this stage sees them."""
        now = Stage.SCREENING if self.is_draft else Stage.SCALING
        require(stage is now, Refusal.OUTSIDE, "asked at the wrong stage")
        return self.raw

    def sizes(self, people: int) -> Sizes:
        raw, columns = self.raw, self.raw.x.shape[1]
        cells = people // raw.policy.min_subjects
        return Sizes(columns, columns, raw.covariates, raw.target.width, cells)


def in_layout(members: ContributingSet, layout: Layout) -> ContributingSet:
    """The same people, once their units are checked and their images are on the study's grid."""
    check_units(members.concealed.records, members.study.concealed, layout)
    records = on_grid(members.records, layout)
    return replace(members, records=with_all(records, layout) if members.study.terms else records)


def member_columns(members: ContributingSet, records: Records, layout: Layout) -> Array:
    """The members' columns, with missing cells filled from the members alone."""
    columns = arrange(records, layout)[members.rows]
    return filled(columns, typical(columns, layout))
