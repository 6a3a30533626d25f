"""Fit every method without each group in turn, and on all sources, in the same rounds."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.linalg import pinvh

from multibrain_core.data.confounds import Adjustment
from multibrain_core.data.feature_space import Space
from multibrain_core.errors import FitError, InputError
from multibrain_core.federation.protected.target import NoisyTarget
from multibrain_core.federation.rounds import together
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.fitted import Fitted
from multibrain_core.statistics.sums.confounds import BETWEEN, ConfoundProducts
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import Study
from multibrain_core.values import Mask
from multibrain_server.prepared import Prepared


@dataclass(frozen=True)
class Fits:
    """The models of every fold, and the methods that failed."""

    without: dict[int, dict[str, Fitted]]
    """For each group, the models that never saw its labels."""
    final: dict[str, Fitted]
    failures: dict[str, str]
    """A method that fails in any fold is left out of all, with the reason."""


async def fit_all(prepared: Prepared, noisy: NoisyTarget | None, validated: bool = True) -> Fits:
    """Fit the study's methods on all sources and, to be `validated`, without each group."""
    study, plan, space = prepared.study, prepared.plan, prepared.space
    groups = plan.groups if validated else ()
    classes = {c.site: c.contribution.classes for c in prepared.censuses if c.contribution}

    def sources(held_out: int | None) -> Sources:
        outside = {part.site for part in plan.parts if part.group in (None, held_out)}
        counts = [n for site, n in classes.items() if n and site not in outside]
        if noisy and study.classes:
            cells = noisy.means(tuple(group for group in plan.groups if group != held_out))
            counts = [tuple(map(round, cell.people * rates)) for cell, rates in cells]
        return replace(prepared.sources(held_out, noisy), class_counts=tuple(counts))

    folds = {fold: sources(fold) for fold in (*groups, None)}
    people = folds[None].people
    each = await together(_adjusted(study, space, fold, people) for fold in folds.values())
    adjusted = dict(zip(folds, each, strict=True))
    jobs = [(fold, method) for fold in folds for method in study.all_methods]
    # The baseline keeps the confounds as predictors: the scans must add to what they tell.
    outcomes = await together(
        _attempt(method, (folds if method == "covariates" else adjusted)[fold])
        for fold, method in jobs
    )
    done = dict(zip(jobs, outcomes, strict=True))
    failures = {method: why for (_, method), why in done.items() if isinstance(why, str)}

    def models(fold: int | None) -> dict[str, Fitted]:
        fitted = {method: done[fold, method] for method in study.all_methods}
        return {
            m: fit for m, fit in fitted.items() if m not in failures and not isinstance(fit, str)
        }

    return Fits({group: models(group) for group in groups}, models(None), failures)


async def _adjusted(study: Study, space: Space, sources: Sources, everyone: int) -> Sources:
    """The sources with the confounds regressed out, by least squares on these sources alone."""
    if not (confounds := space.places(study.adjust_for)):
        return sources
    reference = None if sources.noisy else study.reference_class
    statistic = ConfoundProducts(confounds=confounds, reference=reference)
    products = sum(total.with_confounds for total in await sources.by_group(statistic))
    assert isinstance(products, np.ndarray)
    scatter = products[:-1] - np.outer(products[:-1, -1], products[-1] / products[-1, -1])
    if sources.noisy and study.reference_class is not None:
        # Sums over one class would be a further release. Slopes within the classes are none, and
        # also keep the disease out of them.
        within = sources.noisy.calibrated(sources.groups).values()
        xy, yy = (np.sum(each, axis=0) for each in zip(*within, strict=True))
        scatter[:, :-1] -= xy[list(confounds)] @ pinvh(yy, rtol=1e-9) @ xy.T
    # Columns are standardised, so differences between scanners alone give at most half of this.
    least = 2 * BETWEEN * everyone
    if sources.people == everyone and not sources.noisy:
        _check_vary(study, space, np.diag(scatter[:, list(confounds)]) > least)
    inverse = pinvh(scatter[:, list(confounds)], atol=least)
    covariates = space.places(study.covariates)
    adjustment = Adjustment(
        confounds=confounds, covariates=covariates, slopes=inverse @ scatter[:, : space.components]
    )
    dimensions = space.components + len(covariates)
    return replace(
        sources, dimensions=dimensions, covariates=len(covariates), adjustment=adjustment
    )


def _check_vary(study: Study, space: Space, varies: Mask) -> None:
    """A slope between sites would hold all else in which they differ, the target included."""
    varying = set(compress(space.places(study.adjust_for), varies))
    for name in study.adjust_for:
        if (places := space.places((name,))) and varying.isdisjoint(places):
            whom = f"those of class {study.reference!r}" if study.reference else "the people"
            raise InputError(
                f"Column {name!r} cannot be adjusted for: it is the same for {whom} of each "
                "scanner, so its effect cannot be told from the scanners' own; take it out of "
                "'adjust_for' in the study."
            )


async def _attempt(method: str, sources: Sources) -> Fitted | str:
    try:
        model = await METHODS[method].fit(sources)
    except FitError as error:
        return str(error)
    except (ArithmeticError, ValueError) as error:
        return f"the fit broke down ({str(error).splitlines()[0]})"
    text, numbers = model.encode()
    try:
        model = type(model).decode(text, np.array(numbers))
    except ValueError:
        return "the fit gave numbers that are not finite"
    return Fitted(model=model, adjustment=sources.adjustment)
