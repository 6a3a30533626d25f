"""Columns that linear and logistic models share."""

from functools import cache

import numpy as np
from scipy.linalg import helmert

from multibrain_core.values import Array


@cache
def contrasts(classes: int) -> Array:
    """Orthonormal contrasts, (classes − 1, classes): logits matter only up to a constant."""
    basis = helmert(classes)
    basis.setflags(write=False)
    return basis


def with_intercept(x: Array) -> Array:
    """The design matrix: `x` with a column of ones after it."""
    return np.column_stack([x, np.ones(len(x))])
