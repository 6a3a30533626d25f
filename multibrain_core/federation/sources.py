"""The labelled sites of one fit, as a method sees them: something to ask for totals."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from multibrain_core.data.confounds import Adjustment
from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.federation.protected.budget import Budget
from multibrain_core.federation.protected.target import NoisyTarget
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.numerics.moments import Moments
from multibrain_core.privacy.policy import VECTORS_PER_PERSON, VECTORS_PER_TARGET_PERSON, Policy
from multibrain_core.statistics.base import Gradient, Statistic, Total
from multibrain_core.statistics.releases import Sizes
from multibrain_core.statistics.sums.moments import SiteSums
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

UNLIMITED = 10**6


@dataclass(frozen=True)
class Sources:
    """The labelled sites of one fit, which a method asks for totals.

    Each await takes one round, or none if the study has asked the same before.
    """

    target: Target
    dimensions: int
    """The number of predictors."""
    covariates: int
    """How many of the predictors, the last ones, are covariates."""
    parts: tuple[Part, ...]
    target_sites: tuple[Part, ...]
    """The parts that this fit will predict at and that may add to a total, without labels."""
    policy: Policy
    """The strictest of the sites' policies."""
    fits: int
    """In how many of a method's fits, over folds and the final one, each site is a source."""
    methods: tuple[str, ...] = ()
    """All methods of the study, which share the sites' caps."""
    adjustment: Adjustment | None = None
    """Sites apply it before they compute anything, so a method need not know of it."""
    class_counts: tuple[tuple[int, ...], ...] = ()
    """Of each site that is a source as a whole, and whose census gave them."""
    coordinator: str | None = None
    scanners_apart: bool = False
    study: Study | None = None
    space: Space | None = None
    """For the methods that look behind the predictors, at the columns that they were made from."""
    noisy: NoisyTarget | None = None
    """Under protected release. It fills the target into the sites' sums and the groups' moments."""
    budget: Budget | None = None
    """The study's, of which a method may spend its `noise_share`."""

    def per_scanner(self) -> "Sources":
        """The same sources, where each of a site's scanners counts as a site."""
        return replace(self, scanners_apart=True)

    @cached_property
    def unknown(self) -> "Sources":
        """Those whom the coordinator cannot subtract. The rules count them alone."""
        others = tuple(part for part in self.parts if part.site != self.coordinator)
        return replace(self, parts=others) if 0 < len(others) < len(self.parts) else self

    @property
    def held_out(self) -> list[Part]:
        """The labelled parts that this fit leaves out. If there are any, it is only validated."""
        return [part for part in self.target_sites if part.group is not None]

    @property
    def least_penalty(self) -> float:
        """For a ridge fit on the features."""
        return self.space.least_penalty if self.space else 0

    @cached_property
    def groups(self) -> tuple[int, ...]:
        return tuple(sorted({part.group for part in self.parts if part.group is not None}))

    @property
    def each_part(self) -> list[Roster]:
        """A roster a site, or a part of one if it is split. Each is the same in every fold."""
        return [Roster(groups=(p.group,), site=p.site) for p in self.parts if p.group is not None]

    @property
    def sites(self) -> dict[str, int]:
        """The number of people at each site."""
        return {name: people for name, (_, people) in self._units().items()}

    @cached_property
    def people(self) -> int:
        return sum(part.people for part in self.parts)

    def vector_allowance(self, share: float, reserved: bool = False) -> float:
        """The gradient vectors this fit may ask for, if its method has this share of the cap.

        With classes, half of the cap is reserved for the baselines. The other methods divide the
        rest in proportion to their shares.
        """
        if self.policy.open:
            return UNLIMITED
        if not reserved:
            asked = max(0.5, sum(METHODS[method].vectors for method in self.methods))
            share *= (0.5 if self.target.classes else 1) / asked
        return share * VECTORS_PER_PERSON * self.unknown.people / self.fits

    def target_site_allowance(self, target_site: Part) -> float:
        """The gradient vectors that a target site will add to."""
        hosts = max(1, sum(METHODS[method].target_sites for method in self.methods))
        return (
            UNLIMITED
            if self.policy.open
            else VECTORS_PER_TARGET_PERSON * target_site.people / hosts
        )

    @property
    def adjusting(self) -> Array:
        """(the space's predictors, this fit's): the linear map that the adjustment is."""
        assert self.space is not None
        identity = np.eye(self.space.dimensions)
        return self.adjustment.predictors(identity) if self.adjustment else identity

    async def ask(self, statistic: Statistic[Total], rosters: list[Roster]) -> list[Total]:
        questions = [Question(statistic, roster, self.adjustment) for roster in rosters]
        return await (self.noisy.answer(questions, self.groups) if self.noisy else ask(questions))

    async def total(self, statistic: Statistic[Total], *target_sites: Part) -> Total:
        roster = Roster(groups=self.groups, target_sites=target_sites)
        (total,) = await self.ask(statistic, [roster])
        return total

    async def effective_n(self, gradient: Gradient[Any]) -> float:
        """On how many people a gradient would rest, not counting the coordinator's own."""
        if self.policy.open:
            return self.people
        return (await self.unknown.total(gradient.weights())).effective_size

    async def gradient(self, gradient: Gradient[Total]) -> Total | None:
        """A gradient's total, or None where it would rest on too few people to be released."""
        effective_n = await self.effective_n(gradient)
        if effective_n < self.policy.min_subjects:
            return None
        return await self.total(gradient.replace(effective_n=effective_n))

    def blur(self, inverse_hessian: Array) -> float:
        """The gap to a minimum that the sites' rounding of a gradient to whole units would show.

        Each adds an error of variance 1/12, and a step that followed one such gradient is judged
        by another. No further step brings a fit closer.
        """
        return 0 if self.policy.open else len(self.parts) / 12 * inverse_hessian.trace()

    def vectors(self, statistic: Statistic[Any]) -> float:
        """What a statistic draws from this fit's allowance."""
        width = self.dimensions
        return statistic.vectors(Sizes(width, width, self.covariates, self.target.width, cells=0))

    async def by_group(self, statistic: Statistic[Total]) -> list[Total]:
        return await self.ask(statistic, [Roster(groups=(group,)) for group in self.groups])

    async def by_site(self, statistic: Statistic[Total]) -> dict[str, Total]:
        units = self._units()
        totals = await self.ask(statistic, [roster for roster, _ in units.values()])
        return dict(zip(units, totals, strict=True))

    async def site_means(self, moments: Moments) -> Array:
        """(sites, columns of `moments`), in the order of `sites`.

        Sites that withhold a column, for a class or level of a few, get their joint mean in it.
        """
        totals = (await self.by_site(SiteSums())).values()
        people, sums, withheld = map(np.array, zip(*totals, strict=True))
        joint = (moments.sums - sums.sum(axis=0)) / np.maximum(people @ withheld, 1)
        return np.where(withheld, joint, sums / people[:, None])

    def _units(self) -> dict[str, tuple[Roster, int]]:
        """Each site or scanner, with its roster and its number of people."""
        units: dict[str, tuple[Roster, int]] = {}
        for part in self.parts:
            assert part.group is not None
            roster, people = units.get(part.site, (Roster(groups=(), site=part.site), 0))
            roster = roster.replace(groups=(*roster.groups, part.group))
            if self.scanners_apart and part.scanners:
                for scanner, people in enumerate(part.scanners):
                    name = f"{part.site}, scanner {scanner + 1}"
                    units[name] = roster.replace(scanner=scanner), people
            else:
                units[part.site] = roster, people + part.people
        return units
