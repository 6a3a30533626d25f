"""What the models say about the brain, as combinations of the components."""

from collections.abc import Iterator, Mapping

import numpy as np

from multibrain_core.data.feature_space import Space, VoxelBasis
from multibrain_core.methods.fitted import Fitted
from multibrain_core.numerics.moments import Moments
from multibrain_core.study.method_specs import METHODS
from multibrain_core.values import Array
from multibrain_server.maps.components import ComponentMap, pattern_of, to_voxels

NUDGE = 1e-3
"""Of a component's standard deviation."""

NEGLIGIBLE = 1e-6
"""In standard deviations, or in log odds. A smaller map is rounding error."""


def readings(
    models: Mapping[str, Fitted], space: Space, basis: VoxelBasis, moments: Moments
) -> Iterator[ComponentMap]:
    """The maps of each method that uses the shared components."""
    classes = space.target.classes
    levels = classes[1:] if len(classes) > 2 else ("",)
    back = to_voxels(space)
    for method, fitted in models.items():
        if METHODS[method].own_features:
            continue
        covariance = _covariance(fitted, moments, space)
        for level, weights in zip(levels, slopes(fitted, space, basis), strict=True):
            spread = np.sqrt(max(weights @ covariance @ weights, 0))
            if spread > NEGLIGIBLE * (1 if classes else space.target.scale):
                yield ComponentMap(method, "pattern", level, pattern_of(weights, covariance, space))
                yield ComponentMap(method, "weights", level, weights)
        for own in fitted.model.maps():
            rows = back * own.rows[:, : space.components]
            for level, each in zip(levels, rows, strict=True) if own.by_class else [("", rows)]:
                if np.abs(each).max() > NEGLIGIBLE * back:
                    yield ComponentMap(method, own.kind, level, each)


def slopes(fitted: Fitted, space: Space, basis: VoxelBasis) -> Array:
    """How the prediction, or a class's log odds, moves at the mean: (outputs, components)."""
    steps = NUDGE * basis.spread
    up = np.eye(space.components, space.dimensions) * steps[:, None]
    x = np.vstack([up, -up])
    outputs = fitted.model.predict(fitted.adjustment.predictors(x) if fitted.adjustment else x)
    if space.target.classes:
        logs = np.log(outputs.clip(np.finfo(float).tiny))
        outputs = logs[:, 1:] - logs[:, :1]
    above, below = np.vsplit(outputs if space.target.classes else outputs[:, :1], 2)
    return (above - below).T / (2 * steps)


def _covariance(fitted: Fitted, moments: Moments, space: Space) -> Array:
    """Of the components as the model sees them, after any adjustment for confounds."""
    seen = np.eye(space.dimensions)
    seen = (fitted.adjustment.predictors(seen) if fitted.adjustment else seen)[
        :, : space.components
    ]
    return seen.T @ moments.scatter[: len(seen), : len(seen)] @ seen / moments.people
