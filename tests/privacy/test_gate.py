"""Rules 1 and 2, against unlucky data and against a coordinator that asks for too much."""

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, make_sites, run
from site_driver import connect, prepare

from multibrain_core import __version__
from multibrain_core.errors import InputError
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy.policy import OPEN, VECTORS_PER_PERSON, Policy
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.messages import Opening, Planned, Round, Scaled
from multibrain_core.protocol.replies import Reply
from multibrain_core.statistics.gradients.logistic import LogisticGradient, LogisticResiduals
from multibrain_core.statistics.preparation.basis import FeatureProducts, Sketch
from multibrain_core.statistics.reporting.validation import ClassScores
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_server.exchange.flower_link import SiteRefusedError
from multibrain_server.planning import planner
from multibrain_simulations.cohort import generate

POOLED = {"methods": "pooled"}
COLUMN = "region002_thickness"


@pytest.fixture
def tables():
    return generate([60, 50, 70, 40, 45, 55], regions=6).tables


def test_a_class_with_one_member_stops_the_study_before_any_sum(tables, tmp_path):
    tables["site00"].loc[0, "diagnosis"] = "rare"
    study = diagnosis_study(classes=["control", "patient", "rare"], **POOLED)
    aggregator, _ = connect(study, tables, tmp_path)
    censuses = aggregator.open(study)
    with pytest.raises(InputError, match="class 'rare' needs 10 people"):
        aggregator.drive(planner.settle(study, censuses, aggregator))
    assert censuses[0].contribution.classes is None
    assert set(aggregator.released) == {"screening"}


def test_a_site_refuses_a_plan_whose_counts_fail_its_own_policy(tables, tmp_path, monkeypatch):
    tables["site00"].loc[0, "diagnosis"] = "rare"
    monkeypatch.setattr("multibrain_server.planning.count_checks._check_classes", lambda *_: None)
    with pytest.raises(Exception, match="a class or level has only a few"):
        run(diagnosis_study(classes=["control", "patient", "rare"], **POOLED), tables, tmp_path)


def nonzero_for_one(tables):
    for table in tables.values():
        table[COLUMN] = 0.0
    tables["site01"].loc[3, COLUMN] = 2.5


def one_outlier(tables):
    tables["site01"].loc[3, COLUMN] = 80.0


def one_moderate_outlier_among_steady_sites(tables):
    """Too mild for the site to notice alone, but over half of its group's sum of squares."""
    rng = np.random.default_rng(0)
    for table in tables.values():
        table[COLUMN] = rng.normal(2.5, 0.001, len(table))
    tables["site01"][COLUMN] = rng.normal(2.5, 0.1, 50)
    tables["site01"].loc[3, COLUMN] = 3.5


@pytest.mark.parametrize(
    "spoil", [nonzero_for_one, one_outlier, one_moderate_outlier_among_steady_sites]
)
@pytest.mark.slow
def test_a_column_that_is_about_one_person_is_set_aside(spoil, tables, tmp_path):
    spoil(tables)
    done = run(age_study(**POOLED), tables, tmp_path)
    assert list(done.results.set_aside) == [COLUMN]
    without = {site: table.drop(columns=COLUMN) for site, table in tables.items()}
    assert done.scores("pooled").mae == pytest.approx(
        run(age_study(**POOLED), without, tmp_path).scores("pooled").mae
    )


@pytest.mark.parametrize("spoil", [nonzero_for_one, one_outlier])
def test_a_site_refuses_a_plan_that_keeps_such_a_column(spoil, tables, tmp_path, monkeypatch):
    spoil(tables)
    monkeypatch.setattr(
        "multibrain_core.data.feature_space.Layout.without", lambda layout, names: layout
    )
    with pytest.raises(SiteRefusedError) as refused:
        prepare(age_study(**POOLED), tables, tmp_path)
    assert refused.value.code is Refusal.COUNT


@pytest.mark.slow
def test_one_extreme_label_is_capped_in_sums_and_scored_as_it_is(tables, tmp_path):
    tables["site01"].loc[3, "age"] = 124
    done = run(age_study(methods="mean"), tables, tmp_path)
    released = done.results.sites["site01"].demographics.numbers["age"]
    assert released.sd < 1.2 * tables["site01"].age.drop(3).std()
    errors = done.table("site01", "mean").prediction.to_numpy() - tables["site01"].age
    assert done.scores("mean").sites["site01"].mae == pytest.approx(errors.abs().mean())


def test_an_impossible_label_is_an_error(tables, tmp_path):
    tables["site01"].loc[3, "age"] = 6500
    with pytest.raises(InputError, match=r"'site01'.*'age'.*6500"):
        run(age_study(**POOLED), tables, tmp_path)


@pytest.mark.slow
def test_a_covariate_with_a_rare_level_is_set_aside(tables, tmp_path):
    for table in tables.values():
        table["sex"] = "M"
    tables["site00"].loc[0, "sex"] = "F"
    study = age_study(covariates=["sex"], levels={"sex": ["F", "M"]}, **POOLED)
    assert list(run(study, tables, tmp_path).results.set_aside) == ["sex"]


def test_a_gradient_whose_weights_fall_on_one_person_is_refused(tables, tmp_path):
    for table in tables.values():
        table[COLUMN] += 5 * (table.diagnosis == "patient")
    tables["site00"].loc[0, COLUMN] = 10 - tables["site00"].loc[0, COLUMN]
    prepared = prepare(diagnosis_study(**POOLED), tables, tmp_path)
    steep = -20 * np.eye(7)[:, [2]]
    shares = prepared.shares(LogisticResiduals(coefficients=steep))
    assert {share.numbers.shape[1] for share in shares.values()} == {2}
    assert prepared.answers(LogisticGradient(coefficients=steep, effective_n=1.0)) == {
        Refusal.COUNT
    }


@pytest.mark.slow
def test_separable_classes_still_get_a_model(tables, tmp_path):
    for table in tables.values():
        table[COLUMN] += 5 * (table.diagnosis == "patient")
    scores = run(diagnosis_study(**POOLED), tables, tmp_path).scores("pooled")
    assert scores.auc == 1
    assert scores.brier < 0.05


def test_a_sites_own_matrix_is_refused_unless_the_policy_is_open(tables, tmp_path):
    for policy, expected in (None, Refusal.COUNT), (OPEN, None):
        prepared = prepare(age_study(), tables, tmp_path, policy)
        alone = Roster(groups=prepared.plan.groups, site="site00")
        assert prepared.answers(SecondMoments(), alone) == {expected}


@pytest.mark.slow
def test_scores_by_class_are_refused_at_a_site_with_a_few_in_a_class(tables, tmp_path):
    tables["site00"]["diagnosis"] = ["patient"] * 3 + ["control"] * 57
    prepared = prepare(diagnosis_study(**POOLED), tables, tmp_path)
    alone = Roster(groups=prepared.plan.groups, site="site00")
    assert prepared.answers(ClassScores(scored=("mean",)), alone) == {Refusal.COUNT}

    # Nor may they follow from the overall scores, less those of all other sites.
    sites = run(diagnosis_study(**POOLED), tables, tmp_path).scores("pooled").sites
    hidden = [site for site, scores in sites.items() if scores.auc is None]
    assert "site00" in hidden
    assert len(hidden) == 2


def test_a_matrix_of_too_many_dimensions_is_refused(tmp_path):
    tables = generate([40, 40, 40], regions=30).tables
    prepared = prepare(age_study(), tables, tmp_path, reduced=False)
    prepared.aggregator.tell(Scaled(space=prepared.space))
    assert prepared.answers(SecondMoments(), Roster(groups=(0,))) == {Refusal.RANK}
    assert prepared.answers(
        FeatureProducts(features=30, limit=1e5, step=9), Roster(groups=(0, 1))
    ) == {Refusal.COUNT}
    assert prepared.answers(Sketch(features=30, limit=1e5, step=9, size=10**9)) == {Refusal.RANK}
    assert prepared.answers(Sketch(features=30, limit=1e5, step=9, size=40)) == {None}
    assert prepared.answers(Sketch(features=30, limit=1e5, step=9, size=1)) == {Refusal.RANK}


@pytest.mark.slow
def test_a_second_space_or_plan_is_refused(tables, tmp_path):
    for updates in (lambda p: Scaled(space=p.space)), (lambda p: Planned(plan=p.plan)):
        prepared = prepare(age_study(), tables, tmp_path)
        assert prepared.answers(SecondMoments()) == {None}
        prepared.aggregator.tell(updates(prepared))
        with pytest.raises(SiteRefusedError):
            prepared.aggregator.send()


@pytest.mark.slow
def test_gradient_vectors_are_capped(tmp_path):
    prepared = prepare(diagnosis_study(**POOLED), generate([40] * 3, regions=3).tables, tmp_path)
    gradient = LogisticGradient(coefficients=np.zeros((4, 1)), effective_n=120)
    answers = [prepared.answers(gradient) for _ in range(int(VECTORS_PER_PERSON * 120) + 1)]
    assert answers[-2:] == [{None}, {Refusal.RANK}]


def test_a_statistic_that_no_method_of_the_study_needs_is_refused(tables, tmp_path):
    prepared = prepare(age_study(**POOLED), tables, tmp_path)
    assert prepared.answers(SiteSums()) == {Refusal.OUTSIDE}


def test_parameters_of_the_wrong_shape_are_refused(tables, tmp_path):
    prepared = prepare(diagnosis_study(**POOLED), tables, tmp_path)
    assert prepared.answers(LogisticResiduals(coefficients=np.zeros((99, 4)))) == {
        Refusal.MALFORMED
    }


@pytest.mark.parametrize(
    "message",
    [
        b"",
        b"\xff\xfe",
        b'{"run":"x","number":1,"requests":[{"index":0,"statistic":{"kind":"rows"},'
        b'"roster":{"groups":[0]}}]}\0',
        b'{"run":"x","number":1,"requests":[{"index":0,"statistic":{"kind":"logistic-residuals",'
        b'"coefficients":{"start":0,"shape":[1000000,1000000]}},"roster":{"groups":[0]}}]}\0',
    ],
    ids=["empty", "not text", "unknown kind", "array beyond the message"],
)
def test_a_malformed_message_gets_a_fixed_code(message, tables, tmp_path):
    site = make_sites(age_study(), tables, tmp_path)[0]
    assert site.answer(message, {}) == Reply(refusal=Refusal.MALFORMED).to_bytes()


@pytest.mark.slow
def test_a_site_under_the_minimum_releases_nothing_and_still_gets_predictions(tables, tmp_path):
    tables["tiny"] = tables.pop("site05").head(3)
    study = age_study(**POOLED)
    tiny = make_sites(study, tables, tmp_path)[-1]
    opening = Round(run="x", number=1, updates=(Opening(study=study, version=__version__),))
    assert Reply.from_bytes(tiny.answer(opening.to_bytes(), {})).census.contribution is None

    done = run(study, tables, tmp_path)
    assert done.results.sites["tiny"].role == "too small"
    assert done.scores("pooled").people == 265
    assert len(done.table("tiny", "pooled")) == 3


@pytest.mark.slow
def test_a_stricter_site_keeps_its_own_minimum(tables, tmp_path):
    done = run(age_study(**POOLED), tables, tmp_path, Policy(min_subjects=48))
    small = [name for name, site in done.results.sites.items() if site.role == "too small"]
    assert small == ["site03", "site04"]


@pytest.mark.slow
def test_a_covariate_that_is_the_class_in_all_but_one_person_is_set_aside(tables, tmp_path):
    for table in tables.values():
        table["medicated"] = np.where(table.diagnosis == "patient", "yes", "no")
    study = diagnosis_study(covariates=["medicated"], **POOLED)
    assert not run(study, tables, tmp_path).results.set_aside
    tables["site00"].loc[tables["site00"].medicated.eq("yes").idxmax(), "medicated"] = "no"
    assert list(run(study, tables, tmp_path).results.set_aside) == ["medicated"]


@pytest.mark.parametrize("site", ["site00", "small"])
@pytest.mark.slow
def test_a_sum_of_features_that_one_filled_cell_breaks_is_set_aside(site, tables, tmp_path):
    tables["small"] = tables.pop("site05").head(12).copy()
    for table in tables.values():
        table["total_thickness"] = table.region000_thickness + table.region001_thickness
    tables[site].loc[0, "region000_thickness"] = np.nan
    assert list(run(age_study(**POOLED), tables, tmp_path).results.set_aside) == ["total_thickness"]


@pytest.mark.slow
def test_one_woman_outside_the_reference_class_stops_the_adjustment_for_sex(tmp_path):
    tables = generate([90] * 3, regions=4).tables
    for table in tables.values():
        table.loc[table.diagnosis == "patient", "sex"] = "M"
    tables["site00"].loc[tables["site00"].diagnosis.eq("patient").idxmax(), "sex"] = "F"
    study = diagnosis_study(adjust_for=["sex"], **POOLED)
    assert run(study, tables, tmp_path).scores("pooled").auc
    with pytest.raises(InputError, match="'sex' cannot be adjusted for"):
        run(study.replace(reference="control"), tables, tmp_path)
