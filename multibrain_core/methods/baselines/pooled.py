"""`pooled`: ridge or L2 logistic regression, as if all rows were in one table.

Ridge comes from the site groups' moments. Logistic regression takes its penalty and its start
from ridge on the class indicators, and then needs gradients. Under protected release it stays the
discriminant that it starts as. `covariates` is the same fit without the features: what the
scans have to improve on.
"""

from typing import NamedTuple

import numpy as np

from multibrain_core.errors import FitError
from multibrain_core.federation.sources import Sources
from multibrain_core.models.calibration import SiteMeans, calibrated
from multibrain_core.models.linear import LOGIT_OFFSET, Linear, rate_variance
from multibrain_core.models.ridge import Ridge, RidgePath
from multibrain_core.numerics.bfgs import minimise
from multibrain_core.numerics.design import contrasts
from multibrain_core.statistics.gradients.logistic import LogisticGradient, LogisticResiduals
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

# Shares of the sites' cap on gradient vectors. Other methods have the other half.
POOLED_SHARE = 0.4
COVARIATES_SHARE = 0.1

MOST_STEPS = 40
MOST_ROUNDED_STEPS = 6
"""Those take two rounds each."""
CLOSE = 0.01
"""Of the log posterior: a tenth of a standard error, which no prediction shows."""
CONVERGED = 0.5
"""One standard error. A small study's allowance can end the fit before that."""

MARGIN = 2.5
"""The start's effective n must be this many times the minimum, to leave the optimum room."""


async def fit(sources: Sources) -> Linear:
    """The pooled fit on all predictors."""
    return await _fit_last(sources, sources.dimensions, POOLED_SHARE)


async def fit_covariates(sources: Sources) -> Linear:
    """The pooled fit on the covariates alone."""
    if not sources.covariates:
        raise FitError("every covariate was set aside")
    return await _fit_last(sources, sources.covariates, COVARIATES_SHARE)


async def _fit_last(sources: Sources, predictors: int, share: float) -> Linear:
    """Fit on the last `predictors` columns; the others get no weight."""
    unused = sources.dimensions - predictors
    columns = list(range(unused, sources.dimensions + (len(sources.target.classes) or 1)))
    groups = [group.select(columns) for group in await sources.by_group(SecondMoments())]
    ridge = Ridge.tuned(groups, predictors, 0 if unused else sources.least_penalty)
    if sources.target.classes:
        model = await _logistic(sources, ridge, share)
    else:
        model = Linear.from_ridge(ridge, sources.target)
    return model.replace(weights=np.pad(model.weights, ((unused, 0), (0, 0))))


class _Start(NamedTuple):
    """Where the logistic fit starts, with the curvature of its loss and its penalty."""

    coefficients: Array
    curvature: float
    penalty: float


def _start(path: RidgePath, ridge_penalty: float, classes: int) -> _Start:
    """Linear discriminant analysis, with the logistic penalty that matches a ridge penalty."""
    weights, _ = path.fit(ridge_penalty)
    x_mean, rates = np.split(path.moments.mean, [len(weights)])
    # A logistic loss curves by p(1 − p), which the indicators' residual variance estimates.
    curvature = path.generalised_error(ridge_penalty) / (classes - 1)
    weights = weights / curvature
    logits = np.vstack([weights, np.log(rates) - x_mean @ weights])
    return _Start(logits @ contrasts(classes).T, curvature, ridge_penalty * curvature)


async def _logistic(sources: Sources, ridge: Ridge, share: float) -> Linear:
    """L2 logistic regression, as near to its optimum as the disclosure rules allow."""
    classes = len(sources.target.classes)
    start, curvature, penalty = _start(ridge.path, ridge.penalty, classes)
    # With two classes scikit-learn penalises the one difference of logits, not both logits.
    reported = penalty / 2 if classes == 2 else penalty
    as_one = SiteMeans(np.array([sources.people]), ridge.path.moments.mean[None])
    if sources.noisy:
        linear = calibrated(ridge, as_one, sources.target)
        offset_variance = max(rate_variance(sources.class_counts), linear.offset_variance)
        return linear.replace(penalty=reported, offset_variance=offset_variance)
    enough = min(MARGIN * sources.policy.min_subjects, 0.75 * sources.unknown.people)
    if await sources.effective_n(LogisticGradient(coefficients=start)) < enough:
        # The classes all but separate, and a gradient would be about the few who are misjudged.
        return calibrated(ridge, as_one, sources.target).replace(penalty=reported, converged=False)
    predictors = len(start) - 1
    penalties = np.append(np.full(predictors, penalty), 0)[:, None]
    hessian = curvature * ridge.path.moments.gram(predictors) + np.diagflat(penalties)

    async def objective(coefficients: Array) -> tuple[float, Array]:
        total = await sources.gradient(LogisticGradient(coefficients=coefficients))
        if total is None:
            return np.inf, np.zeros_like(coefficients)
        loss, gradient = total
        shrinkage = penalties * coefficients
        return loss + np.sum(shrinkage * coefficients) / 2, gradient + shrinkage

    cost = sources.vectors(LogisticGradient(coefficients=start))
    inverse = np.linalg.inv(hessian)
    rounded = MOST_ROUNDED_STEPS, CLOSE + (classes - 1) * sources.blur(inverse)
    most, tolerance = (MOST_STEPS, 1e-14) if sources.policy.open else rounded
    steps = min(int(sources.vector_allowance(share, reserved=True) / cost), most)
    best, gap = await minimise(objective, start, inverse.__matmul__, steps, tolerance)
    logits = best @ contrasts(classes)
    scatter = ridge.path.moments.scatter[:predictors, :predictors]
    spread = np.vdot(logits[:-1], scatter @ logits[:-1]) / sources.people / classes
    return Linear(
        weights=logits[:-1],
        intercept=logits[-1],
        # A scanner hardly moves logits that hardly vary.
        offset_variance=max(rate_variance(sources.class_counts), min(spread, LOGIT_OFFSET)),
        penalty=reported,
        converged=bool(gap < CONVERGED),
    )


METHOD = MethodSpec(
    description="an L2-penalised linear model of all sites as one",
    fit=fit,
    models=(Linear,),
    statistics=(SecondMoments, LogisticResiduals, LogisticGradient),
    protected=True,
)


COVARIATES = MethodSpec(
    description="a model of the covariates and confounds alone",
    fit=fit_covariates,
    models=(Linear,),
    statistics=METHOD.statistics,
    needs_covariates=True,
    own_features=True,
    protected=True,
)
