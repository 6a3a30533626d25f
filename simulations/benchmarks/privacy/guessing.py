"""Guess the membership and the diagnosis of a person whose features and site are known.

Each kind of release gives some clues. A logistic regression combines them, having been trained on
other people whose membership and diagnosis it was told.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import inv
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.privacy.observed import Observed
from benchmarks.studies import Tables
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.linear.products import TermProducts
from multibrain_core.statistics.preparation.basis import Sketch
from multibrain_core.statistics.preparation.leverage import FeatureMixtures
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.site_model import SiteModel
from multibrain_core.values import Array, Mask

RIDGE = 1e-6
"""Lets the matrix of a site with fewer people than dimensions be inverted."""


class Clues(NamedTuple):
    """The evidence on each person's membership and diagnosis, both (people, any)."""

    membership: Array
    diagnosis: Array


class Guesses(NamedTuple):
    """How well membership and diagnosis were guessed."""

    membership: float
    """The AUC of members against non-members."""
    members: float
    """The share whose diagnosis was guessed right."""
    non_members: float


def withhold(tables: Tables, share: float, seed: int) -> tuple[Tables, Tables]:
    """Each site's members, and a random share of its people who stay out of the study."""
    out = {site: table.sample(frac=share, random_state=seed) for site, table in tables.items()}
    return {site: table.drop(out[site].index) for site, table in tables.items()}, out


def guess(observed: Observed, outsiders: Tables) -> dict[str, Guesses]:
    """How well each kind of release serves, and all of them together."""
    people = {site: pd.concat([table, outsiders[site]]) for site, table in observed.tables.items()}
    member = np.concatenate([np.arange(len(people[s])) < len(observed.tables[s]) for s in people])
    labels = observed.labels(pd.concat(people.values())) == 1
    by_site = [dict(_clues(observed, site, table)) for site, table in people.items()]
    clues = {
        source: Clues(*map(np.vstack, zip(*(each[source] for each in by_site), strict=True)))
        for source in by_site[0]
    }
    clues["all of these"] = Clues(*map(np.hstack, zip(*clues.values(), strict=True)))
    guesses = {}
    for source, (of_membership, of_diagnosis) in clues.items():
        auc = roc_auc_score(member, _held_out(of_membership, member, np.ones_like(member)))
        right = (_held_out(of_diagnosis, labels, member) > 0) == labels
        guesses[source] = Guesses(auc, right[member].mean(), right[~member].mean())
    return guesses


def _clues(observed: Observed, site: str, people: pd.DataFrame) -> Iterator[tuple[str, Clues]]:
    recording, features = observed.recording, observed.standardised(people)
    x, d = features @ observed.basis, recording.space.dimensions
    (part,) = recording.plan.parts_of(site)
    groups = recording.of(SecondMoments)
    own = next(release.total for release in groups if part in release.parts)
    rest = Moments.pool(release.total for release in groups if part not in release.parts)
    (sums,) = (release.total for release in recording.of(SiteSums) if release.parts == (part,))
    (model,) = (release.total for release in recording.of(SiteModel) if release.parts == (part,))

    # A member has shaped the group's matrix: it finds them less unusual, and fits their label.
    fitted, expected = (_least_squares(moments, x) for moments in (own, rest))
    unusual = np.log(_distance(own, x) / _distance(rest, x))
    decided = np.abs(fitted - 0.5)
    yield (
        "group matrices",
        Clues(np.c_[unusual, np.log(decided).clip(max=1)], np.c_[fitted.clip(-1, 2), expected]),
    )

    precision = rest.people * _precision(rest, d)
    site_mean = sums.sums[:d] / sums.people
    offset, deviations = site_mean - rest.mean[:d], x - site_mean
    rate = np.full(len(x), 0.5 if sums.withheld[-1] else sums.sums[-1] / sums.people)
    yield "site means", Clues(np.c_[deviations @ precision @ offset], np.c_[rate])

    # Ridge regression has shrunk the directions of small variance, in which people differ most.
    scores = np.c_[deviations @ model.weights[:, -1], deviations @ precision @ model.weights[:, -1]]
    scores /= np.sqrt(np.mean(scores**2, axis=0)).clip(1e-12)
    yield "site models", Clues(np.abs(scores), scores)

    if recording.space.basis is not None:
        yield from _clues_in_features(observed, features)
    for release in recording.of(FeatureMixtures):
        if part in release.parts and isinstance(asked := release.statistic, FeatureMixtures):
            # As in a matrix, a member seems less unusual than their distance would have them.
            read = people[list(recording.plan.layout.features)].to_numpy() / asked.unit
            rows = np.column_stack([np.ones(len(read)), read])
            leverage = np.sum(np.linalg.lstsq(release.total.values, rows.T)[0] ** 2, axis=0)
            clues = np.log(np.c_[leverage, np.sum(features**2, axis=1)])
            yield "mixtures", Clues(clues, np.zeros((len(read), 1)))


def _clues_in_features(observed: Observed, features: Array) -> Iterator[tuple[str, Clues]]:
    """From totals over unreduced features. What is personal lies beyond the first components."""
    recording, basis = observed.recording, observed.basis
    leading = basis[:, : basis.shape[1] // 3]
    own = features - features @ leading @ leading.T
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    spans = [basis, *(np.linalg.qr(each.total.columns)[0] for each in recording.of(Sketch))]
    inside = np.column_stack([np.sum((own @ span) ** 2, axis=1) for span in spans])
    yield "the shared basis", Clues(inside, np.zeros((len(own), 1)))

    effects = own @ recording.of(TermProducts)[0].total.products[0, :1].T
    yield "each feature's effect", Clues(np.abs(effects), effects)


def _precision(moments: Moments, d: int) -> Array:
    return inv(moments.scatter[:d, :d] + RIDGE * np.eye(d))


def _distance(moments: Moments, x: Array) -> Array:
    """Mahalanobis's, squared."""
    deviations = x - moments.mean[: x.shape[1]]
    return moments.people * np.sum(deviations @ _precision(moments, x.shape[1]) * deviations, 1)


def _least_squares(moments: Moments, x: Array) -> Array:
    d = x.shape[1]
    slopes = _precision(moments, d) @ moments.scatter[:d, -1]
    return moments.mean[-1] + (x - moments.mean[:d]) @ slopes


def _held_out(clues: Array, answers: Mask, taught: Mask) -> Array:
    """Each person's log odds, from a model of those others who are `taught`."""
    odds = np.empty(len(clues))
    for others, own in KFold(5, shuffle=True, random_state=0).split(clues):
        rows = others[taught[others]]
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        odds[own] = model.fit(clues[rows], answers[rows]).decision_function(clues[own])
    return odds
