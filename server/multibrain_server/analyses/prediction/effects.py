"""Each feature's adjusted effect, and how far site and scanner confound the target."""

import numpy as np
from scipy.stats import f, false_discovery_control, t

from multibrain_core.data.feature_space import Space
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.reporting.demographics import (
    Within,
    WithinScanners,
)
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.schema import Study
from multibrain_server.analyses.prediction.results import Confounding, Effect
from multibrain_server.results import CONFIDENCE

DEGENERATE = 1e-9
"""A term with less than this share of its variance left is fixed by the scanner or the others."""


def effect_terms(space: Space) -> int:
    """How many terms a feature's linear model has. Each costs a weighted sum of rows."""
    return max(len(space.target.classes) - 1, 1) + space.layout.covariate_width


async def effects(study: Study, plan: Plan, space: Space) -> tuple[tuple[Effect, ...], Confounding]:
    """Regress each feature on the target, covariates and confounds, within scanners."""
    statistic = WithinScanners(features=len(space.layout.features), terms=effect_terms(space))
    within, *groups = await ask(
        [
            Question(statistic, plan.everyone),
            *(Question(SecondMoments(), Roster(groups=(group,))) for group in plan.groups),
        ]
    )
    moments = Moments.pool(groups)
    classes = space.target.classes
    names = [f"{name} − {classes[0]}" for name in classes[1:]] or [study.target]
    found = [
        effect
        for term, name in enumerate(names)
        for effect in _effects_of(term, name, within, moments.people, space)
    ]
    return tuple(found), _confounding(within, moments, space, len(names))


def _effects_of(term: int, name: str, within: Within, people: float, space: Space) -> list[Effect]:
    """By Frisch and Waugh: take the other terms out of this one and of the features."""
    design, others = within.design, np.arange(len(within.design)) != term
    values, vectors = np.linalg.eigh(design[np.ix_(others, others)])
    kept = values > DEGENERATE * people
    whiten = (vectors[:, kept] / np.sqrt(values[kept])).T
    shared, explained = whiten @ design[others, term], whiten @ within.products[others]
    variation = design[term, term] - shared @ shared
    freedom = people - within.scanners - kept.sum() - 1
    if variation < DEGENERATE * people or freedom < 1:
        return []
    slope = (within.products[term] - shared @ explained) / variation
    residual = within.squares - np.sum(explained**2, axis=0) - slope**2 * variation
    varied = np.flatnonzero(residual > DEGENERATE * people)
    slope, noise = slope[varied], np.sqrt(residual[varied] / freedom)
    error = noise / np.sqrt(variation)
    p = 2 * t.sf(np.abs(slope / error), freedom)
    half = t.ppf((1 + CONFIDENCE) / 2, freedom) * error
    units = space.scale[varied] / space.target.scale
    return [
        Effect(
            feature=space.layout.features[column],
            term=name,
            estimate=slope[i] * units[i],
            lower=(slope[i] - half[i]) * units[i],
            upper=(slope[i] + half[i]) * units[i],
            size=slope[i] / noise[i],
            p=p[i],
            q=q,
        )
        for i, (column, q) in enumerate(zip(varied, false_discovery_control(p), strict=True))
    ]


def _confounding(within: Within, moments: Moments, space: Space, terms: int) -> Confounding:
    """One-way analysis of variance of the target's terms by scanner."""
    first = space.dimensions + bool(space.target.classes)
    total = np.trace(moments.scatter[first : first + terms, first : first + terms])
    share = float(np.clip(1 - np.trace(within.design[:terms, :terms]) / total, 0, 1))
    between, inside = within.scanners - 1, moments.people - within.scanners
    ratio = share / max(1 - share, DEGENERATE) * inside / max(between, 1)
    p = f.sf(ratio, terms * between, terms * inside) if between else 1
    return Confounding(scanners=round(within.scanners), share=share, p=p)
