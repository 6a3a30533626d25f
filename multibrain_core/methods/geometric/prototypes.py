"""The sources as a set of weighted points, for the methods whose papers use single subjects."""

from typing import Self

import numpy as np

from multibrain_core.federation.rounds import Question, ask
from multibrain_core.federation.sources import Sources
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.statistics.sums.prototypes import Prototypes
from multibrain_core.values import Array, Value


class Points(Value):
    """The sources as weighted points. Every source subject is behind exactly one."""

    people: Array
    classes: Array
    """(points, classes): indicators."""
    means: Array
    """(points, predictors)."""
    within: Array
    """The covariance of subjects around their points."""

    @classmethod
    async def of(cls, sources: Sources) -> Self:
        """The sites' prototypes, and for each site group and class the mean of everyone else."""
        groups = await sources.by_group(SecondMoments())
        rosters = sources.each_part
        # Adjusting for confounds is linear. Done here, it lets one release serve all folds.
        answers = await ask([Question(Prototypes(), roster) for roster in rosters])
        people, labels, means = map(np.concatenate, zip(*answers, strict=True))
        if sources.adjustment:
            means = sources.adjustment.predictors(means)
        group = np.repeat([r.groups[0] for r in rosters], [len(a.people) for a in answers])
        d, identity = sources.dimensions, np.eye(len(sources.target.classes))
        classes = identity[labels.astype(int)]
        pieces = [(people, classes, means)]
        for number, moments in zip(sources.groups, groups, strict=True):
            released = classes.T * people * (group == number)
            rest = np.round(moments.sums[d:] - released.sum(axis=1))
            sums, some = moments.products[d:, :d] - released @ means, rest > 0
            pieces.append((rest[some], identity[some], sums[some] / rest[some, None]))
        people, classes, means = map(np.concatenate, zip(*pieces, strict=True))
        within = (Moments.pool(groups).products[:d, :d] - means.T * people @ means) / people.sum()
        return cls(people=people, classes=classes, means=means, within=within)

    @property
    def covariance(self) -> Array:
        """The covariance of the subjects behind the points."""
        deviations = self.means - np.average(self.means, axis=0, weights=self.people)
        return self.within + deviations.T * self.people @ deviations / self.people.sum()

    def joined(self, rows: Array, classes: Array) -> Self:
        """These points, and some single subjects as further ones."""
        return self.replace(
            people=np.append(self.people, np.ones(len(rows))),
            classes=np.vstack([self.classes, classes]),
            means=np.vstack([self.means, rows]),
        )
