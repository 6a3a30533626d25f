"""Columns that linear and logistic models share."""

import numpy as np
from scipy.linalg import helmert

from multibrain_core.values import Array


def contrasts(classes: int) -> Array:
    """(classes − 1, classes), orthonormal: logits matter only up to a constant."""
    return helmert(classes)


def with_intercept(x: Array) -> Array:
    return np.column_stack([x, np.ones(len(x))])
