"""A recorded study's vectors, written as equations in its subjects' rows.

This covers a numeric target or two classes, at whole sites that all have labels, with no
covariates. Rows are in the order of the plan's parts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.privacy.row_fitting import Population, WeightedSums
from benchmarks.recording import ReadableTotal, Recording
from multibrain_core.federation.roster import Part
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.base import Stage
from multibrain_core.statistics.gradients.harmonised import HarmonisedGradient
from multibrain_core.statistics.gradients.logistic import LogisticGradient
from multibrain_core.statistics.gradients.selector import SelectorGradient, WeightedGradient
from multibrain_core.statistics.releases import Sizes
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.site_model import SiteModel
from multibrain_core.values import Array, Indices

LOGIT = -np.sqrt(2)
"""The log odds of the second class, for each unit of the one contrast between two classes."""

ROUNDED = (LogisticGradient, SelectorGradient, WeightedGradient)

FORM = ("bound", "power", "joint")
"""Requests that agree in these parameters have weights of the same form."""


class Equations:
    """A recorded study's released vectors, as weighted sums of its subjects' rows.

    `truth` supplies two things that a real coordinator must guess: each site model's penalty, and
    the gradients of `combat` without scanners' effects.
    """

    def __init__(self, recording: Recording, truth: Array) -> None:
        self._recording, self._truth = recording, truth
        self._d = recording.space.dimensions
        self._classes = bool(recording.space.target.classes)
        self._columns = [*range(self._d), self._d + self._classes]
        self._residual = logistic_residual if self._classes else np.subtract
        self._open = all(census.policy.open for census in recording.censuses)
        parts = recording.plan.parts
        self._part = np.repeat(np.arange(len(parts)), [part.people for part in parts])

    def population(self) -> Population:
        groups = (release.total for release in self._recording.of(SecondMoments))
        moments = Moments.pool(groups).select(self._columns)
        return Population.of(round(moments.people), moments.mean, moments.scatter / moments.people)

    def sums(self) -> list[WeightedSums]:
        """All of them, checked against the true rows, so that a failure to fit means something."""
        writers = {
            SecondMoments: self._moments,
            SiteSums: self._site_sums,
            SiteModel: self._site_model,
            LogisticGradient: self._logistic,
            HarmonisedGradient: self._harmonised,
            SelectorGradient: self._selector,
            WeightedGradient: self._weighted,
        }
        alike: dict[tuple[Any, ...], list[ReadableTotal]] = defaultdict(list)
        for release in self._recording.releases:
            asked = release.statistic
            if type(asked) in writers:
                settings = (getattr(asked, name, None) for name in FORM)
                alike[type(asked), release.parts, release.roster, *settings].append(release)
            elif asked.stage is Stage.FITTING and asked.vectors(Sizes.of(self._recording.space)):
                raise NotImplementedError(f"{asked.kind} releases vectors and has no equation")
        sums = [
            replace(each, roundings=len(parts)) if kind in ROUNDED and not self._open else each
            for (kind, parts, *_), releases in alike.items()
            for each in writers[kind](releases)
        ]
        if not all(map(self._holds, sums)):
            raise ArithmeticError("the true rows do not solve the equations")
        return sums

    def _holds(self, sums: WeightedSums) -> bool:
        """Rounding spares a vector's last entry, which a capped weight may move by as much."""
        missed = (sums.of(self._truth) - sums.totals)[-1 if sums.roundings else 0 :]
        return bool(np.abs(missed).max() <= 1e-8 * len(sums.rows) + sums.roundings / 2)

    def _moments(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        moments = releases[0].total.select(self._columns)
        products = np.vstack([moments.products[:-1], moments.sums])
        totals = np.column_stack([products, np.append(moments.sums[:-1], moments.people)])
        yield WeightedSums(self._rows(*releases[0].parts), (np.eye(self._d + 2),), plain, totals)

    def _site_sums(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        people, sums, withheld = releases[0].total
        if not withheld[: self._d].any():
            totals = np.append(sums[: self._d], people)[:, None]
            one = np.eye(self._d + 2)[:, -1:]
            yield WeightedSums(self._rows(*releases[0].parts), (one,), plain, totals)

    def _site_model(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        """Ridge regression's residuals weight the rows to a multiple of its slopes."""
        slopes, rows = releases[0].total.weights[:, -1], self._rows(*releases[0].parts)
        if slopes.all():
            z, residual = self._truth[rows], np.append(-slopes, [1, 0])
            residual[-1] = -np.mean(z @ residual)
            penalty = (z @ residual) @ (z[:, : self._d] @ slopes) / (slopes @ slopes)
            totals = np.append(penalty * slopes, 0)[:, None]
            yield WeightedSums(rows, (residual[:, None],), plain, totals)

    def _logistic(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        projections = _stack(releases, "coefficients"), self._label(releases)
        rows = self._rows(*releases[0].parts)
        yield WeightedSums(rows, projections, logistic_residual, _gradients(releases))

    def _harmonised(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        """As if the scanners had no effect, which spares the coordinator from finding them."""
        projections = _stack(releases, "coefficients"), self._label(releases)
        rows = self._rows(*releases[0].parts)
        yield WeightedSums.over(self._truth, rows, projections, self._residual, not self._open)

    def _selector(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        asked, (target_site,) = releases[0].statistic, releases[0].roster.target_sites
        assert isinstance(asked, SelectorGradient)
        rows = self._rows(*releases[0].parts)
        is_target_site = np.isin(rows, self._rows(target_site))[:, None]

        def weigh(score: Array) -> Array:
            return expit(score.clip(-asked.bound, asked.bound) + asked.log_odds) - is_target_site

        yield WeightedSums(rows, (_stack(releases, "selector"),), weigh, _gradients(releases))

    def _weighted(self, releases: list[ReadableTotal]) -> Iterator[WeightedSums]:
        asked = releases[0].statistic
        assert isinstance(asked, WeightedGradient)
        loss = _log_loss if self._classes else _half_square

        def weight(score: Array) -> Array:
            return np.exp(asked.bound * np.tanh(asked.power * score / asked.bound))

        def slope(score: Array) -> Array:
            return (
                asked.power * weight(score) * (1 - np.tanh(asked.power * score / asked.bound) ** 2)
            )

        rows, selectors = self._rows(*releases[0].parts), _stack(releases, "selector")
        projections = selectors, _stack(releases, "coefficients"), self._label(releases)
        weigh = partial(_product, weight, self._residual)
        yield WeightedSums(rows, projections, weigh, _gradients(releases))
        if asked.joint:
            of_weight, of_loss = np.dstack([release.total.in_selector for release in releases])
            yield WeightedSums(rows, (selectors,), slope, of_weight)
            yield WeightedSums(rows, projections, partial(_product, slope, loss), of_loss)

    def _rows(self, *parts: Part) -> Indices:
        places = [self._recording.plan.parts.index(part) for part in parts]
        return np.flatnonzero(np.isin(self._part, places))

    def _label(self, releases: list[ReadableTotal]) -> Array:
        return np.eye(self._d + 2)[:, [-2] * len(releases)]


def _stack(releases: list[ReadableTotal], parameter: str) -> Array:
    """Each request's coefficients as a column, with no weight on the label."""
    columns = [getattr(release.statistic, parameter).ravel() for release in releases]
    return np.insert(np.column_stack(columns), -1, 0, axis=0)


def _gradients(releases: list[ReadableTotal]) -> Array:
    return np.column_stack([release.total.gradient for release in releases])


def _product(
    first: Callable[[Array], Array], second: Callable[[Array, Array], Array], *projected: Array
) -> Array:
    return first(projected[0]) * second(*projected[1:])


def plain(projected: Array) -> Array:
    """The identity, as the weight of a sum that is linear in the projection."""
    return projected


def logistic_residual(score: Array, label: Array) -> Array:
    """The weight of a row in a logistic gradient."""
    return LOGIT * (expit(LOGIT * score) - label)


def _log_loss(score: Array, label: Array) -> Array:
    return np.logaddexp(0, LOGIT * score) - label * LOGIT * score


def _half_square(score: Array, label: Array) -> Array:
    return (score - label) ** 2 / 2
