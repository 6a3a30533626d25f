"""A study's preparation, and the prepared study that an analysis starts from."""

from dataclasses import dataclass, replace
from typing import Self

from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import SCALE_SHARE, Budget
from multibrain_core.federation.protected.scale import target_scale
from multibrain_core.federation.protected.target import NoisyTarget
from multibrain_core.federation.sources import Sources
from multibrain_core.privacy.policy import Policy
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import Scaled
from multibrain_core.study.schema import Study
from multibrain_server.exchange.aggregator import Aggregator
from multibrain_server.participants import describe_sites
from multibrain_server.planning.planner import settle
from multibrain_server.planning.reduction import budget_dimensions, make_room, reduce
from multibrain_server.planning.standardise import standardise
from multibrain_server.planning.voxel_basis import BasisMaker, ReducedImages
from multibrain_server.results import Protection, Reduction, StudyResults


@dataclass(frozen=True)
class Prepared:
    """A study whose sites agree on its people, site groups, columns and scales."""

    study: Study
    censuses: list[Census]
    plan: Plan
    policy: Policy
    """The strictest of the sources' policies."""
    space: Space
    set_aside: dict[str, str]
    """The columns that are not used, and why."""
    aggregator: Aggregator
    reduction: Reduction = "none"
    images: ReducedImages | None = None
    """Once the voxels of a study of images are reduced."""
    spent: float = 0
    """The share of `budget` that an earlier part of the analysis has had."""
    sloped: str = ""
    """A column whose slope on each scanner the sites have taken out of the features and terms."""

    @property
    def budget(self) -> Budget:
        """What the preparation has left for the analysis, under protected release."""
        left = 1 - SCALE_SHARE if self.space.target.numeric else 1
        return Budget(self.policy.mu).share(left * (1 - self.spent))

    @property
    def largest_site(self) -> int:
        """In people, whether they contribute or not."""
        return max(each.contribution.listed for each in self.censuses if each.contribution)

    def sources(self, held_out: int | None, noisy: NoisyTarget | None) -> Sources:
        """The sources of a fit without one site group, or with all."""
        plan, space = self.plan, self.space
        return Sources(
            target=space.target,
            dimensions=space.dimensions,
            covariates=space.layout.covariate_width,
            parts=tuple(part for part in plan.parts if part.group not in (None, held_out)),
            target_sites=tuple(part for part in plan.parts if part.group == held_out),
            policy=self.policy,
            fits=len(plan.groups),
            methods=self.study.all_methods,
            coordinator=plan.coordinator,
            study=self.study,
            space=space,
            noisy=noisy,
            budget=self.budget,
        )

    async def reduced(self, reserved_vectors: int = 0) -> Self:
        """The study with features or images reduced to as many components as rule 2 allows.

        The basis leaves `reserved_vectors` weighted sums of rows for the analysis to ask for.
        """
        study, plan, aggregator = self.study, self.plan, self.aggregator
        budget = budget_dimensions(study, self.space, plan, self.policy, reserved_vectors)
        if not (study.voxelwise and plan.layout.geometry):
            space, reduction = await reduce(self.space, plan, budget, aggregator)
            return replace(self, space=space, reduction=reduction)
        maker = BasisMaker(study, plan, plan.layout.geometry, budget, aggregator, self.largest_site)
        space, reduction, images = maker.reduce(self.space)
        return replace(self, space=space, reduction=reduction, images=images)

    async def describe(self) -> StudyResults:
        """The results that any study has. It takes one round, which an analysis can share."""
        protection = Protection(epsilon=self.policy.epsilon, mu=self.policy.mu)
        return StudyResults(
            sites=await describe_sites(self.study, self.censuses, self.plan, self.space),
            study=self.study,
            policy=self.policy,
            protection=protection if self.study.protected else None,
            features=self.space.measures,
            reduction=self.reduction,
            components=self.space.components,
            set_aside=self.set_aside,
            voxels_set_aside=self.images.voxels_set_aside if self.images else 0,
            rounds=self.aggregator.rounds,
            released=self.aggregator.released,
        )


async def prepare(study: Study, aggregator: Aggregator) -> Prepared:
    """Open the study at every site, settle its site groups and columns, and standardise those."""
    aggregator.step = "Reading the sites' files"
    censuses = aggregator.open(study)

    aggregator.step = "Agreeing on groups and columns"
    settled = await settle(study.concealed, censuses, aggregator)
    space, set_aside = await standardise(study.concealed, settled)
    sources = settled.plan.sites(settled.plan.everyone)
    limits = [census.policy.epsilon for census in censuses if census.site in sources]
    policy = settled.policy.replace(epsilon=min(*limits, study.epsilon or limits[0]))
    if study.protected:
        target = Target(classes=study.classes)
        if target.numeric:
            budget = Budget(policy.mu).share(SCALE_SHARE)
            target = await target_scale(study, settled.plan, budget)
        space = space.replace(target=target)
    space = make_room(space, settled.plan, policy)
    aggregator.tell(Scaled(space=space))
    return Prepared(study, censuses, settled.plan, policy, space, set_aside, aggregator)
