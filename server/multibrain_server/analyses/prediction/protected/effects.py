"""Each feature's effect of a protected target, and how far site and scanner confound the target."""

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError
from multibrain_core.federation.protected.target import NoisyTarget
from multibrain_core.numerics.linear.false_discovery import q_values
from multibrain_server.analyses.prediction.results import Confounding, Effect
from multibrain_server.results import CONFIDENCE


async def noisy_effects(
    name: str, space: Space, noisy: NoisyTarget
) -> tuple[tuple[Effect, ...], Confounding]:
    """The table of effects and the test of confounding. They take no round."""
    return _effects(name, space, noisy), _confounding(noisy)


def _effects(name: str, space: Space, noisy: NoisyTarget) -> tuple[Effect, ...]:
    """Regress each feature on the target, covariates and confounds, within scanners.

    The totals that the fits use serve again, at no cost. If they are of components, they do not
    give the features' effects.
    """
    if space.basis is not None or space.images:
        return ()
    classes, features = space.target.classes, space.components
    names = [f"{each} − {classes[0]}" for each in classes[1:]] or [name]
    terms = slice(1 if classes else 0, None)
    (xy, noise), (yy, error) = noisy.unbiased(), noisy.variation()
    xx = np.sum(list(noisy.within.values()), axis=0)

    # By Frisch and Waugh, the covariates are first taken out of the features and the target.
    inverse = np.linalg.pinv(xx[features:, features:], rcond=1e-9)
    residual = np.vstack([np.eye(features), -inverse @ xx[features:, :features]])
    coding = noisy.columns(np.eye(len(names)))[:, terms]
    shared = xy[features:, terms]
    chance = np.trace(inverse @ noise[features:, features:]) * coding.T @ coding
    design = yy[terms, terms] - shared.T @ inverse @ shared + chance
    people = sum(cell.people for cell in noisy.cells)
    if np.linalg.eigvalsh(design).min() < 1:
        return ()
    precision, products = np.linalg.inv(design), residual.T @ xy[:, terms]
    slopes = products @ precision
    squares = np.sum(residual * (xx @ residual), axis=0)
    added = np.outer(
        np.sum(residual * (noise @ residual), axis=0), np.sum((coding @ precision) ** 2, axis=0)
    )
    explained = np.sum(slopes * products, axis=1) - added @ np.diag(design)
    freedom = people - len(noisy.cells) - len(inverse) - len(names)
    spread = np.sqrt((squares - explained.clip(0, 0.9 * squares)) / freedom)
    variance = np.outer(spread**2, np.diag(precision)) + added
    p = 2 * ndtr(-np.abs(slopes) / np.sqrt(variance))
    # The target's own variation is uncertain too, which scales an effect but cannot make one.
    error = error * (np.trace(yy[terms, terms]) / np.trace(design)) ** 2
    half = ndtri((1 + CONFIDENCE) / 2) * np.sqrt(variance + error * slopes**2)
    units = space.scale[:features] / space.target.scale
    return tuple(
        Effect(
            feature=space.layout.features[i],
            term=term,
            estimate=slopes[i, k] * units[i],
            lower=(slopes[i, k] - half[i, k]) * units[i],
            upper=(slopes[i, k] + half[i, k]) * units[i],
            size=slopes[i, k] / spread[i],
            p=p[i, k],
            q=q,
            noise=added[i, k] / variance[i, k],
        )
        for k, term in enumerate(names)
        for i, q in enumerate(q_values(p[:, k]))
    )


def _confounding(noisy: NoisyTarget) -> Confounding:
    """The share of the target's variance that lies between scanners, and a χ² test of none."""
    people, codes, variances = noisy.by_cell
    level, width = people @ codes / people.sum(), codes.shape[1]
    classes = len(noisy.target.classes)
    between = people @ (np.sum((codes - level) ** 2, axis=1) - width * variances) / people.sum()
    total = max(1 - 1 / classes - level @ level if classes else noisy.variance + between, 0.01)
    weights = 1 / (total / width / people + variances)
    statistic = weights @ np.sum((codes - weights @ codes / weights.sum()) ** 2, axis=1)
    p = chdtrc(width * (len(people) - 1), statistic) if len(people) > 1 else 1
    return Confounding(scanners=len(people), share=np.clip(between / total, 0, 1), p=p)


def class_counts(name: str, noisy: NoisyTarget, fewest: int) -> dict[str, int]:
    """The noisy number of people in each class. Raises if one cannot be told from none."""
    if not (classes := noisy.target.classes):
        return {}
    people, codes, variances = noisy.by_cell
    counts = noisy.columns(people @ codes) + people.sum() / len(classes)
    noise = np.sqrt(people**2 @ variances * (1 - 1 / len(classes)))
    if counts.min() < max(fewest, 2 * noise):
        raise InputError(
            f"Column {name!r}: class {classes[counts.argmin()]!r} has too few people to learn from "
            f"(about {max(counts.min(), 0):.0f}, give or take {2 * noise:.0f} of noise); add sites "
            "that have it, or list it under 'predict_only' in place of 'classes' in the study."
        )
    return dict(zip(classes, map(round, counts), strict=True))
