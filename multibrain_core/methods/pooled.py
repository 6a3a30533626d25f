"""`pooled`: ridge or L2 logistic regression, as if all rows were in one table.

Ridge comes from the groups' second moments. Logistic regression takes its penalty and its start
from ridge on the class indicators, and then needs gradients. `covariates` is the same fit without
the features: what the scans have to improve on.
"""

import numpy as np

from multibrain_core.descent import minimise
from multibrain_core.errors import FitError
from multibrain_core.linear import Linear
from multibrain_core.ridge import Ridge
from multibrain_core.sources import Sources
from multibrain_core.statistics.gradient import LogisticGradient, contrasts
from multibrain_core.statistics.moments import Moments, SecondMoments
from multibrain_core.values import Array

# Shares of the sites' cap on gradient vectors. Other methods have the other half.
POOLED_SHARE = 0.4
COVARIATES_SHARE = 0.1

MOST_STEPS = 40
CLOSE_ENOUGH = 0.5
"""Stopping this far short in log posterior leaves the fit within one standard error."""


async def fit(sources: Sources) -> Linear:
    return await _fit_last(sources, sources.dimensions, POOLED_SHARE)


async def fit_covariates(sources: Sources) -> Linear:
    if not sources.covariates:
        raise FitError("every covariate was set aside")
    return await _fit_last(sources, sources.covariates, COVARIATES_SHARE)


async def _fit_last(sources: Sources, predictors: int, share: float) -> Linear:
    """Fit on the last `predictors` columns; the others get no weight."""
    unused = sources.dimensions - predictors
    columns = list(range(unused, sources.dimensions + (len(sources.target.classes) or 1)))
    groups = [group.select(columns) for group in await sources.by_group(SecondMoments())]
    ridge = Ridge.tuned(groups, predictors)
    if sources.target.classes:
        model = await _logistic(sources, ridge, share)
    else:
        model = Linear.from_ridge(ridge, sources.target)
    return model.replace(weights=np.pad(model.weights, ((unused, 0), (0, 0))))


async def _logistic(sources: Sources, ridge: Ridge, share: float) -> Linear:
    classes, moments = len(sources.target.classes), ridge.path.moments
    basis = contrasts(classes)
    weights, _ = ridge.path.fit(ridge.penalty)
    x_mean, rates = np.split(moments.mean, [len(weights)])

    # A logistic loss curves by p(1 − p), which the indicators' residual variance estimates.
    curvature = ridge.error_within / (classes - 1)
    penalty = ridge.penalty * curvature
    penalties = np.append(np.full(len(weights), penalty), 0)[:, None]
    inverse = np.linalg.inv(curvature * gram(moments, len(weights)) + np.diagflat(penalties))
    weights = weights / curvature
    start = np.vstack([weights, np.log(rates) - x_mean @ weights]) @ basis.T

    async def objective(coefficients: Array) -> tuple[float, Array]:
        loss, gradient = await sources.total(LogisticGradient(coefficients=coefficients))
        shrinkage = penalties * coefficients
        return loss + np.sum(shrinkage * coefficients) / 2, gradient + shrinkage

    cost = LogisticGradient(coefficients=start).vectors(sources.dimensions)
    steps = min(int(sources.vector_allowance(share, reserved=True) / cost), MOST_STEPS)
    best, gap = await minimise(objective, start, inverse.__matmul__, steps)
    if gap > CLOSE_ENOUGH:
        raise FitError(f"logistic regression did not converge in the {steps} steps allowed")
    logits = best @ basis
    # With two classes scikit-learn penalises the one difference of logits, not both logits.
    return Linear(
        weights=logits[:-1], intercept=logits[-1], penalty=penalty / 2 if classes == 2 else penalty
    )


def gram(moments: Moments, predictors: int) -> Array:
    """X'X of the first columns, with a column of ones after them."""
    sums = moments.sums[:predictors]
    products = moments.products[:predictors, :predictors]
    return np.block([[products, sums[:, None]], [sums, np.array([moments.people])]])
