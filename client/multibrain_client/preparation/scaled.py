"""A site's data once a study has a space: what every analysis starts from."""

from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from multibrain_client.data.columns import arrange, filled, own_features, own_typical
from multibrain_client.data.observations import observe
from multibrain_client.data.outliers import without_outliers
from multibrain_client.data.records import Records
from multibrain_client.disclosure.placement import Placement
from multibrain_client.disclosure.secret import Secret
from multibrain_client.preparation.planned import PlannedState, member_columns
from multibrain_client.preparation.voxel_stream import VoxelStream
from multibrain_client.voxels.projection import RunningSums, reduced
from multibrain_core.data.design import Design
from multibrain_core.data.feature_space import Space
from multibrain_core.data.observations import Observations
from multibrain_core.data.sample import HeldOutSample, ImageSample, MemberSample, Subjects
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.statistics.base import Stage
from multibrain_core.statistics.releases import Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices


@dataclass
class ScaledState:
    """A site's contributing people in the study's space, and their held-out predictions so far."""

    placement: Placement
    y: Array
    """The members' labels as they are summed, where one extreme one may be capped."""
    space: Space
    records: Records
    """Of all the site's people. Once images have a basis, the features are their components."""
    secret: Secret
    stream: VoxelStream | None
    """In a study of voxels."""
    predictions: dict[str, Array] = field(default_factory=dict)
    turn: Indices = field(init=False)
    """Members in one turn were predicted with the help of the same labels."""
    _harmonised: dict[bytes, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.turn = np.zeros_like(self.placement.group)

    @classmethod
    def after(
        cls, before: "PlannedState | ScaledState", space: Space, secret: Secret, sums: RunningSums
    ) -> Self:
        """`sums` are those of any voxels that an earlier process has already been through."""
        placement = before.placement
        members, plan = placement.members, placement.plan
        require(plan.counts is not None, Refusal.OUTSIDE, "a space before the plan")
        screened = plan.layout.without(set(plan.layout.columns) - set(space.layout.columns))
        layout = space.layout.replace(features=()) if space.images else space.layout
        require(layout == screened, Refusal.OUTSIDE, "columns that were not screened")
        y, stream = (
            (before.raw.y, None) if isinstance(before, PlannedState) else (before.y, before.stream)
        )
        vars(before).pop("members", None)  # They refer back to it, and would outlast it.
        records = members.records
        if space.images:
            if not stream:
                raise RefusedError(Refusal.OUTSIDE, "components of no images")
            records = reduced(records, space, stream.finish())
        elif members.study.voxelwise:
            require(not stream, Refusal.OUTSIDE, "a second basis of the images")
            stream = VoxelStream(members, plan, space, sums)
        return cls(placement, y, space, records, secret, stream)

    @property
    def study(self) -> Study:
        return self.placement.members.study

    @property
    def truth(self) -> Array:
        """The members' labels as they were read."""
        return self.records.y[self.placement.members.rows]

    @cached_property
    def members(self) -> MemberSample:
        members, records, space = self.placement.members, self.records, self.space
        columns = filled(member_columns(members, records, space.layout), space.centre)
        if not self.placement.groups:
            columns = without_outliers(columns, space)
        standard = space.standard(columns)
        own = own_features(records, own_typical(records, self.study, members.rows))
        return MemberSample(
            site=records.site,
            target=space.target,
            x=space.projected(standard),
            y=self.y,
            columns=standard,
            discrete=space.layout.indicators(space.components),
            is_source=True,
            own=own[members.rows] if self.study.own_features else None,
            voxelwise=None if records.voxelwise is None else records.voxelwise[members.rows],
            policy=records.policy,
            covariates=space.layout.covariate_width,
            group=self.placement.group,
            scanner=members.scanner,
            observed=~np.isnan(arrange(records, space.layout)[members.rows]),
            member=np.arange(len(members)),
            draw=cache(partial(self.secret.normals, members.subjects)),
            harmonise=self._harmonise,
            observe=lambda: self.observations,
        )

    @cached_property
    def design(self) -> Design:
        return self.study.design(self.space)

    @cached_property
    def observations(self) -> Observations:
        """The members' scans as rows of the study's linear model."""
        members = self.placement.members
        # Prediction fills its gaps once: totals of two fillings would differ by the few with gaps.
        filled_in = self.members.columns[:, : len(self.space.layout.features)]
        given = members.rows, self.y, members.scanner, None if self.study.terms else filled_in
        return observe(self.records, self.study, self.space, *given)

    def sample(self, stage: Stage) -> Subjects:
        """All contributing people, as a statistic of this stage sees them."""
        members = self.members
        if stage is Stage.STREAMING and self.stream and not self.space.images:
            return ImageSample(
                target=members.target,
                y=members.y,
                covariates=members.x,
                scanner=members.scanner,
                voxels=self.stream,
                secret_normals=members.secret_normals,
                policy=members.policy,
                observe=lambda: self.observations,
            )
        require(stage > Stage.STREAMING, Refusal.OUTSIDE, "asked at the wrong stage")
        if stage is not Stage.VALIDATING:
            return members
        keys = np.column_stack([members.group, members.scanner, self.turn])
        return HeldOutSample(
            target=members.target,
            y=members.y,
            truth=self.truth,
            predictions=self.predictions,
            stratum=np.unique(keys, axis=0, return_inverse=True)[1],
        )

    def sizes(self, people: int) -> Sizes:
        sizes = Sizes.of(self.space, people // self.records.policy.min_subjects)
        return sizes._replace(
            terms=len(self.design.names), design_cells=len(self.design.cell_names)
        )

    def _harmonise(self, reference: Reference) -> Array:
        """All members are harmonised once, however many folds and steps ask for some of them."""
        members, basis = self.members, self.space.basis
        if members.voxelwise is not None:
            return reference.without_confounds(members.voxelwise, members.columns)
        if (key := reference.to_bytes()) not in self._harmonised:
            features = reference.harmonise_each(members.columns, members.scanner)
            self._harmonised = {key: features if basis is None else features @ basis}
        return self._harmonised[key]
