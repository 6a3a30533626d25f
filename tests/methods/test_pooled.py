import numpy as np
import pandas as pd
import pytest
from helpers import age_study, by_site, diagnosis_study, run
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler

from multibrain_core.privacy.policy import OPEN
from multibrain_simulations.cohort import generate

# Under the default policy sites round their gradients, since exact ones give rows away.
each_policy = pytest.mark.parametrize(
    ("policy", "tolerance"), [(None, 0.02), (OPEN, 1e-6)], ids=["default", "open"]
)


def features(frame):
    return frame.filter(like="_thickness")


def with_target_site(tables, target):
    """The labelled rows pooled, the last site's rows, and the tables with its labels hidden."""
    *sources, last = tables
    hidden = tables | {last: tables[last].drop(columns=target)}
    return pd.concat(tables[site] for site in sources), tables[last].sort_values("subject"), hidden


def logistic(penalty):
    return LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-12)


@pytest.mark.slow
def test_regression_equals_scikit_learn_with_covariates(tmp_path):
    pooled, new, tables = with_target_site(generate([90, 80, 100, 70, 30]).tables, "age")
    done = run(age_study(methods="pooled", covariates=["sex"]), tables, tmp_path)

    def design(frame):
        return features(frame).assign(sex=frame.sex == "M")

    scaler = StandardScaler().fit(design(pooled))
    peer = Ridge(alpha=done.scores("pooled").summary["penalty"])
    peer.fit(scaler.transform(design(pooled)), pooled.age)
    ours = done.table("site04", "pooled", "predictions").prediction
    np.testing.assert_allclose(ours, peer.predict(scaler.transform(design(new))), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [("control", "patient"), ("a", "b", "c")])
@each_policy
def test_classification_equals_scikit_learn(classes, policy, tolerance, tmp_path):
    cohort = generate([600, 500, 550, 600, 30], regions=8, classes=classes)
    pooled, new, tables = with_target_site(cohort.tables, "diagnosis")
    done = run(diagnosis_study(methods="pooled", classes=classes), tables, tmp_path, policy)

    scaler = StandardScaler().fit(features(pooled))
    peer = logistic(done.scores("pooled").summary["penalty"])
    peer.fit(scaler.transform(features(pooled)), pooled.diagnosis)
    ours = done.table("site04", "pooled", "predictions").filter(regex="^p_")
    np.testing.assert_allclose(
        ours, peer.predict_proba(scaler.transform(features(new))), atol=tolerance
    )


@pytest.mark.slow
@each_policy
def test_diagnosis_on_abide_equals_scikit_learn(policy, tolerance, data, tmp_path):
    pooled, new, tables = with_target_site(by_site(data / "abide_thickness.csv"), "diagnosis")
    done = run(
        diagnosis_study(methods="pooled", classes=["autism", "control"]), tables, tmp_path, policy
    )
    assert not done.results.set_aside

    scaler = StandardScaler().fit(features(pooled))
    peer = logistic(done.scores("pooled").summary["penalty"])
    peer.fit(scaler.transform(features(pooled)), pooled.diagnosis)
    ours = done.table("YALE", "pooled", "predictions").filter(regex="^p_")
    np.testing.assert_allclose(
        ours, peer.predict_proba(scaler.transform(features(new))), atol=tolerance
    )


@pytest.mark.slow
def test_each_fold_adjusts_for_confounds_on_its_own_reference_people(tmp_path):
    tables = generate([300, 320, 340], regions=6).tables
    study = diagnosis_study(methods="pooled", adjust_for=["age"], reference="control")
    done = run(study, tables, tmp_path)

    everyone = pd.concat(tables.values())
    scaler = StandardScaler().fit(features(everyone))
    controls = everyone[everyone.diagnosis == "control"]
    design = pd.get_dummies(controls.subject.str[:6], dtype=float).assign(age=controls.age.array)
    peer = LinearRegression().fit(design, scaler.transform(features(controls)))
    slopes = done.outcome.models["pooled"].fitted.adjustment.slopes
    np.testing.assert_allclose(slopes[0], peer.coef_[:, -1] * everyone.age.std(ddof=0), atol=2e-3)

    # The held-out site's labels decide who its controls are, and must not matter.
    flipped = tables["site00"].assign(diagnosis=tables["site00"].diagnosis.to_numpy()[::-1])
    again = run(study, tables | {"site00": flipped}, tmp_path)
    np.testing.assert_allclose(
        again.table("site00", "pooled").p_patient,
        done.table("site00", "pooled").p_patient,
        atol=1e-8,
    )


def test_mean_predicts_the_other_groups_mean(tmp_path):
    tables = generate([60, 70, 80]).tables
    done = run(age_study(methods="mean"), tables, tmp_path)
    others = pd.concat([tables["site01"], tables["site02"]])
    np.testing.assert_allclose(done.table("site00", "mean").prediction, others.age.mean())


@pytest.mark.slow
def test_regression_scores_follow_from_the_sites_tables(tmp_path):
    tables = generate([60, 70, 80, 50]).tables
    done = run(age_study(methods="pooled"), tables, tmp_path)
    rows = pd.concat(
        done.table(site, "pooled").join(table.set_index("subject").age).assign(site=site)
        for site, table in tables.items()
    )
    scores = done.scores("pooled")
    assert scores.mae == pytest.approx((rows.prediction - rows.age).abs().mean())
    assert scores.coverage == pytest.approx(rows.age.between(rows.lower, rows.upper).mean())
    within = rows[["prediction", "age"]] - rows.groupby("site")[["prediction", "age"]].transform(
        "mean"
    )
    assert scores.r == pytest.approx(within.prediction.corr(within.age))
    assert done.scores("mean").r is None


@pytest.mark.slow
def test_class_scores_equal_scikit_learns(tmp_path):
    tables = generate([120, 140, 160], regions=6).tables
    done = run(diagnosis_study(methods="pooled"), tables, tmp_path)
    scores = done.scores("pooled")
    for site, table in tables.items():
        rows = done.table(site, "pooled").join(table.set_index("subject").diagnosis)
        ours, ill = scores.sites[site], rows.diagnosis == "patient"
        assert ours.auc == pytest.approx(roc_auc_score(ill, rows.p_patient))
        assert ours.brier == pytest.approx(brier_score_loss(ill, rows.p_patient))
        assert ours.sensitivity == pytest.approx((rows.prediction[ill] == "patient").mean())
        peer = balanced_accuracy_score(rows.diagnosis, rows.prediction)
        assert ours.balanced_accuracy == pytest.approx(peer)
    assert np.mean(scores.roc["patient"].specificity) == pytest.approx(scores.auc, abs=0.02)
    assert done.scores("mean").auc == pytest.approx(0.5)


@pytest.mark.slow
def test_classes_that_all_but_separate_are_predicted_as_well_as_by_scikit_learn(tmp_path):
    tables = generate([70, 80, 90], regions=8).tables
    for table in tables.values():
        table.loc[table.diagnosis == "patient", table.columns[4:8]] -= 0.6
    study = diagnosis_study(methods="pooled")
    default, exact = (run(study, tables, tmp_path, each).scores("pooled") for each in (None, OPEN))
    assert "stopped short" in default.summary["fit"]
    assert default.brier < exact.brier + 0.01
