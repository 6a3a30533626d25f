"""Held-out scores under protection: all methods' together, in one noisy sum over everyone.

A person's terms are compared with what they would be on average over some possible labels. That
average is summed exactly, since no label enters it, and so only the difference needs noise.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from multibrain_core.data.sample import HeldOutSample, Reads, Target
from multibrain_core.numerics.ranks import ranks
from multibrain_core.statistics.base import Reach, Stage, Statistic
from multibrain_core.statistics.protected.base import Protected
from multibrain_core.statistics.protected.terms import FURTHEST
from multibrain_core.statistics.releases import Flags, Releases, Scalars, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

QUANTILES = ndtri((np.arange(15) + 0.5) / 15)
"""The possible values of a number, in standard deviations from its prediction."""

SUREST = 0.3
"""That standard deviation is at least this share of the target's."""


def held_out(sample: HeldOutSample, scored: tuple[str, ...], target: Target) -> Array:
    """(people, 2, methods, columns): the predictions, and the same around their stratum's mean.

    The second has ranks in place of probabilities.
    """
    given = np.stack([sample.predictions[method] for method in scored], axis=1)
    given[~np.isfinite(given)] = 0  # `ExpectedScores` reports these methods as failed
    within = np.empty_like(given)
    for rows in (sample.stratum == stratum for stratum in np.unique(sample.stratum)):
        own = given[rows].round(12)
        own = ranks(own) / len(own) if target.classes else own
        within[rows] = own - own.mean(axis=0)
    return np.stack([given, within], axis=1)


def terms(known: Array, y: Array, target: Target) -> Array:
    """(people, 3, methods, classes or 1): what each adds to the loss, the ranking and the hits.

    The first method is the baseline, and the others' loss terms are their differences from its.
    It ranks nobody, so a person's class takes the place of its ranking term.
    """
    given, within = np.moveaxis(known, 1, 0)
    if target.classes:
        chosen = np.eye(len(target.classes))[given.argmax(axis=2)]
        found = np.stack([given, within, chosen], axis=1) * target.columns(y)[:, None, None]
    else:
        truth = y[:, None]
        error = np.abs(given[..., 0] - truth) / target.scale
        # r's denominator hardly sees a long tail, so its numerator must not either.
        cut = target.columns(y)[:, :1].clip(-FURTHEST, FURTHEST)
        product = within[..., 0] * cut / target.scale
        covered = (given[..., 1] <= truth) & (truth <= given[..., 2])
        found = np.stack([error, product, covered], axis=1)[..., None]
    found[:, 0, 1:] -= found[:, 0, :1]
    found[:, 1, 0] = target.columns(y) if target.classes else 0
    return found


def consensus(known: Array) -> Array:
    """(people, methods, columns): the predictions of all but the baseline, if there are others."""
    return known[:, 0, min(known.shape[2] - 1, 1) :]


def possible(known: Array, target: Target) -> Array:
    """(labels, people): what terms are averaged over.

    Numbers lie where the methods expect them. Around the target's mean, the terms of unusual people
    would be long whenever they are well predicted, and clipping them would hide a gain.
    """
    if target.classes:
        return np.repeat(np.arange(target.width, dtype=float)[:, None], len(known), axis=1)
    centres, lower, upper = np.moveaxis(consensus(known), 2, 0)
    variances = np.mean(((upper - lower) / 3.3) ** 2, axis=1) + centres.var(axis=1)
    spreads = np.maximum(np.sqrt(variances), SUREST * target.scale)
    return centres.mean(axis=1) + QUANTILES[:, None] * spreads


class Expectations(NamedTuple):
    """Sums over people. A numeric target is in units of its scale."""

    means: Array
    """Of the terms, over the possible labels."""
    covariance: Array
    powers: Array
    """(3, methods, columns): the predictions, their squares, and their squares within strata."""
    products: Array
    """(methods, methods): of the losses, were the labels drawn as the methods together expect."""
    failed: Array


class ExpectedScores(Statistic[Expectations]):
    """Sums of the methods' predictions, and of the errors to expect. No label enters them."""

    kind: Literal["expected-scores"] = "expected-scores"
    total = Expectations
    reach = Reach.EVERYONE
    stage = Stage.VALIDATING
    reads = Reads.PREDICTIONS

    scored: tuple[str, ...]
    target: Target

    @classmethod
    def serves(cls, study: Study) -> bool:
        return study.protected and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        methods, width = len(self.scored), self.target.width
        return {
            "means": Scalars(3 * methods * width),
            "covariance": Scalars((3 * methods * width) ** 2),
            "powers": Scalars(3 * methods * max(width, 3)),
            "products": Scalars(methods**2),
            "failed": Flags(methods),
        }

    def compute(self, sample: HeldOutSample) -> Expectations:
        known = held_out(sample, self.scored, self.target)
        target, labels = self.target, possible(known, self.target)
        each = np.array([terms(known, y, target) for y in labels])
        deviations = (each - each.mean(axis=0)).reshape(len(labels) * len(known), -1)
        given, within = np.moveaxis(known, 1, 0) / target.scale
        if target.classes:
            losses = np.sum((given - np.eye(len(labels))[:, None, None]) ** 2, axis=3)
            losses /= 2 if len(labels) == 2 else 1
            weights = consensus(known).mean(axis=1).T
        else:
            losses = np.abs(given[..., 0] - labels[..., None] / target.scale)
            weights = np.full(labels.shape, 1 / len(labels))
        failed = [not np.isfinite(sample.predictions[method]).all() for method in self.scored]
        return Expectations(
            means=each.mean(axis=0).sum(axis=0),
            covariance=deviations.T @ deviations / len(labels),
            powers=np.sum([given, given**2, within**2], axis=1),
            products=np.einsum("yn,ynm,ynk->mk", weights, losses, losses),
            failed=np.array(failed, dtype=float),
        )


class NoisyScores(Protected):
    """Noisy sums over everyone of each method's errors, its ranking of people and its hits."""

    kind: Literal["noisy-scores"] = "noisy-scores"
    reach = Reach.EVERYONE
    stage = Stage.VALIDATING
    reads = Reads.TARGET | Reads.PREDICTIONS

    scored: tuple[str, ...]
    target: Target
    transform: Array

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(3 * len(self.scored) * sizes.outcomes)}

    def known(self, sample: HeldOutSample) -> Array:
        return held_out(sample, self.scored, self.target)

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        labels = np.append(y, possible(known[None], target))
        each = terms(np.broadcast_to(known, (len(labels), *known.shape)), labels, target)
        return (each[0] - each[1:].mean(axis=0)).ravel() @ self.transform
