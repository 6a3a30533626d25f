"""The sources' totals, split into what varies within sites and what varies between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multibrain_core.errors import FitError
from multibrain_core.federation.rounds import together
from multibrain_core.federation.sources import Sources
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.spread import TargetSpread
from multibrain_core.values import Array, Indices

LEAST_WITHIN = 0.005
"""With less of the target's variance within sites, only their contrast is left to learn from."""


@dataclass(frozen=True)
class SiteMoments:
    """Each source site's means, and the scatter within sites.

    Sites that withhold their mean of the target count as one site.
    """

    people: Array
    x: Array
    """(sites, predictors): the means."""
    outcomes: Array
    """(sites, the target's columns): the means."""
    deviations: Array
    """The same shape: mean absolute deviations of a numeric target, zero where unknown."""
    within: Array
    """The scatter of (x, outcomes) about each site's own mean."""
    covariates: int
    confounded: bool
    """Whether the site nearly decides the target, so that all sites had to count as one."""

    @classmethod
    async def gather(cls, sources: Sources) -> "SiteMoments":
        """Ask the sources for their moments, in one round."""
        requests: list[Any] = [sources.by_group(SecondMoments()), sources.by_site(SiteSums())]
        if not sources.target.classes:
            requests.append(sources.by_site(TargetSpread()))
        groups, sums, *spreads = await together(requests)
        moments, d = Moments.pool(groups), sources.dimensions
        if moments.scatter[d:, d:].trace() < 1e-9 * moments.people:
            raise FitError("the target is the same for everyone at the sources")
        people = np.array([each.people for each in sums.values()], dtype=float)
        totals = people[:, None] * await sources.site_means(moments)
        deviations = np.zeros_like(totals[:, d:])
        for spread in spreads:
            deviations += [each.sums for each in spread.values()]

        def merged(labels: Indices, confounded: bool) -> SiteMoments:
            members = np.unique(labels)[:, None] == labels
            sizes = members @ people
            means = members @ totals / sizes[:, None]
            within = moments.products - (sizes * means.T) @ means
            spread = members @ deviations / sizes[:, None] * (members.sum(axis=1) == 1)[:, None]
            x, outcomes = np.hsplit(means, [d])
            return cls(sizes, x, outcomes, spread, within, sources.covariates, confounded)

        withholding = np.array([each.withheld[d:].any() for each in sums.values()])
        sites = merged(np.where(withholding, -1, np.arange(len(people))), confounded=False)
        # Every contrast of classes must vary within sites; of a numeric target, the plain column.
        judged = len(sources.target.classes) or 1
        spare = (sites.yy - LEAST_WITHIN * moments.scatter[d:, d:])[:judged, :judged]
        if np.linalg.eigvalsh(spare).min() > -1e-7 * moments.people:
            return sites
        return merged(np.zeros(len(people), dtype=np.intp), confounded=True)

    def __len__(self) -> int:
        return len(self.people)

    @property
    def predictors(self) -> int:
        """The number of predictors."""
        return self.x.shape[1]

    @property
    def freedom(self) -> float:
        """The degrees of freedom of `within`."""
        return self.people.sum() - len(self)

    @property
    def xx(self) -> Array:
        """The predictors' scatter within sites."""
        return self.within[: self.predictors, : self.predictors]

    @property
    def xy(self) -> Array:
        """The products of the predictors and the target's columns within sites."""
        return self.within[: self.predictors, self.predictors :]

    @property
    def yy(self) -> Array:
        """The scatter of the target's columns within sites."""
        return self.within[self.predictors :, self.predictors :]

    @property
    def outcome_mean(self) -> Array:
        """The mean of each of the target's columns, over all people."""
        return self.people @ self.outcomes / self.people.sum()

    @property
    def outcome_spread(self) -> Array:
        """The standard deviation of each of the target's columns, over all people."""
        between = self.people @ (self.outcomes - self.outcome_mean) ** 2
        return np.sqrt((self.yy.diagonal() + between) / self.people.sum())

    @property
    def spreads(self) -> Array:
        """Each site's standard deviations of a numeric target's columns.

        They are in proportion to its deviations, and match the exact variance within sites.
        """
        known = self.deviations.min(axis=1) > 1e-9
        variances = np.tile(self.yy.diagonal() / self.freedom, (len(self), 1))
        if known.any():
            squares = self.deviations[known] ** 2
            variances[known] *= squares / np.average(squares, 0, self.people[known])
        return np.sqrt(variances)
