"""`combat` against neuroCombat, and its predictions against scikit-learn on the harmonised rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, by_site, diagnosis_study, run
from neuroCombat import neuroCombat
from sklearn.linear_model import LogisticRegression, Ridge

from multibrain_client.prediction.exports import HARMONISED, WITH_TARGET
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.column_names import canonical_column
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import Shifts, generate


def exported(done, tables, name=HARMONISED):
    paths = (done.folder / "sites" / site / name for site in tables)
    return pd.concat(pd.read_csv(path, index_col="subject") for path in paths)


def joined(tables):
    frame = pd.concat(tables, names=["site"]).copy().reset_index("site")
    return frame.set_index("subject").rename(columns=canonical_column)


def by_neurocombat(frame, features, batch="site", levels=(), numbers=()):
    covariates = frame[[batch, *levels, *numbers]]
    found = neuroCombat(
        frame[features].to_numpy().T, covariates, batch, list(levels), list(numbers)
    )
    return pd.DataFrame(found["data"].T, frame.index, features)


@pytest.mark.slow
def test_it_equals_neurocombat_on_fcon1000_with_covariates_and_with_the_target(data, tmp_path):
    tables = by_site(data / "fcon1000_thickness.csv")
    del tables["Pittsburgh"]
    export = ["harmonised", "harmonised-with-target"]
    study = age_study(methods="combat", covariates=["sex"], export=export)
    done = run(study, tables, tmp_path)
    assert done.results.reduction != "none"
    for name, numbers in {HARMONISED: [], WITH_TARGET: ["age"]}.items():
        ours = exported(done, tables, name)
        assert ours.shape == (1075, 148)
        theirs = by_neurocombat(joined(tables), list(ours), levels=["sex"], numbers=numbers)
        np.testing.assert_allclose(ours, theirs.loc[ours.index], rtol=0, atol=1e-6)


@pytest.mark.slow
def test_the_constant_columns_of_fcon1000_are_set_aside_and_the_rest_is_finite(data, tmp_path):
    volumes = pd.read_csv(data / "fcon1000" / "fcon1000.csv").rename(columns={"sub_id": "subject"})
    volumes = volumes.filter(regex="subject|site|age|Left|Right|Ventricle")
    assert (volumes == 0).all().any()
    sites = volumes.groupby("site")
    tables = {site: rows.drop(columns="site") for site, rows in sites if len(rows) > 80}
    study = age_study(features="*", same_units="*", methods="combat", export="harmonised")
    done = run(study, tables, tmp_path)
    ours = exported(done, tables)
    assert np.isfinite(ours).all(axis=None)
    assert "left_wm_hypointensities" in done.results.set_aside
    assert "left_hippocampus" in ours


@pytest.mark.slow
def test_the_scans_of_a_travelling_head_move_closer_together(data, tmp_path):
    frame = pd.read_csv(data / "travelling_heads" / "onharmony.csv", low_memory=False)
    features = frame.filter(like="DKTatlas_ThickAvg").dropna()
    features.columns = [f"region{number:02}_thickness" for number in range(features.shape[1])]
    frame = frame.loc[features.index].drop_duplicates(["subject", "scanner_typeloc"])
    scans = features.loc[frame.index].assign(subject=frame.index.astype(str), age=frame.age)
    tables = dict(iter(scans.groupby(frame.scanner_typeloc)))
    study = age_study(methods="combat", export="harmonised")
    after = exported(run(study, tables, tmp_path, OPEN), tables)
    before, person = features.loc[after.index], frame.subject[after.index]
    within = [each.groupby(person).var().mean(axis=None) for each in (before, after)]
    between = [each.groupby(person).mean().var().mean() for each in (before, after)]
    assert within[1] < 0.8 * within[0]
    assert within[1] / between[1] < within[0] / between[0]


@pytest.mark.parametrize("classes", [(), ("control", "patient"), ("a", "b", "c")])
@pytest.mark.slow
def test_it_predicts_as_neurocombat_followed_by_a_pooled_fit(classes, tmp_path):
    tables = generate(
        [150, 120, 130, 90, 60], regions=8, classes=classes or ("a", "b"), seed=2
    ).tables
    study = (diagnosis_study if classes else age_study)(
        classes=classes, methods="combat", covariates=["sex"], export="harmonised"
    )
    frame = joined(tables)
    sources = frame[frame.site != "site04"]
    tables["site04"] = tables["site04"].drop(columns=study.target)
    done = run(study, tables, tmp_path, OPEN)

    features, new = list(frame.filter(like="thickness")), exported(done, ["site04"])
    x = pd.concat([by_neurocombat(sources, features, levels=["sex"]), new])
    x["male"] = frame.sex == "M"
    x = x / sources.assign(male=sources.sex == "M")[list(x)].std(ddof=0)
    penalty, ours = (
        done.model("combat").linear.penalty,
        done.table("site04", "combat", "predictions"),
    )
    peer = (
        LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=1000) if classes else Ridge(penalty)
    )
    peer.fit(x.loc[sources.index], sources[study.target])
    if classes:
        np.testing.assert_allclose(
            ours.filter(regex="^p_"), peer.predict_proba(x.loc[ours.index]), atol=1e-4
        )
    else:
        np.testing.assert_allclose(ours.prediction, peer.predict(x.loc[ours.index]), atol=1e-4)


def test_each_scanner_of_a_site_is_a_batch(tmp_path):
    tables = generate([60, 50, 90, 80], regions=6, seed=1).tables
    frame = joined(tables)
    both = [tables.pop(site).assign(scanner=site) for site in ("site00", "site01")]
    tables["hospital"] = pd.concat(both, ignore_index=True)
    ours = exported(run(age_study(methods="combat", export="harmonised"), tables, tmp_path), tables)
    np.testing.assert_allclose(ours, by_neurocombat(frame, list(ours)).loc[ours.index], atol=1e-6)


@pytest.mark.slow
def test_a_new_scanner_loses_its_offset_and_a_lone_subject_is_left_alone(tmp_path):
    tables = generate([150, 150, 150, 80], Shifts(), regions=12, seed=4).tables
    plain = tables.pop("site03").drop(columns="age")
    shifted = plain.copy()
    shifted[list(plain.filter(like="thickness"))] += 0.3
    targets = {"plain": plain, "shifted": shifted, "lone": plain.head(1)}
    study = age_study(methods=["pooled", "combat"], export="harmonised")
    done = run(study, tables | targets, tmp_path)

    def moved(method):
        first, second = (done.table(s, method, "predictions") for s in ("plain", "shifted"))
        return np.abs(first.prediction - second.prediction).mean()

    assert moved("combat") < 0.02 * moved("pooled")
    lone = [done.table("lone", method, "predictions").prediction for method in study.methods]
    np.testing.assert_allclose(*lone, atol=1.5)
    assert "not harmonised" in (done.folder / "sites" / "lone" / "notes.txt").read_text()
    assert exported(done, ["lone"]).empty


@pytest.mark.slow
def test_a_confound_that_stands_for_the_target_is_removed_from_the_harmonised_features(tmp_path):
    tables = generate([120] * 6, regions=10, seed=5).tables
    tables = {
        site: table.assign(proxy=table.age + table.index % 3) for site, table in tables.items()
    }
    free, adjusted = (
        run(age_study(methods="combat", adjust_for=confounds), tables, tmp_path).scores("combat").r
        for confounds in ([], ["proxy"])
    )
    assert free > 0.6
    assert abs(adjusted or 0) < 0.15


@pytest.mark.parametrize("features", [1, 2, 5])
def test_constant_and_single_columns_give_finite_effects(features):
    residuals = np.random.default_rng(0).normal(2, 3, (20, features))
    residuals[:, 1:] = 0.5
    effect = Reference(slopes=np.zeros((0, features)), spread=np.ones(features)).effect(residuals)
    assert np.isfinite(effect.location).all()
    assert (effect.scale > 0).all()
    assert effect.location[0] == pytest.approx(residuals[:, 0].mean(), rel=0.5)


def test_the_target_is_refused_as_a_covariate():
    with pytest.raises(ValueError, match="holds the target"):
        Study(target="age", features="*", covariates=["age"], methods="combat")
