"""Minimise a smooth function when each evaluation costs a round and a gradient vector."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import numpy as np

from multibrain_core.errors import FitError
from multibrain_core.values import Array

Objective = Callable[[Array], Awaitable[tuple[float, Array]]]
Preconditioner = Callable[[Array], Array]


class Minimum(NamedTuple):
    """The best point that a minimisation found."""

    point: Array
    gap: float
    """An estimate of how far the objective still is above its minimum."""


async def minimise(
    objective: Objective,
    start: Array,
    precondition: Preconditioner,
    evaluations: int,
    tolerance: float = 1e-14,
    onward: bool = False,
) -> Minimum:
    """BFGS whose first guess of the inverse Hessian is `precondition`.

    It stops when the gap is below `tolerance` or the evaluations are used up. Full steps are
    tried first and nearly always kept, so an iteration is one evaluation. An infinite value
    marks a point that is out of bounds. With `onward`, the step that the last gradient gives is
    taken unchecked, if the one before it went well. That saves an evaluation.
    """
    if evaluations < 1:
        return Minimum(start, np.inf)
    point, (value, gradient) = start, await objective(start)
    if not np.isfinite(value):
        return Minimum(start, np.inf)
    history: list[tuple[Array, Array]] = []
    length, gap = 1.0, np.inf
    for left in reversed(range(evaluations)):
        direction = -_inverse_hessian_times(gradient, history, precondition)
        gap = -float(np.vdot(gradient, direction)) / 2
        if not np.isfinite(gap):
            raise FitError("the fit diverged")
        step = length * direction
        if gap < tolerance or not left:
            return Minimum(point + step if onward and history and length == 1 else point, gap)
        new_value, new_gradient = await objective(point + step)
        if np.isfinite(new_value) and np.vdot(step, new_gradient - gradient) > 0:
            history.append((step, new_gradient - gradient))
        # Near the minimum the objective changes by less than its own rounding error.
        if new_value <= value + 1e-12 * abs(value):
            point, value, gradient, length = point + step, new_value, new_gradient, 1.0
        else:
            length /= 2
    return Minimum(point, gap)


def _inverse_hessian_times(
    vector: Array, history: list[tuple[Array, Array]], precondition: Preconditioner
) -> Array:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
    amounts = []
    for step, change in reversed(history):
        amounts.append(np.vdot(step, vector) / np.vdot(step, change))
        vector = vector - amounts[-1] * change
    vector = precondition(vector)
    if history:
        step, change = history[-1]
        vector = vector * np.vdot(step, change) / np.vdot(change, precondition(change))
    for (step, change), amount in zip(history, reversed(amounts), strict=True):
        vector = vector + (amount - np.vdot(change, vector) / np.vdot(step, change)) * step
    return vector
