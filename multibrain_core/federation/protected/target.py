"""A clinical target's noisy totals, and the moments that a fit would have had without the noise.

The target enters every linear method through its sum on each scanner and its products with the
predictors within scanners. Both leave once, and serve all methods and folds.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, pinvh
from scipy.special import ndtr

from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Target
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.protected.budget import Budget, Noisy, ask_noisy
from multibrain_core.federation.protected.shrinkage import calibrating_factors, shrunk_means
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.numerics.design import contrasts
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.protected.target import (
    WINSOR,
    ClippingGain,
    TargetProducts,
    TargetTotal,
)
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums, Sums
from multibrain_core.statistics.sums.spread import Deviations, TargetSpread
from multibrain_core.values import Array

STATISTICS = (SecondMoments, SiteSums, ClippingGain, TargetProducts, TargetTotal)
"""All that `NoisyTarget.gather` asks for."""

TOTALS_SHARE = 0.13
"""Of μ², for the scanners' totals. The products have the rest."""

RADIUS = 0.85
"""Of the rows' root mean square length, which is a little under their median."""

FURTHEST = 2.0
"""Standard deviations at which a numeric target is cut off in a scanner's total."""

COVARIATE_SHARE = 0.06
"""A covariate's variance in the released rows, as a share of all features'."""

MOST_EXPLAINED = 0.95
"""Of the target's variance within a group's scanners. Noise alone could pass 1."""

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
    transform: Array
    products: dict[int, Noisy]
    """For each group, (predictors, codes), with the loss from clipping undone."""
    _folds: dict[tuple[int, ...], dict[int, tuple[Array, Array]]] = field(default_factory=dict)

    @classmethod
    async def gather(cls, plan: Plan, space: Space, budget: Budget) -> Self:
        """Ask for the predictors' exact moments, and then for the target's noisy totals."""
        groups, rosters = [Roster(groups=(group,)) for group in plan.groups], _cells(plan)
        questions = [Question(SecondMoments(), roster) for roster in groups]
        totals = await ask(questions + [Question(SiteSums(), roster) for roster in rosters])
        predictors = dict(zip(plan.groups, totals, strict=False))
        people, sums, withheld = map(np.array, zip(*totals[len(groups) :], strict=True))
        means, within = sums / people[:, None], {}
        for group, moments in predictors.items():
            own = np.array([roster.groups == (group,) for roster in rosters])
            rest = (moments.sums - sums[own].sum(0)) / np.maximum(people[own] @ withheld[own], 1)
            means[own] = np.where(withheld[own], rest, means[own])
            within[group] = moments.products - (people[own] * means[own].T) @ means[own]

        covariance = np.sum(list(within.values()), axis=0) / people.sum()
        transform = _transform(covariance, space.components)
        radius = RADIUS * np.sqrt(np.vdot(transform, covariance @ transform))
        classes = len(space.target.classes)
        longest, furthest = (np.sqrt(1 - 1 / classes),) * 2 if classes else (WINSOR, FURTHEST)
        products = TargetProducts(
            mu=budget.share(1 - TOTALS_SHARE).mu,
            bound=radius * longest,
            transform=transform,
            radius=radius,
        )
        gain = ClippingGain(transform=transform, radius=radius)
        total = TargetTotal(mu=budget.share(TOTALS_SHARE).mu, bound=furthest)
        steps: list[Any] = [
            ask_noisy(products, groups, plan),
            ask([Question(gain, roster) for roster in groups]),
            ask_noisy(total, rosters, plan),
        ]
        noisy, gains, by_cell = await together(steps)
        # Cutting a Gaussian target off shrinks its products by the share that is left uncut.
        uncut = 1 if classes else 2 * ndtr(WINSOR) - 1
        unclipped = {}
        for group, (sums, variance), (kept,) in zip(plan.groups, noisy, gains, strict=True):
            factor = predictors[group].people / kept / uncut
            unclipped[group] = Noisy(factor * sums, factor**2 * variance)
        cells = [
            Cell(roster, round(n), mean, sums / n, variance / n**2)
            for roster, n, mean, (sums, variance) in zip(
                rosters, people, means, by_cell, strict=True
            )
        ]
        return cls(space.target, space.components, predictors, within, cells, transform, unclipped)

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
        means = self.columns(shrunk_means(np.array(codes), np.array(variances)))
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
        means = self.means(groups)
        people = np.array([cell.people for cell, _ in means])
        scatter = {group: np.zeros((self.target.width,) * 2) for group in groups}
        if self.target.classes:
            for cell, mean in means:
                scatter[cell.roster.groups[0]] += cell.people * (
                    np.diag(mean) - np.outer(mean, mean)
                )
            return scatter
        # The target was standardised, so what does not lie between cells lies within them.
        between = np.cov([mean.item() for _, mean in means], aweights=people, ddof=0)
        return {g: scatter[g] + max(1 - between, 0.1) * self.predictors[g].people for g in groups}

    def variation(self) -> tuple[Array, float]:
        """Everyone's scatter of the target's columns within cells, without bias, and its error.

        The error is the variance that the cells' noise gives it, relative to its square.
        """
        people, codes, variances = self.by_cell
        squares = (people * codes.T) @ codes - people @ variances * np.eye(codes.shape[1])
        if self.target.classes:
            rates = self.columns(people @ codes) + people.sum() / self.target.width
            corners = contrasts(self.target.width)
            total = corners * rates @ corners.T
        else:
            total = people.sum() * np.eye(1)
        scatter = self.columns(self.columns(total - squares).T)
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
            people = sum(self.predictors[group].people for group in groups)
            within = np.sum([self.within[group] for group in groups], axis=0)
            products = np.sum([self.products[group].sums for group in groups], axis=0)
            factors = calibrating_factors(
                products,
                noise=sum(self.products[group].variance for group in groups),
                scatter=np.sum(self.transform * (within @ self.transform), axis=0),
                units=np.sum(self.transform[: self.components, : self.components] ** 2, axis=0),
                variance=np.trace(sum(scatter.values())) / people / products.shape[1],
            )
            self._folds[groups] = {}
            for group, yy in scatter.items():
                xy = self.columns(back.T @ (factors[:, None] * self.products[group].sums))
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


def _cells(plan: Plan) -> list[Roster]:
    return [
        Roster(groups=(part.group,), site=part.site, scanner=scanner)
        for part in plan.parts
        if part.group is not None
        for scanner in (range(len(part.scanners)) if part.scanners else [None])
    ]


def _transform(covariance: Array, features: int) -> Array:
    """(predictors, predictors): the map to the rows that are clipped and released.

    The features lose what the covariates explain of them, and are then half whitened: a component
    of variance v gets variance √v. Whitening fully would spend as much on the components that
    hold only noise as on those that hold most of the brain.
    """
    of_features, of_covariates = slice(features), slice(features, None)
    covariates = covariance[of_covariates, of_covariates]
    slopes = np.linalg.pinv(covariates, rcond=1e-9) @ covariance[of_covariates, of_features]
    residual = (
        covariance[of_features, of_features] - covariance[of_features, of_covariates] @ slopes
    )
    values, vectors = np.linalg.eigh(residual)
    values = values.clip(1e-6 * values.max())
    transform = np.zeros_like(covariance)
    transform[:, of_features] = np.vstack([np.eye(features), -slopes]) @ vectors * values**-0.25
    spreads, turn = np.linalg.eigh(covariates)
    wanted = COVARIATE_SHARE * np.sqrt(values).sum()
    transform[of_covariates, of_covariates] = turn * np.sqrt(wanted / spreads.clip(1e-3))
    return transform
