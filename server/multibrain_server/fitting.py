"""Fit every method without each group in turn, and on all sources, in the same rounds."""

from dataclasses import dataclass

import numpy as np

from multibrain_core.errors import FitError
from multibrain_core.methods import METHODS, AnyModel
from multibrain_core.plan import Plan
from multibrain_core.policy import Policy
from multibrain_core.rounds import together
from multibrain_core.sources import Sources
from multibrain_core.space import Space
from multibrain_core.study import Study


@dataclass(frozen=True)
class Fits:
    without: dict[int, dict[str, AnyModel]]
    """For each group, the models that never saw its labels."""
    final: dict[str, AnyModel]
    failures: dict[str, str]
    """A method that fails in any fold is left out of all, with the reason."""


async def fit_all(study: Study, plan: Plan, space: Space, policy: Policy) -> Fits:
    def sources(held_out: int | None) -> Sources:
        return Sources(
            target=space.target,
            dimensions=space.dimensions,
            covariates=space.layout.covariate_width,
            parts=tuple(part for part in plan.parts if part.group not in (None, held_out)),
            guests=tuple(part for part in plan.parts if part.group == held_out),
            policy=policy,
            fits=len(plan.groups),
        )

    jobs = [(fold, method) for fold in (*plan.groups, None) for method in study.all_methods]
    outcomes = await together(_attempt(method, sources(fold)) for fold, method in jobs)
    done = dict(zip(jobs, outcomes, strict=True))
    failures = {method: why for (_, method), why in done.items() if isinstance(why, str)}

    def models(fold: int | None) -> dict[str, AnyModel]:
        fitted = {method: done[fold, method] for method in study.all_methods}
        return {
            m: fit for m, fit in fitted.items() if m not in failures and not isinstance(fit, str)
        }

    return Fits({group: models(group) for group in plan.groups}, models(None), failures)


async def _attempt(method: str, sources: Sources) -> AnyModel | str:
    try:
        model = await METHODS[method](sources)
    except FitError as error:
        return str(error)
    except (ArithmeticError, ValueError) as error:
        return f"the fit broke down ({str(error).splitlines()[0]})"
    text, numbers = model.encode()
    try:
        return type(model).decode(text, np.array(numbers))
    except ValueError:
        return "the fit gave numbers that are not finite"
