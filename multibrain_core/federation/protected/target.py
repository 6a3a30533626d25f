"""A clinical target's noisy totals, and the moments that a fit would have had without the noise.

The target enters every linear method through its sum on each scanner and its products with the
predictors within scanners. Both leave once, and serve all methods and folds.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, pinvh

from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import Noisy
from multibrain_core.federation.protected.shrinkage import like_exact, shrunk_means
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.numerics.design import contrasts
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.protected.target import TargetProducts
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums, Sums
from multibrain_core.statistics.sums.spread import Deviations, TargetSpread
from multibrain_core.values import Array

MOST_EXPLAINED = 0.95
"""Of the target's variance within a group's scanners. Noise alone could pass 1."""

CLIPPED = 0.85
"""About this share of the rows are longer than the radius."""

RAREST = 1e-3
"""No class is taken to be rarer on a scanner, so that every fit has every class."""


class Cell(NamedTuple):
    """The people of one scanner, or of a site's part of a group if the site is split."""

    roster: Roster
    people: int
    mean: Array
    """Of the predictors."""
    code: Array
    """The noisy mean of the target's code."""
    variance: float
    """Of that noise."""


@dataclass(frozen=True)
class NoisyTarget:
    """What a study knows of a protected target. Products are in the basis of `transform`."""

    target: Target
    components: int
    predictors: dict[int, Moments]
    within: dict[int, Array]
    """For each group, the predictors' exact moments, and their scatter within cells."""
    cells: list[Cell]
    plan: Plan
    statistic: TargetProducts
    products: dict[int, Noisy]
    """For each group, (predictors, codes), with the loss from clipping undone."""
    variance: float
    variance_error: float
    """Of a numeric target within cells, and the relative variance of that estimate."""
    _folds: dict[tuple[int, ...], dict[int, tuple[Array, Array]]] = field(default_factory=dict)

    @cached_property
    def transform(self) -> Array:
        """The linear map nearest to what the sites did: theirs, and then the clipping.

        By Stein's lemma, clipping takes more from a component that is more of a row's length.
        """
        sent = self.statistic.transform
        spreads = np.sum(sent * (np.sum(list(self.within.values()), axis=0) @ sent), axis=0)
        shares = spreads / (spreads.sum() + 3 * spreads)
        return sent * (1 - CLIPPED * shares / shares.sum()) / (1 - CLIPPED / len(shares))

    @property
    def by_cell(self) -> tuple[Array, Array, Array]:
        """The cells' people, noisy mean codes and variances of that noise."""
        _, people, _, codes, variances = zip(*self.cells, strict=True)
        return np.array(people), np.array(codes), np.array(variances)

    def columns(self, codes: Array) -> Array:
        """Differences of codes, as differences of the target's columns."""
        return codes @ contrasts(self.target.width) if self.target.classes else codes

    def means(self, groups: tuple[int, ...]) -> list[tuple[Cell, Array]]:
        """These groups' cells, each with its posterior mean of the target's columns."""
        cells = [cell for cell in self.cells if cell.roster.groups[0] in groups]
        *_, codes, variances = zip(*cells, strict=True)
        means = self.columns(shrunk_means(np.array(codes), np.array(variances))[0])
        if self.target.classes:
            means = np.maximum(means + 1 / self.target.width, RAREST)
            means /= means.sum(axis=1, keepdims=True)
        return list(zip(cells, means, strict=True))

    def sums(self, roster: Roster, groups: tuple[int, ...]) -> Array:
        """The target's columns summed over a roster of one site, as a fit on `groups` has them."""
        return np.sum(
            [
                cell.people * mean
                for cell, mean in self.means(groups)
                if (cell.roster.site, cell.roster.groups[0] in roster.groups) == (roster.site, True)
                and roster.scanner in (None, cell.roster.scanner)
            ],
            axis=0,
        )

    def scatter(self, groups: tuple[int, ...]) -> dict[int, Array]:
        """For each of these groups, the scatter of the target's columns within its cells."""
        scatter = {group: np.zeros((self.target.width,) * 2) for group in groups}
        for cell, mean in self.means(groups):
            each = np.diag(mean) - np.outer(mean, mean) if self.target.classes else self.variance
            scatter[cell.roster.groups[0]] += cell.people * each
        return scatter

    def variation(self) -> tuple[Array, float]:
        """Everyone's scatter of the target's columns within cells, without bias, and its error.

        The error is the variance that the noise gives it, relative to its square.
        """
        people, codes, variances = self.by_cell
        if not self.target.classes:
            return people.sum() * self.variance * np.eye(1), self.variance_error
        squares = (people * codes.T) @ codes - people @ variances * np.eye(codes.shape[1])
        counts = self.columns(people @ codes) + people.sum() / self.target.width
        corners = contrasts(self.target.width)
        scatter = corners.T @ (corners * counts @ corners.T - squares) @ corners
        least = np.sum(list(self.scatter(tuple(self.predictors)).values()), axis=0) / 2
        if np.any(np.diag(scatter) < np.diag(least)):
            scatter = least
        error = people**2 * variances @ (4 * np.sum(codes**2, axis=1))
        return scatter, error / np.trace(scatter) ** 2

    def unbiased(self) -> tuple[Array, Array]:
        """Everyone's X'Y within cells, and the covariance of each code's noise in it."""
        back = np.linalg.inv(self.transform)
        sums, variance = map(sum, zip(*self.products.values(), strict=True))
        return self.columns(back.T @ sums), variance * back.T @ back

    def calibrated(self, groups: tuple[int, ...]) -> dict[int, tuple[Array, Array]]:
        """Each group's X'Y and Y'Y within cells, for a fit on these groups alone.

        The products are rescaled, so that a fit which expects exact ones is not fooled by noise.
        """
        if groups not in self._folds:
            scatter, back = self.scatter(groups), np.linalg.inv(self.transform)
            people = round(sum(self.predictors[group].people for group in groups))
            within = np.sum([self.within[group] for group in groups], axis=0)
            noisy, noise = map(np.array, zip(*(self.products[g] for g in groups), strict=True))
            products = like_exact(
                noisy,
                noise,
                spreads=np.trace(list(scatter.values()), axis1=1, axis2=2) / noisy.shape[2],
                scatter=np.sum(self.transform * (within @ self.transform), axis=0),
                units=np.sum(self.transform[: self.components, : self.components] ** 2, axis=0),
                people=people,
            )
            self._folds[groups] = {}
            for (group, yy), own in zip(scatter.items(), products, strict=True):
                xy = self.columns(back.T @ own)
                explained = pinvh(yy, rtol=1e-9) @ xy.T @ pinvh(self.within[group], rtol=1e-9) @ xy
                largest = np.abs(np.linalg.eigvals(explained)).max()
                self._folds[groups][group] = xy * min(np.sqrt(MOST_EXPLAINED / largest), 1), yy
        return self._folds[groups]

    def moments(self, group: int, groups: tuple[int, ...]) -> Moments:
        """One group's moments of the predictors and the target, for a fit on `groups`."""
        (people, sums, xx), (xy, yy) = self.predictors[group], self.calibrated(groups)[group]
        totals = np.zeros(len(yy))
        for cell, mean in self.means(groups):
            if cell.roster.groups == (group,):
                totals += cell.people * mean
                xy = xy + cell.people * np.outer(cell.mean, mean)
                yy = yy + cell.people * np.outer(mean, mean)
        return Moments(people, np.append(sums, totals), np.block([[xx, xy], [xy.T, yy]]))

    async def answer(self, questions: list[Question], groups: tuple[int, ...]) -> list[Any]:
        """What a fit on these groups asks for, with the target's columns that the sites conceal."""
        width = self.target.width

        async def one(question: Question) -> Any:
            roster, adjustment = question.roster, question.adjustment
            match question.statistic:
                case SecondMoments():
                    people, sums, products = Moments.pool(
                        self.moments(g, groups) for g in roster.groups
                    )
                    onto = np.eye(len(self.transform))
                    onto = block_diag(
                        adjustment.predictors(onto) if adjustment else onto, np.eye(width)
                    )
                    return Moments(people, sums @ onto, onto.T @ products @ onto)
                case TargetSpread():
                    return Deviations(np.zeros(width))
            (total,) = await ask([question])
            if isinstance(question.statistic, SiteSums):
                sums = np.append(total.sums, self.sums(roster, groups))
                return Sums(total.people, sums, np.append(total.withheld, np.zeros(width)))
            return total

        return await together(map(one, questions))
