"""How many people's rows can be recovered, from a study or from sums made to order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from benchmarks.privacy.equations import LOGIT, Equations, logistic_residual, plain
from benchmarks.privacy.observed import Observed
from benchmarks.privacy.row_fitting import LABEL, Population, WeightedSums, fit_rows, without_label
from multibrain_core.statistics.base import Stage
from multibrain_core.statistics.releases import Sizes
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.values import Array

RECOVERED = 0.95
STAND_INS = 20


class Match(NamedTuple):
    """For each person, how like them the best of all guesses is."""

    features: Array
    """The correlation with their standardised features."""
    predictors: Array
    """The cosine among the predictors, whitened.

    After a reduction even the true predictors may correlate weakly with the features, so that
    the first measure would pass a study that gave them away. This one would not.
    """

    def cells(self) -> list[str]:
        return [f"{np.sum(each > RECOVERED)} ({each.max():.2f})" for each in self]


class Recovery(NamedTuple):
    """How well fitted rows match the true ones, beside what chance achieves."""

    found: Match
    chance: list[Match]
    """Of the same guesses with sets of stand-ins, who have each site's mean and covariance."""

    def cells(self) -> list[str]:
        best = np.max(self.chance, axis=2).T
        return [*self.found.cells(), *(f"{each.min():.2f} to {each.max():.2f}" for each in best)]


def from_study(observed: Observed, iterations: int) -> Recovery:
    """Fit rows to a study's totals, and try its matrices and its basis as guesses too."""
    features, members = observed.standardised(observed.members), observed.members
    truth = _rows(features @ observed.basis, observed.labels(members))
    equations = Equations(observed.recording, truth)
    population = equations.population()
    sums = equations.sums()
    return _attempt(
        sums,
        population,
        _by_site(observed, features),
        observed.basis,
        iterations,
        _read_off(observed),
    )


def from_series(series: Sequence[Observed], iterations: int) -> Recovery:
    """Fit rows to all totals of studies of the same people and predictors, and other targets.

    The coordinator is given everyone's later targets, which a real one would have to fit too.
    """
    first = series[0]
    features, members = first.standardised(first.members), first.members
    sums, populations = [], []
    for observed in series:
        assert np.allclose(observed.basis, first.basis)
        labels = observed.labels(members)
        equations = Equations(observed.recording, _rows(features @ first.basis, labels))
        populations.append(equations.population())
        sums += [each if observed is first else _given(labels, each) for each in equations.sums()]
    return _attempt(
        sums, populations[0], _by_site(first, features), first.basis, iterations, _read_off(first)
    )


def _given(labels: Array, sums: WeightedSums) -> WeightedSums:
    """The same sums, with these labels in place of those in the rows."""
    known = [np.outer(labels[sums.rows], each[LABEL]) for each in sums.projections]
    blind = tuple(np.insert(np.delete(p, LABEL, 0), LABEL + 1, 0, 0) for p in sums.projections)
    return replace(sums, projections=blind, weigh=lambda *at: sums.weigh(*map(np.add, at, known)))


def vectors_a_person(observed: Observed) -> float:
    """The most that any source has spent of the cap on gradient vectors."""
    recording = observed.recording
    fitting = [each for each in recording.releases if each.statistic.stage is Stage.FITTING]
    return max(
        sum(
            each.statistic.vectors(Sizes.of(recording.space)) / each.people
            for each in fitting
            if part in each.parts and part not in each.roster.target_sites
        )
        for part in recording.plan.parts
    )


class Group:
    """One group that releases its moments, and further sums with well-spread random weights."""

    def __init__(self, features: Array, labels: Array, dimensions: int) -> None:
        self._features = features
        self._basis = np.linalg.svd(features - features.mean(axis=0))[2][:dimensions].T
        self._truth = _rows(features @ self._basis, labels)
        rows = self._truth[:, :-1]
        self._population = Population.of(len(rows), rows.mean(axis=0), np.cov(rows.T, bias=True))
        self._identity = np.eye(dimensions + 2)
        self._sums = partial(WeightedSums.over, self._truth, np.arange(len(rows)))

    def from_gradients(self, count: int, rounded: bool, iterations: int) -> Recovery:
        labels = self._identity[:, [LABEL] * count]
        sums = self._sums((self._scores(count) / LOGIT, labels), logistic_residual, rounded)
        return self._recover(sums, iterations)

    def from_weighted_matrices(self, count: int, iterations: int) -> Recovery:
        """X'WX with weights that are the square root of a log-linear density ratio."""
        columns = without_label(self._identity)
        scores = np.repeat(self._scores(count), columns.shape[1], axis=1)
        sums = self._sums((scores, np.tile(columns, count)), lambda s, x: np.exp(s / 2) * x)
        return self._recover(sums, iterations)

    def _scores(self, count: int) -> Array:
        """Random linear scores of about unit variance."""
        population, d = self._population, self._basis.shape[1]
        draws = np.random.default_rng(1).standard_normal((count, d + 1)).T
        slopes = np.linalg.solve(population.root[:d, :d], draws[:d]) / np.sqrt(d)
        return np.vstack([slopes, np.zeros(count), draws[d] - population.mean[:d] @ slopes])

    def _recover(self, sums: WeightedSums, iterations: int) -> Recovery:
        both = [self._sums((self._identity,), plain), sums]
        nothing = np.empty((0, len(self._basis)))
        return _attempt(both, self._population, [self._features], self._basis, iterations, nothing)


def _attempt(
    sums: Sequence[WeightedSums],
    population: Population,
    sites: list[Array],
    basis: Array,
    iterations: int,
    further: Array,
) -> Recovery:
    """The rows of every stage count, as if the coordinator knew which to believe."""
    rng = np.random.default_rng(0)
    fitted = np.vstack(list(fit_rows(sums, population, iterations, rng)))
    guesses = np.vstack([fitted[:, :LABEL] @ basis.T, further])

    def likeness(features: Array) -> Match:
        centred = (rows - rows.mean(axis=1, keepdims=True) for rows in (features, guesses))
        white = (population.whiten(rows @ basis) for rows in (features, guesses))
        return Match(_best_cosines(*centred), _best_cosines(*white))

    stand_ins = (np.vstack([_stand_ins(own, rng) for own in sites]) for _ in range(STAND_INS))
    return Recovery(likeness(np.vstack(sites)), list(map(likeness, stand_ins)))


def _by_site(observed: Observed, features: Array) -> list[Array]:
    return np.split(
        features, np.cumsum([part.people for part in observed.recording.plan.parts])[:-1]
    )


def _stand_ins(rows: Array, rng: np.random.Generator) -> Array:
    """As many rows that are nobody's: a random rotation of the people around their mean."""
    draws = rng.standard_normal((2, len(rows), len(rows) - 1))
    one, other = np.linalg.qr(draws - draws.mean(axis=1, keepdims=True)).Q
    return np.asarray(rows.mean(axis=0) + one @ (other.T @ rows))


def _read_off(observed: Observed) -> Array:
    """Vectors in which an unusual person could stand out, each with either sign.

    They are the columns of each group's matrix, the directions in which it differs most from the
    others', and the vectors from which the basis was made.
    """
    recording, (features, d) = observed.recording, observed.basis.shape
    matrices = [release.total.products[:d, :d] for release in recording.of(SecondMoments)]
    contrasts = [(matrix @ eigh(matrix, sum(matrices))[1]).T for matrix in matrices]
    vectors = [np.vstack([*matrices, *contrasts]) @ observed.basis.T, observed.basis.T]
    for release in recording.releases:
        if release.statistic.stage is Stage.REDUCING:
            fields = (
                field.T if len(field) == features else field
                for field in release.total
                if field.ndim == 2
            )
            vectors += [field for field in fields if field.shape[1] == features]
    return np.vstack([sign * each for each in vectors for sign in (1, -1)])


def _rows(x: Array, y: Array) -> Array:
    return np.column_stack([x, y, np.ones(len(x))])


def _best_cosines(people: Array, guesses: Array) -> Array:
    lengths = (np.linalg.norm(rows, axis=1).clip(1e-12) for rows in (people, guesses))
    return np.max(people @ guesses.T / np.outer(*lengths), axis=1)
