"""Random series of studies and edits, judged by linear programming over all recorded totals."""

import numpy as np
import pandas as pd
import pytest
from consortium import Consortium
from helpers import CLASSES, age_study
from scipy.linalg import orth
from scipy.optimize import linprog
from scipy.sparse import eye, hstack

from multibrain_client.disclosure.history.auditor import Auditor
from multibrain_core.privacy.policy import Policy
from multibrain_core.statistics.reporting.demographics import Demographics
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_simulations.cohort import generate

MINIMUM = Policy().min_subjects
FEATURE = "region001_thickness"
STEPS = 7


class History:
    """A consortium whose people are known by a number that no site sees."""

    def __init__(self, seed, folder):
        self.rng = np.random.default_rng(seed)
        tables = generate([120] * 4, regions=8, seed=seed).tables
        for number, table in enumerate(tables.values()):
            table.index += 120 * number
            table["score"] = self.rng.normal(100, 15, 120).round()
            table["months"] = 12 * table.age
        self.pools = tables
        self.consortium = Consortium(folder, {site: t[:48].copy() for site, t in tables.items()})
        self.weights = []

    def edit(self):
        rng, tables = self.rng, self.consortium.tables
        site = rng.choice(list(tables))
        table, pool = tables[site].copy(), self.pools[site]
        some = rng.choice(table.index, rng.choice([1, 1, 2, 5]), replace=False)
        match rng.integers(7):
            case 0:
                table = table.drop(some)
            case 1:
                table = pd.concat([table, pool.drop(table.index)[: rng.choice([1, 3, 12, 30])]])
            case 2:
                table.loc[some, rng.choice(["age", "months", "score"])] += 1
            case 3:
                table.loc[some, FEATURE] += 0.05
            case 4:
                table.loc[some, "score"] = np.nan
            case 5:
                table.loc[some, "diagnosis"] = rng.choice(CLASSES)
        if rng.random() < 0.3:
            table["subject"] = [f"{site}-{number}" for number in rng.permutation(len(table))]
        tables[site] = table

    def study(self):
        target = self.rng.choice(["age", "months", "score", "diagnosis"])
        covariates = [c for c in ("sex", "age") if self.rng.random() < 0.4 and c != target]
        classes = CLASSES if target == "diagnosis" else ()
        return age_study(
            target=target, classes=classes, covariates=covariates, methods="mean", release="exact"
        )

    def run(self, study):
        """Note the weights of each total: 1, and in a matrix each column. Two features will do."""
        recording = self.consortium.record(study)
        for total in recording.of(SecondMoments) + recording.of(Demographics):
            people = pd.concat(self.consortium.tables[part.site] for part in total.parts)
            people = people[people[study.target].notna()].assign(one=1.0)
            assert len(people) == total.people
            names = ["one", study.target, *study.covariates, FEATURE, "region002_thickness"]
            columns = people[names if isinstance(total.statistic, SecondMoments) else ["one"]]
            self.weights.append(pd.get_dummies(columns, dtype=float))

    def isolated(self):
        """The sets of under the minimum on which some combination rests."""
        span = orth(pd.concat(self.weights, axis=1).sort_index().fillna(0).to_numpy(), 1e-10)
        everyone = np.array(sorted(set().union(*(each.index for each in self.weights))))
        people, rank = span.shape
        equations = hstack([span, -eye(people), eye(people)]).tocsr()
        for person in np.flatnonzero(np.sum(span**2, axis=1) >= 1 / MINIMUM):
            bounds = [(None, None)] * rank + [(0, None)] * 2 * people
            bounds[rank + person], bounds[rank + people + person] = (1, 1), (0, 0)
            costs = np.r_[np.zeros(rank), np.ones(2 * people)]
            found = linprog(costs, A_eq=equations, b_eq=np.zeros(people), bounds=bounds)
            within = np.abs(span @ found.x[:rank]) > 1e-6
            if within.sum() < MINIMUM:
                yield frozenset(everyone[within])


def unaccepted(seed, folder, monkeypatch):
    """Operators accept some changes and undo others. Returns what was isolated without them."""
    history, people, shown, accepted = History(seed, folder), {}, {}, set()
    consortium, exposure = history.consortium, Auditor._exposure

    def noting(auditor, finding):
        table = consortium.tables[auditor._site]
        numbers = pd.Series(table.index, table.subject)[auditor._members.subjects]
        people.update(zip(auditor.tokens, numbers, strict=True))
        shown[(result := exposure(auditor, finding)).key] = finding.who
        return result

    monkeypatch.setattr(Auditor, "_exposure", noting)
    history.run(history.study())
    for _ in range(STEPS):
        before = dict(consortium.tables)
        history.edit()
        if consortium.dry_run(study := history.study()).refusals:
            if history.rng.random() < 0.5:
                consortium.tables = before if history.rng.random() < 0.5 else consortium.tables
                continue
            for exposures in consortium.accept().values():
                accepted.update(people.get(who) for each in exposures for who in shown[each.key])
        history.run(study)
    return [each for each in history.isolated() if not each <= accepted]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_nobody_is_isolated_unless_an_operator_accepted_it(seed, tmp_path, monkeypatch):
    assert unaccepted(seed, tmp_path, monkeypatch) == []


@pytest.mark.slow
def test_people_would_be_without_the_audit(tmp_path, monkeypatch):
    monkeypatch.setattr(Auditor, "exposed", lambda *_: ())
    assert unaccepted(0, tmp_path, monkeypatch)
