"""Ridge regression of age on the features, in the reference people of some site groups.

A matrix of the reference people alone would leave the others' matrix by subtraction, and they may
be few. So the fit starts from everyone's matrix, less what the reference's column explains of it.
That is the reference people's, if the others differ from them by a shift. Where the column is
protected the fit ends there. Otherwise gradients over the reference people lead to their optimum.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import pinvh

from multibrain_core.analyses.brain_age import age_scale
from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError
from multibrain_core.federation.sources import Sources
from multibrain_core.models.linear import Linear
from multibrain_core.models.ridge import Ridge
from multibrain_core.numerics.bfgs import minimise
from multibrain_core.numerics.moments import Moments
from multibrain_core.privacy.policy import VECTORS_PER_PERSON
from multibrain_core.statistics.gradients.age import AgeGradient
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.column_names import canonical_level
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

MOST_STEPS, MOST_ROUNDED_STEPS = 40, 6
CLOSE, CONVERGED = 0.05, 0.5
"""Of the log posterior. The second is one standard error."""


class AgeFit(NamedTuple):
    """A model of age, and the moments of (components, age) that it started from."""

    model: Linear
    moments: Moments


async def fit_age(sources: Sources, study: Study, space: Space) -> AgeFit:
    """The model of these sources. It is `converged` if it is that of the reference people alone."""
    everyone = Moments.pool(await sources.by_group(SecondMoments()))
    (age,), count = space.places((study.predicted,)), space.components
    moments, share = _at_reference(everyone, [*range(count), age], study, space)
    if not sources.noisy and share * everyone.people < max(sources.policy.min_subjects, 2) - 0.5:
        raise InputError(
            "The 'reference' people are all in one site group, so no model can be fitted without "
            "that group; add sites that have some, or widen 'reference' in the study."
        )
    ridge, scale = Ridge.tuned([moments], count, sources.least_penalty), age_scale(study, space)
    model, others = Linear.from_ridge(ridge, scale), round((1 - share) * everyone.people)
    if sources.noisy or not others:
        return AgeFit(model.replace(converged=not sources.noisy), moments)
    penalties = np.append(np.full(count, ridge.penalty), 0)

    async def objective(coefficients: Array) -> tuple[float, Array]:
        total = await sources.gradient(AgeGradient(coefficients=coefficients, age=age))
        if total is None:
            return np.inf, np.zeros_like(coefficients)
        shrinkage = penalties * coefficients
        return total.loss + shrinkage @ coefficients / 2, total.gradient + shrinkage

    # Each gradient is a weighted sum of either side's rows, and rule 2 must hold for both.
    fewer = min(others, everyone.people - others, sources.unknown.people)
    steps = min(int(VECTORS_PER_PERSON * fewer / sources.fits), MOST_ROUNDED_STEPS)
    steps, tolerance = (MOST_STEPS, 1e-14) if sources.policy.open else (steps, CLOSE)
    inverse = np.linalg.inv(share * moments.gram(count) + np.diag(penalties))
    start, noise = np.append(*ridge.path.fit(ridge.penalty)), ridge.error_within
    best, gap = await minimise(objective, start, inverse.__matmul__, steps, tolerance * noise)
    fitted = {"weights": scale.scale * best[:-1, None], "intercept": scale.restore(best[-1:])}
    return AgeFit(model.replace(**fitted, converged=bool(gap < CONVERGED * noise)), moments)


def _at_reference(
    everyone: Moments, kept: list[int], study: Study, space: Space
) -> tuple[Moments, float]:
    """The kept columns' moments if everyone were shifted to the reference, and its share of all."""
    # A column that is the same for everyone has been set aside.
    if not (study.target in study.reference_levels or space.places((*study.reference_levels,))):
        return everyone.select(kept), 1
    ((name, inside),) = study.reference_levels.items()
    if name == study.target:
        levels, places = study.classes, np.arange(space.dimensions + 1, len(everyone.sums))
        centre, scale = np.zeros(1), np.ones(1)
    else:
        levels = next(each.levels for each in space.layout.covariates if each.name == name)
        places = np.array(space.places((name,)))
        own = np.array(space.layout.columns) == name
        centre, scale = space.centre[own], space.scale[own]
    rates = centre + scale * everyone.mean[places]
    wanted = [canonical_level(level) in map(canonical_level, inside) for level in levels]
    if not any(wanted):
        raise InputError(
            f"Column {name!r} has no level that 'reference' names; list its levels under [levels]."
        )
    rates = np.append(1 - rates.sum(), rates) * wanted
    at = (rates[1:] / max(rates.sum(), 1e-9) - centre) / scale
    scatter, people = everyone.scatter, everyone.people
    products = scatter[places][:, kept]
    slopes = pinvh(scatter[np.ix_(places, places)], atol=1e-9 * people) @ products
    mean = everyone.mean[kept] + (at - everyone.mean[places]) @ slopes
    within = scatter[np.ix_(kept, kept)] - products.T @ slopes
    return Moments(people, people * mean, within + people * np.outer(mean, mean)), rates.sum()
