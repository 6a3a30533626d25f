"""What the models say about the brain, as combinations of the components."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multibrain_core.data.feature_space import Space, VoxelBasis, total_variance
from multibrain_core.methods.bayesian_cca import BayesianCCA
from multibrain_core.methods.fitted import Fitted
from multibrain_core.numerics.moments import Moments
from multibrain_core.study.method_specs import METHODS
from multibrain_core.values import Array
from multibrain_server.analyses.prediction.fitting import Fits
from multibrain_server.analyses.prediction.results import MapKind

NUDGE = 1e-3
"""Of a component's standard deviation."""


class ComponentMap(NamedTuple):
    """One map of a model, in terms of the components and not yet of voxels."""

    method: str
    kind: MapKind
    level: str
    """With three classes or more, the one that is set against the first."""
    rows: Array
    """(components,) for a signed map, or (any, components) for the root of their squares' sum."""


def readings(
    fits: Fits, methods: list[str], space: Space, basis: VoxelBasis, moments: Moments
) -> Iterator[ComponentMap]:
    """The maps of each method that uses the shared components."""
    classes = space.target.classes
    levels = classes[1:] if len(classes) > 2 else ("",)
    # A voxel is the basis times the components, if the basis is scaled back to unit length.
    back = space.measures / total_variance(space.measures)
    for method in (name for name in methods if not METHODS[name].own_features):
        fitted = fits.final[method]
        folds = np.array([slopes(each[method], space, basis) for each in fits.without.values()])
        errors = (folds - folds.mean(axis=0)) * np.sqrt(1 - 1 / len(folds))
        covariance = _covariance(fitted, moments, space)
        for index, (level, weights) in enumerate(
            zip(levels, slopes(fitted, space, basis), strict=True)
        ):
            if (variance := weights @ covariance @ weights) > 0:
                pattern = back * covariance @ weights / np.sqrt(variance)
                yield ComponentMap(method, "pattern", level, pattern)
                yield ComponentMap(method, "weights", level, weights)
                yield ComponentMap(method, "weights-sd", level, errors[:, index])
        if isinstance(fitted.model, BayesianCCA):
            yield from _factors(method, fitted.model, levels, back)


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


def _factors(
    method: str, model: BayesianCCA, levels: tuple[str, ...], back: float
) -> Iterator[ComponentMap]:
    """The image's covariance with the target, and with the sites, through the latent factors."""
    image, target = model.loadings["image"], model.loadings["target"].mean
    contrasts = target[1:] - target[0] if len(target) > 1 else target
    for level, contrast in zip(levels, contrasts, strict=True):
        yield ComponentMap(method, "target-factors", level, back * image.mean @ contrast)
        deviations = np.sqrt(image.deviation**2 @ contrast**2)
        yield ComponentMap(method, "target-factors-sd", level, back * np.diag(deviations))
    if site := model.loadings.get("site"):
        yield ComponentMap(method, "site-factors", "", back * site.mean @ image.mean.T)
