"""Protected release: its bounds, its noise, its accounts, and what it refuses."""

import re
from dataclasses import replace

import numpy as np
import pytest
from consortium import Consortium
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from helpers import age_study, diagnosis_study, make_sites
from hypothesis import given
from hypothesis import strategies as st
from neighbours import changed
from scipy.stats import kstest
from site_driver import connect

from benchmarks.recording import record
from multibrain_client.disclosure.gate import Gate
from multibrain_client.disclosure.history.entries import Released, Spent
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.protection.account import most_spent
from multibrain_client.disclosure.protection.noise import draw
from multibrain_client.reading import read_frame
from multibrain_client.review.protection import cost, promise
from multibrain_core.errors import InputError
from multibrain_core.federation.rounds import Question
from multibrain_core.privacy.gaussian import DELTA, GRID, epsilon_of, mu_of, share_deviation
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.protocol.messages import Request
from multibrain_core.statistics.catalogue import STATISTICS
from multibrain_core.statistics.protected import base
from multibrain_core.statistics.protected.target import TargetTotal
from multibrain_core.statistics.reporting.validation import Losses
from multibrain_core.study.schema import Study
from multibrain_server.prepared import prepare
from multibrain_simulations.cohort import generate

TABLES = generate([45, 40, 40, 12], regions=4).tables
SITE = "site00"
STUDY = diagnosis_study(release="protected", methods="pooled")
NUMBER = age_study(release="protected", demographic="sex", methods="pooled")
WORTH = mu_of(5) ** 2


def spent(site):
    return [entry for entry in Ledger(site.state).entries() if isinstance(entry, Spent)]


def noisy_totals(recording):
    return [each.total.sums for each in recording.releases if each.statistic.noisy]


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    """Each noisy statistic of two studies, for classes and a number, with a site's people."""
    found, compute = {}, Gate.compute

    def kept(gate, statistic, own, *more):
        if statistic.noisy:
            found[statistic.kind, bool(own.target.classes)] = statistic, own
        return compute(gate, statistic, own, *more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gate, "compute", kept)
        for study in (STUDY, NUMBER):
            study = study.replace(methods=("selector", "site-models"))
            record(study, make_sites(study, TABLES, tmp_path_factory.mktemp("sites")))
    return list(found.values())


def movement(statistic, own, person, value):
    y = own.y.copy()
    y[person % len(y)] = int(value > 0) if own.target.classes else value
    with np.errstate(all="ignore"):
        return np.linalg.norm(
            statistic.compute(replace(own, y=y)).sums - statistic.compute(own).sums
        )


@pytest.mark.slow
@given(st.integers(0, 99), st.floats(allow_nan=False), st.sampled_from([1, 0.01, 1e-200]))
def test_one_label_moves_every_noisy_sum_by_at_most_twice_its_bound(asked, person, value, factor):
    for statistic, own in asked:
        statistic = statistic.replace(bound=factor * statistic.bound)
        assert movement(statistic, own, person, value) <= 2 * GRID, statistic.kind


@pytest.mark.slow
def test_without_clipping_no_noisy_sum_keeps_a_tight_bound(asked, monkeypatch):
    assert len({statistic.kind for statistic, _ in asked}) == 7
    monkeypatch.setattr(base, "in_steps", lambda vector, bound: np.rint(vector / bound * GRID))
    for statistic, own in asked:
        tight = statistic.replace(bound=statistic.bound / 100)
        assert max(movement(tight, own, 0, value) for value in (-1e6, 1e6)) > 2 * GRID


def test_every_noisy_statistic_is_summed_by_the_code_that_clips():
    noisy = [each for each in STATISTICS if each.noisy]
    assert noisy
    assert all(each.compute is base.Protected.compute for each in noisy)


def test_the_noise_is_gaussian_whole_and_enough_without_any_one_site():
    shares = [draw(bytes([site]), 20_000, share_deviation(0.5, sites=3)) for site in range(2)]
    assert np.array_equal(shares, np.rint(shares))
    assert kstest(np.sum(shares, axis=0) / (2 * GRID / 0.5), "norm").pvalue > 0.01
    assert kstest(shares[0] / (2 * GRID / 0.5), "norm").pvalue < 1e-9


def oracle(mus):
    accountant = PLDAccountant(value_discretization_interval=1e-3)
    for mu in mus:
        accountant.compose(GaussianDpEvent(noise_multiplier=1 / mu))
    return accountant.get_epsilon(DELTA)


@pytest.mark.parametrize("epsilon", [0.5, 5])
def test_epsilon_agrees_with_dp_accounting(epsilon):
    mu = mu_of(epsilon)
    assert oracle([mu]) == pytest.approx(epsilon, abs=1e-3)
    assert oracle([mu] * 4) == pytest.approx(epsilon_of(2 * mu), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("study", [STUDY, NUMBER])
def test_a_ledgers_account_agrees_with_dp_accounting(study, tmp_path):
    (consortium := Consortium(tmp_path, TABLES)).run(study)
    entries = spent(consortium.sites[0])
    assert len(entries) >= 3
    assert oracle([entry.mu for entry in entries]) == pytest.approx(cost(entries), abs=1e-3)
    assert cost(entries) == pytest.approx(5)


@pytest.mark.slow
def test_a_rerun_is_free_and_a_further_method_pays_only_for_its_scores(tmp_path):
    consortium = Consortium(tmp_path, TABLES)
    first, paid = consortium.record(STUDY), spent(consortium.sites[0])
    again = consortium.record(STUDY.replace(title="Again"))
    assert all(map(np.array_equal, noisy_totals(first), noisy_totals(again)))
    assert spent(consortium.sites[0]) == paid
    consortium.run(STUDY.replace(methods=("pooled", "hierarchical", "combat")))
    further = spent(consortium.sites[0])[len(paid) :]
    assert [entry.statistic for entry in further] == ["noisy-scores"]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["a label", "two people's scans swapped"])
def test_new_data_at_one_site_get_new_noise_at_all(change, tmp_path):
    """Were another site's share to stay, subtracting the two totals would cancel it."""
    table = TABLES[SITE].copy()
    if change == "a label":
        table.loc[0, "diagnosis"] = min({"control", "patient"} - {table.loc[0, "diagnosis"]})
    else:
        features = table.filter(like="_thickness").columns
        table.loc[[0, 1], features] = table.loc[[1, 0], features].to_numpy()
    releases, editions = [], []
    for number, tables in enumerate((TABLES, TABLES | {SITE: table})):
        consortium = Consortium(tmp_path / str(number), tables)
        editions.append(consortium.record(STUDY).plan.peers[SITE].edition)
        releases.append({entry.release for site in consortium.sites for entry in spent(site)})
    assert editions[0] != editions[1]
    assert releases[0].isdisjoint(releases[1])


@pytest.mark.slow
def test_a_study_over_budget_is_refused_before_anything_leaves(tmp_path):
    def attempt(study, tables=TABLES):
        sites = make_sites(study, tables, tmp_path, Policy(budget=1.5))
        return record(study, sites), sites

    _, sites = attempt(STUDY)
    released = [e for e in Ledger(sites[0].state).entries() if isinstance(e, Released)]
    renamed = {site: t.assign(subject="sub-" + t["subject"]) for site, t in TABLES.items()}
    for study, tables in (NUMBER, TABLES), (STUDY.replace(seed=1), renamed):
        refused, _ = attempt(study, tables)
        assert {(e.reply.refusal, e.reply.census) for e in refused.exchanges} == {
            (Refusal.BUDGET, None)
        }
    assert [e for e in Ledger(sites[0].state).entries() if isinstance(e, Released)] == released
    assert "pooled" in attempt(STUDY)[0].outcome.models
    assert "pooled" in attempt(STUDY.replace(epsilon=3))[0].outcome.models
    assert WORTH < most_spent(spent(sites[0])) <= 1.5 * WORTH


def test_a_site_holds_any_coordinator_to_the_studys_epsilon(tmp_path):
    study = STUDY.replace(epsilon=2)
    aggregator, _ = connect(study, TABLES, tmp_path)
    everyone = aggregator.drive(prepare(study, aggregator)).plan.everyone

    def refusals(statistic):
        request = Request(index=0, **vars(Question(statistic, everyone)))
        return {each for each in aggregator.send([request])[0].values() if isinstance(each, str)}

    most = TargetTotal(mu=0.8 * mu_of(2), bound=1)
    assert refusals(most) == refusals(most) == set()
    assert refusals(most.replace(bound=2)) == {Refusal.BUDGET}
    assert refusals(Losses.model_construct(scored=("mean",))) == {Refusal.OUTSIDE}


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (STUDY.replace(demographic=("diagnosis",)), "'diagnosis' without noise"),
        (STUDY.replace(features=("*_thickness", "M*")), "'mmse' as a feature"),
    ],
)
def test_a_study_cannot_pass_a_clinical_column_off_as_another_kind(study, words, tmp_path):
    tables = {site: t.assign(MMSE=np.arange(len(t)) % 7 + 20) for site, t in TABLES.items()}
    sites = make_sites(study, tables, tmp_path)
    assert {e.reply.refusal for e in record(study, sites).exchanges} == {Refusal.CLINICAL}
    assert words in str(sites[0].failure)


@pytest.mark.parametrize(
    "settings",
    [
        {"covariates": "education"},
        {"adjust_for": "mmse"},
        {"methods": "kema"},
        {"validation": {"labels": 5}},
        {"methods": "combat", "export": "harmonised-with-target"},
    ],
)
def test_what_cannot_be_protected_says_so_before_any_round(settings):
    with pytest.raises(ValueError, match=re.escape('release = "exact"')):
        diagnosis_study(release="protected", **settings)


def test_an_operator_is_told_of_inclusion_rules_on_clinical_columns():
    study = age_study(release="protected", include={"cdr": ["0"], "age": {"min": 60}})
    assert "Who takes part depends on 'cdr'." in " ".join(promise(study, Policy()))


def test_one_persons_value_does_not_decide_whether_anothers_is_a_code():
    study = NUMBER.replace(target="score")
    tables = changed({SITE: TABLES[SITE].assign(score=30)}, SITE, 0, score=999)
    for other in (30, 900):
        table = changed(tables, SITE, 1, score=other)[SITE]
        with pytest.raises(InputError, match="999 looks like a code"):
            read_frame(table, study, SITE)
        assert read_frame(table, study.replace(same_units=("score",)), SITE).y[0] == 999


def test_a_study_stored_before_protection_is_exact_and_keeps_its_name():
    exact = diagnosis_study()
    stored = Study.model_validate_json(exact.model_dump_json(exclude={"release"}))
    assert stored.release == "exact"
    assert study_id(stored) == study_id(exact) != study_id(exact.replace(release="protected"))


@pytest.mark.slow
def test_a_study_without_a_clinical_column_is_unchanged_and_free(tmp_path):
    studies = (
        age_study(methods="hierarchical"),
        age_study(methods="hierarchical", release="protected"),
    )
    consortium = Consortium(tmp_path, TABLES)
    exact, protected = map(consortium.run, studies)
    assert (protected.methods["hierarchical"].mae, protected.effects) == (
        exact.methods["hierarchical"].mae,
        exact.effects,
    )
    assert protected.protection is None
    assert not spent(consortium.sites[0])
