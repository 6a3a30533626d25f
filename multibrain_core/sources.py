"""The labelled sites of one fit, as a method sees them: something to ask for totals."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from multibrain_core.policy import VECTORS_PER_GUEST, VECTORS_PER_PERSON, Policy
from multibrain_core.rounds import Part, Question, Roster, ask
from multibrain_core.sample import Target
from multibrain_core.statistics.base import Statistic, Total
from multibrain_core.statistics.moments import Moments, SiteSums
from multibrain_core.values import Array

UNLIMITED = 10**6


@dataclass(frozen=True)
class Sources:
    """Each method that awaits takes one round, or none if the study has asked the same before."""

    target: Target
    dimensions: int
    """The number of predictors."""
    covariates: int
    """How many of the predictors, the last ones, are covariates."""
    parts: tuple[Part, ...]
    guests: tuple[Part, ...]
    """The parts that this fit will predict at and that may add to a total, without labels."""
    policy: Policy
    """The strictest of the sites' policies."""
    fits: int
    """In how many of a method's fits, over folds and the final one, each site is a source."""

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(sorted({part.group for part in self.parts if part.group is not None}))

    @property
    def sites(self) -> dict[str, int]:
        """The number of people at each site."""
        people: Counter[str] = Counter()
        for part in self.parts:
            people[part.site] += part.people
        return dict(people)

    @property
    def people(self) -> int:
        return sum(part.people for part in self.parts)

    def vector_allowance(self, share: float) -> float:
        """The gradient vectors this fit may ask for, if its method has this share of the cap."""
        if self.policy.open:
            return UNLIMITED
        return share * VECTORS_PER_PERSON * self.people / self.fits

    def guest_allowance(self, guest: Part) -> float:
        """The gradient vectors that a guest will add to."""
        return UNLIMITED if self.policy.open else VECTORS_PER_GUEST * guest.people

    async def total(self, statistic: Statistic[Total], guest: Part | None = None) -> Total:
        (total,) = await ask([Question(statistic, Roster(groups=self.groups, guest=guest))])
        return total

    async def by_group(self, statistic: Statistic[Total]) -> list[Total]:
        return await ask([Question(statistic, Roster(groups=(group,))) for group in self.groups])

    async def by_site(self, statistic: Statistic[Total]) -> dict[str, Total]:
        groups: dict[str, list[int]] = {}
        for part in self.parts:
            assert part.group is not None
            groups.setdefault(part.site, []).append(part.group)
        rosters = [Roster(groups=tuple(own), site=site) for site, own in groups.items()]
        totals = await ask([Question(statistic, roster) for roster in rosters])
        return dict(zip(groups, totals, strict=True))

    async def site_means(self, moments: Moments) -> Array:
        """(sites, columns of `moments`), in the order of `sites`.

        Sites that withhold a column, for a class or level of a few, get their joint mean in it.
        """
        totals = (await self.by_site(SiteSums())).values()
        people, sums, withheld = map(np.array, zip(*totals, strict=True))
        joint = (moments.sums - sums.sum(axis=0)) / np.maximum(people @ withheld, 1)
        return np.where(withheld, joint, sums / people[:, None])
