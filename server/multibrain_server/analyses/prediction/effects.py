"""Each feature's adjusted effect, and how far site and scanner confound the target."""

from typing import Any

import numpy as np
from scipy.special import fdtrc

from multibrain_core.data.feature_space import Space
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.numerics.linear.false_discovery import q_values
from multibrain_core.numerics.linear.least_squares import DEGENERATE, CrossProducts, LinearFit
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.schema import Study
from multibrain_server.analyses.prediction.results import Confounding, Effect
from multibrain_server.linear_model.hypotheses import Hypothesis, hypotheses
from multibrain_server.linear_model.inference import Inference
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.linear_model.tables import TableTotals


def effect_terms(space: Space) -> int:
    """How many terms a feature's linear model has. Each costs a weighted sum of rows."""
    return max(len(space.target.classes) - 1, 1) + space.layout.covariate_width


async def effects(study: Study, plan: Plan, space: Space) -> tuple[tuple[Effect, ...], Confounding]:
    """Regress each feature on the target, covariates and confounds, within scanners."""
    design = study.design(space)
    steps: list[Any] = [
        TableTotals.gather(ModelSetup(design), plan),
        ask([Question(SecondMoments(), Roster(groups=(group,))) for group in plan.groups]),
    ]
    totals, groups = await together(steps)
    classes, fit = space.target.classes, totals.fit()
    names = [f"{name} − {classes[0]}" for name in classes[1:]] or [study.target]
    # The first hypotheses set each class against the first.
    found = [
        effect
        for name, hypothesis in zip(names, hypotheses(design, design.terms[0]), strict=False)
        for effect in _effects_of(name, hypothesis, fit, space)
    ]
    return tuple(found), _confounding(totals.fullest, Moments.pool(groups), space, len(names))


def _effects_of(name: str, hypothesis: Hypothesis, fit: LinearFit, space: Space) -> list[Effect]:
    test = Inference.of(fit, hypothesis)
    units = space.scale[: len(space.layout.features)] * hypothesis.unit
    estimate, margin, size, p = (
        test.estimate * units,
        test.margin * units,
        test.estimate / fit.spread,
        test.p,
    )
    varied = np.flatnonzero(np.isfinite(p))
    return [
        Effect(
            feature=space.layout.features[i],
            term=name,
            estimate=estimate[i],
            lower=estimate[i] - margin[i],
            upper=estimate[i] + margin[i],
            size=size[i],
            p=p[i],
            q=q,
        )
        for i, q in zip(varied, q_values(p[varied]), strict=True)
    ]


def _confounding(within: CrossProducts, moments: Moments, space: Space, terms: int) -> Confounding:
    """One-way analysis of variance of the target's terms by scanner."""
    first = space.dimensions + bool(space.target.classes)
    total = np.trace(moments.scatter[first : first + terms, first : first + terms])
    share = float(np.clip(1 - np.trace(within.design[0, :terms, :terms]) / total, 0, 1))
    between, inside = within.scanners - 1, moments.people - within.scanners
    ratio = share / max(1 - share, DEGENERATE) * inside / max(between, 1)
    p = fdtrc(terms * between, terms * inside, max(ratio, 0)) if between else 1
    return Confounding(scanners=round(within.scanners), share=share, p=p)
