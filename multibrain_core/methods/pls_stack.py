"""`pls-stack`: remove the sites' directions, then stack regional models (Moradi et al. 2017).

1. Partial least squares, with the scanner as its response, finds the directions of the features
   that tell scanners apart, beyond what their people's targets explain. They are projected out.
2. Each region's columns get a linear support vector regression, solved in the primal.
3. An elastic net combines the regions' standardised predictions.

Every stage is linear in the predictors, so the first and the last need only second moments.
"""

import re
from collections import defaultdict
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy
from scipy.linalg import block_diag, cholesky, inv, solve, solve_triangular

from multibrain_core.data.sample import Sample
from multibrain_core.errors import FitError
from multibrain_core.federation.sources import Sources
from multibrain_core.models.base import Model
from multibrain_core.models.calibration import Calibration, SiteMeans, scatter_about, source_moments
from multibrain_core.models.linear import Linear
from multibrain_core.numerics.bfgs import minimise
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.gradients.regions import RegionGradient, RegionResiduals
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.study.column_names import matches
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

MOST_DIRECTIONS = 2
BETWEEN_WEIGHT = 0.01
"""Of differences between scanners in the target's slope, which decide only if it is flat within."""
MOST_REGIONS = 200
MOST_COLUMNS = 5
"""A region with more is represented by its leading principal components."""

MARGIN = 0.5
"""In standard deviations of the target. About 60% of people fall outside it."""
OUTSIDE = 0.6
PENALTY = 1.0
"""On a region's squared weights: scikit-learn's C is half its inverse."""
MOST_STEPS = 8

MOST_FOLDS = 3
L1_RATIO = 0.5
STRENGTHS = np.logspace(0, -3, 10)
"""The elastic net's candidate penalties, as shares of the least that keeps no region."""

FLAT = 1e-9
"""A column with less than this share of the target's squares is taken to be constant."""

_MEASURE = re.compile(r"_(thickness|thicknessstd|area|volume|meancurv|gauscurv|foldind|curvind)$")


class PlsStack(Model):
    """The stack of regional models, collapsed into one linear model."""

    kind: Literal["pls-stack"] = "pls-stack"
    linear: Linear
    removed: Array
    """(features, directions), orthonormal."""
    stack: Array
    """The weight of each region's prediction, and then of each covariate's."""

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        return self.replace(linear=self.linear.adapt(sample))

    def summary(self) -> dict[str, float | str]:
        return {
            "directions removed": float(self.removed.shape[1]),
            "regions": float(len(self.stack)),
            "regions with weight": float(np.count_nonzero(self.stack)),
        }


async def fit(sources: Sources) -> PlsStack:
    """Remove the sites' directions, fit each region, and stack the regions."""
    groups, sites = await source_moments(sources.per_scanner())
    pooled, d = Moments.pool(groups), sources.dimensions
    if not pooled.scatter[d, d] > FLAT * pooled.products[d, d]:
        raise FitError("the target is constant among the sources")
    removed = site_directions(pooled, sites, d - sources.covariates)
    regions = Regions.of(sources, pooled, removed)
    coefficients = await regions.support_vectors(sources, pooled)

    # A site group has no gradients of its own (rule 2). Leaving one out is taken to move a region
    # as it moves ridge.
    count = min(len(groups), MOST_FOLDS)
    folds = [Moments.pool(groups[fold::count]) for fold in range(count)] if count > 1 else []
    beyond_ridge, splits = coefficients - regions.ridge(pooled), []
    for fold in folds:
        rest = pooled.without(fold)
        pair = block_diag(
            _standardised(regions.slopes(regions.ridge(rest) + beyond_ridge), rest), 1
        )
        splits.append(
            (pair.T @ rest.scatter @ pair, pair.T @ scatter_about(fold, rest.mean) @ pair)
        )
    slopes = _standardised(regions.slopes(coefficients), pooled)
    pair = block_diag(slopes, 1)
    stack, error = _stacked(pair.T @ pooled.scatter @ pair, splits, pooled.people)

    weights = slopes @ stack[:, None]
    linear = Calibration.of(weights, np.array([[error]]), pooled, sites).model(
        weights, sources.target
    )
    return PlsStack(linear=linear, removed=removed, stack=stack)


def site_directions(moments: Moments, sites: SiteMeans, features: int) -> Array:
    """The leading singular vectors of X'Y along which scanners differ by more than chance.

    X is the features less the target's effect, as it is seen within scanners. Otherwise scanners
    whose people differ in the target would differ along its effect, and that would be removed.
    """
    deviations = sites.means - moments.mean
    between = sites.people * deviations[:, -1] @ deviations
    within = moments.scatter[-1] - (1 - BETWEEN_WEIGHT) * between
    residual = np.eye(len(within), features)
    residual[-1] = -within[:features] / within[-1]
    means, scatter = deviations @ residual, residual.T @ moments.scatter @ residual
    most = min(MOST_DIRECTIONS, len(means) - 1, features - 1)
    directions = np.linalg.svd(means.T * sites.people, full_matrices=False)[0][:, :most]
    variation = np.sum(directions * (scatter @ directions), axis=0)
    # The edge of the Marchenko-Pastur law: the share of variance that chance gives scanners.
    chance = (np.sqrt(len(means) - 1) + np.sqrt(features)) ** 2 / moments.people
    chance += features * between[-1] / within[-1] / moments.people  # And the slopes' own errors.
    return directions[:, sites.people @ (means @ directions) ** 2 > chance * variation]


def region_columns(features: tuple[str, ...], named: dict[str, tuple[str, ...]]) -> list[list[int]]:
    """The columns of each region.

    A column belongs to the first region that names it, or else with its other measures.
    """
    regions = defaultdict(list)
    for column, feature in enumerate(features):
        naming = (name for name, given in named.items() if any(matches(feature, g) for g in given))
        regions[next(naming, None) or (_MEASURE.sub("", feature),)].append(column)
    members = list(regions.values())
    runs = np.array_split(np.arange(len(members)), min(len(members), MOST_REGIONS))
    return [[column for index in run for column in members[index]] for run in runs]


class Regions(NamedTuple):
    """The regional models, as linear maps of the predictors."""

    maps: list[Array]
    """For each region, (predictors + 1, columns + 1): its centred columns, then its intercept."""

    @classmethod
    def of(cls, sources: Sources, moments: Moments, removed: Array) -> Self:
        """The study's regions without the `removed` directions, and then one for each covariate.

        Reduced features stand for what the basis keeps of each column.
        """
        assert sources.space is not None
        assert sources.study is not None
        d, space = sources.dimensions, sources.space
        cleaned = np.eye(d, len(removed)) @ (np.eye(len(removed)) - removed @ removed.T)
        basis = np.eye(len(removed)) if space.basis is None else space.basis
        members = region_columns(space.layout.features, sources.study.regions)
        maps = []
        for columns in (
            *(cleaned @ basis[rows].T for rows in members),
            *np.eye(d)[len(removed) :, :, None],
        ):
            if columns.shape[1] > MOST_COLUMNS:
                left, values, _ = np.linalg.svd(columns, full_matrices=False)
                columns = left * values
                _, rotation = np.linalg.eigh(columns.T @ moments.scatter[:d, :d] @ columns)
                columns = columns @ rotation[:, -MOST_COLUMNS:]
            centred = np.vstack([columns, -moments.mean[:d] @ columns])
            maps.append(np.column_stack([centred, np.eye(d + 1)[d]]))
        return cls(maps)

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of each region's coefficients."""
        return tuple(each.shape[1] for each in self.maps)

    def penalties(self) -> list[Array]:
        """The penalty on each region's coefficients, which spares its intercept."""
        return [np.append(np.full(width - 1, PENALTY), 0) for width in self.widths]

    def slopes(self, coefficients: Array) -> Array:
        """Each region's prediction as weights on the predictors: (predictors, regions)."""
        starts = np.cumsum((0, *self.widths[:-1]))
        return np.add.reduceat(np.hstack(self.maps) * coefficients, starts, axis=1)[:-1]

    def hessians(self, moments: Moments, outside: float) -> list[Array]:
        """Each region's Hessian, if this share of people lies outside the margin."""
        whole = outside * moments.gram(len(self.maps[0]) - 1)
        pairs = zip(self.maps, self.penalties(), strict=True)
        return [each.T @ whole @ each + np.diag(penalty) for each, penalty in pairs]

    def ridge(self, moments: Moments) -> Array:
        """The coefficients if there were no margin."""
        products = np.append(moments.products[:-1, -1], moments.sums[-1])
        pairs = zip(self.maps, self.hessians(moments, 1), strict=True)
        return np.concatenate([solve(hessian, each.T @ products) for each, hessian in pairs])

    async def support_vectors(self, sources: Sources, moments: Moments) -> Array:
        """The support vector regressions' coefficients, as near as the disclosure rules allow.

        They start from ridge, and all regions share each step.
        """
        penalties, start = np.concatenate(self.penalties()), self.ridge(moments)
        margin = MARGIN * np.sqrt(moments.scatter[-1, -1] / moments.people)
        first = RegionGradient(
            columns=np.hstack(self.maps), widths=self.widths, margin=margin, coefficients=start
        )

        async def objective(point: Array) -> tuple[float, Array]:
            if (total := await sources.gradient(first.replace(coefficients=point))) is None:
                return np.inf, np.zeros_like(point)
            loss, gradient = total
            return loss + np.vdot(point, penalties * point) / 2, gradient + penalties * point

        cost = sources.vectors(first)
        steps = min(int(sources.vector_allowance(METHOD.vectors) / cost), MOST_STEPS)
        inverse = block_diag(*map(inv, self.hessians(moments, OUTSIDE)))
        best, _ = await minimise(objective, start, inverse.__matmul__, steps if steps > 1 else 0)
        return best


def elastic_net(scatter: Array, penalty: float) -> Array:
    """Minimise ‖y − Pw‖²/2‖y‖² + penalty (ρ‖w‖₁ + (1 − ρ)‖w‖²/2), from (P, y)'(P, y).

    As the difference of two non-negative parts, w is a problem of non-negative least squares.
    """
    products, parts = scatter / scatter[-1, -1], np.kron([1, -1], np.eye(len(scatter) - 1))
    ridge = penalty * (1 - L1_RATIO) * np.eye(parts.shape[1])
    root = cholesky(parts.T @ products[:-1, :-1] @ parts + ridge)
    pull = solve_triangular(root, products[-1, :-1] @ parts - penalty * L1_RATIO, trans="T")
    return parts @ scipy.optimize.nnls(root, pull)[0]


def _standardised(slopes: Array, moments: Moments) -> Array:
    """The regions' slopes, scaled so that each prediction varies as much as the target does."""
    squares = np.sum(slopes * (moments.scatter[:-1, :-1] @ slopes), axis=0)
    target = max(moments.scatter[-1, -1], 0)
    return slopes * np.sqrt(target / np.where(squares > FLAT * target, squares, np.inf))


def _stacked(total: Array, splits: list[tuple[Array, Array]], people: float) -> tuple[Array, float]:
    """The net whose penalty does best on folds left out, or else by GCV, and that squared error.

    Each split has the scatter of the other folds and of its own, under regions fitted without it.
    """
    strongest = max(np.abs(total[:-1, -1]).max() / total[-1, -1], 1e-6) / L1_RATIO

    def squared_error(scatter: Array, weights: Array) -> float:
        return max(np.append(weights, -1) @ scatter @ np.append(weights, -1), 0)

    def error(penalty: float) -> float:
        if splits and all(rest[-1, -1] > FLAT * total[-1, -1] for rest, _ in splits):
            return sum(squared_error(own, elastic_net(rest, penalty)) for rest, own in splits)
        weights = elastic_net(total, penalty)
        return squared_error(total, weights) / (1 - np.count_nonzero(weights) / people) ** 2

    least, penalty = min((error(penalty), penalty) for penalty in strongest * STRENGTHS)
    return elastic_net(total, penalty), least / people


METHOD = MethodSpec(
    description="partial least squares with stacked regional models (Moradi et al. 2017)",
    fit=fit,
    models=(PlsStack,),
    statistics=(SecondMoments, SiteSums, RegionResiduals, RegionGradient),
    only="regression",
    vectors=0.15,
)
