"""Brain age against pooled rows, and its promise that a site's people are predicted alike."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import multibrain, run
from imaging import Imaged, run_folders
from lifespan import serve_locally
from neighbours import assert_protected, changed
from sklearn.linear_model import Ridge

from multibrain_core.errors import InputError
from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import generate

slow = pytest.mark.slow

FEATURES = [f"r{i}_thickness" for i in range(6)]
OLDER = 10
"""Years by which patients' brains are older."""


def study_of(**settings):
    usual = {
        "analysis": "brain-age",
        "target": "age",
        "features": ["*_thickness"],
        "reference": {"diagnosis": "control"},
        "terms": ["diagnosis", "age", "sex"],
        "levels": {"diagnosis": ["control", "patient"]},
        "release": "exact",
    }
    return Study(**usual | settings)


def site(name, count=120, offset=None):
    """Patients are also truly older, so that a gap which depends on age is wrong."""
    rng = np.random.default_rng(list(name.encode()))
    ill = np.arange(count) % 3 == 0
    age = rng.uniform(20, 70, count) + 15 * ill
    values = 3 - 0.01 * (age + OLDER * ill)[:, None] + rng.normal(0, 0.15, (count, len(FEATURES)))
    offset = rng.normal(0, 0.03) if offset is None else offset
    return pd.DataFrame(values + offset, columns=FEATURES).assign(
        subject=[f"{name}{i:03}" for i in range(count)],
        age=age,
        sex=rng.choice(["F", "M"], count),
        diagnosis=np.where(ill, "patient", "control"),
    )


TABLES = {name: site(name) for name in "abc"}


def gaps(done, tables):
    return pd.concat(
        pd.read_csv(done.folder / "sites" / name / "gaps.csv").merge(own.assign(site=name))
        for name, own in tables.items()
    ).reset_index(drop=True)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return run(study_of(), TABLES, tmp_path_factory.mktemp("exact"))


@slow
def test_each_site_gets_the_ridge_of_the_other_sites_controls(tmp_path):
    done = run(study_of(), TABLES, tmp_path, OPEN)
    rows, models = gaps(done, TABLES), done.outcome.models["brain-age"].models
    x = (rows[FEATURES] - rows[FEATURES].mean()) / rows[FEATURES].std(ddof=0)
    for name in TABLES:
        held, control = rows.site == name, rows.diagnosis == "control"
        ridge = Ridge(models.unseen_by(name).penalty)
        ridge.fit(x[control & ~held], rows.age[control & ~held])
        np.testing.assert_allclose(rows.prediction[held], ridge.predict(x[held]), atol=1e-3)


@slow
def test_the_test_is_least_squares_with_a_slope_for_each_scanner(exact):
    rows, (found,) = gaps(exact, TABLES), exact.results.associations
    fit, term = (
        smf.ols("prediction ~ diagnosis + sex + site * age", rows).fit(),
        "diagnosis[T.patient]",
    )
    assert (found.feature, found.term) == ("gap", "diagnosis[patient]")
    expected = fit.params[term], fit.bse[term], fit.pvalues[term]
    assert (found.estimate, found.se, found.p) == pytest.approx(expected, rel=1e-4)
    assert 0.7 * OLDER < found.estimate < OLDER
    assert exact.results.reference_only


@slow
def test_the_controls_gaps_depend_on_neither_age_nor_site(exact):
    controls = gaps(exact, TABLES).query("diagnosis == 'control'")
    np.testing.assert_allclose(controls.groupby("site").gap.mean(), 0, atol=1e-9)
    assert abs(np.polyfit(controls.age, controls.gap, 1)[0]) < 0.005
    accuracy = exact.results.accuracy
    assert accuracy.mae == pytest.approx((controls.prediction - controls.age).abs().mean())
    assert accuracy.gap_sd == pytest.approx(controls.gap.std(ddof=0), rel=0.02)


@slow
@pytest.mark.parametrize("release", ["exact", "protected"])
def test_healthy_older_patients_on_a_less_sensitive_scanner_have_no_gap(release, tmp_path):
    tables = {name: site(name, 480).query("diagnosis == 'control'") for name in "abc"}
    dull = tables["c"]
    dull[FEATURES] += 0.006 * (dull[["age"]].to_numpy() - 45)
    dull["diagnosis"] = np.where(dull.age + np.resize([-8, 0, 8], 320) > 50, "patient", "control")
    done = run(study_of(release=release), tables, tmp_path)
    shared = smf.ols("prediction ~ diagnosis + age + site", gaps(done, tables)).fit()
    assert shared.tvalues["diagnosis[T.patient]"] < -4
    assert done.results.associations[0].p > 0.05


@slow
def test_a_scan_is_predicted_alike_whatever_is_known_of_it(tmp_path):
    twins = (
        TABLES["a"]
        .iloc[[1, 1, 1]]
        .assign(
            subject=["x1", "x2", "x3"],
            diagnosis=["patient", None, "control"],
            age=[TABLES["a"].age[1], TABLES["a"].age[1], None],
        )
    )
    tables = TABLES | {
        "a": pd.concat([TABLES["a"], twins]),
        "new": site("new").assign(diagnosis=None),
    }
    rows = gaps(run(study_of(release="protected"), tables, tmp_path), tables).set_index("subject")
    same = rows.loc[["a001", "x1", "x2", "x3"]]
    assert same.prediction.tolist() == pytest.approx([same.prediction.iloc[0]] * 4)
    assert same.gap.tolist() == pytest.approx([same.gap.iloc[0]] * 3 + [np.nan], nan_ok=True)
    assert rows.query("site == 'new'").gap.notna().sum() == 120


@slow
def test_a_changed_diagnosis_shows_only_through_the_noise(tmp_path, exact):
    other = changed(TABLES, "b", row=0, diagnosis="control")
    found = assert_protected(study_of(release="protected"), TABLES, other, tmp_path)
    (noisy,), (true,) = found.recording.outcome.results.associations, exact.results.associations
    assert true.se < noisy.se < 2 * true.se
    assert noisy.estimate == pytest.approx(true.estimate, abs=2 * noisy.se)


@slow
def test_one_site_or_no_reference_will_do(tmp_path):
    alone = {"a": site("a", 240)}
    assert run(study_of(model="fixed"), alone, tmp_path).results.associations[0].p < 1e-6
    plain = run(
        study_of(reference=None, terms=[], levels={}, release="protected"), TABLES, tmp_path
    )
    assert (plain.results.associations, plain.results.protection) == ((), None)
    assert gaps(plain, TABLES).groupby("site").gap.mean().abs().max() < 1e-6


@slow
def test_a_clinic_calibrates_once_and_then_scores_one_patient(exact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exact.outcome.models["brain-age"].save(Path("model.npz"))

    def predict(model, name, frame, *options):
        frame.to_csv(f"{name}.csv", index=False)
        said = multibrain("predict", model, f"{name}.csv", "--out", "gaps.csv", *options)
        return pd.read_csv("gaps.csv"), said

    clinic = site("clinic", offset=-0.15).drop(columns="sex").replace("patient", "MCI")
    found, said = predict("model.npz", "clinic", clinic, "--save-adapted", "own.npz")
    assert "calibrated on 80 reference people" in said
    assert found.gap.groupby(clinic.diagnosis).mean().to_dict() == {
        "control": pytest.approx(0, abs=1e-9),
        "MCI": pytest.approx(0.85 * OLDER, abs=3),
    }
    patient = clinic.iloc[[0, 0]].drop(columns="diagnosis").assign(session=[1, 2])
    later, _ = predict("own.npz", "patient", patient)
    assert later.gap.tolist() == pytest.approx([found.gap[0]] * 2)
    assert "not calibrated" in predict("model.npz", "patient", patient)[1]
    again, _ = predict("model.npz", "a", TABLES["a"])
    pd.testing.assert_frame_equal(again, pd.read_csv(exact.folder / "sites/a/gaps.csv"))


@slow
@pytest.mark.parametrize("release", ["exact", "protected"])
def test_images_give_gaps_maps_and_a_model_for_offline_use(release, tmp_path):
    data = Imaged.of(sizes=(60, 60, 60)).write(tmp_path / "data")
    done = run_folders(study_of(features="images", release=release), data)
    assert done.results.accuracy.r > 0.5
    assert (done.folder / "maps/brain-age-pattern.png").exists()
    assert "data:image/png" in (done.folder / "report.html").read_text()
    out = tmp_path / "gaps.csv"
    multibrain("predict", done.folder / "models/brain-age.npz", data / "site0", "--out", out)
    written = pd.read_csv(done.folder / "sites/site0/gaps.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out), written, atol=0.01)


@slow
def test_reference_people_in_one_group_alone_are_refused(tmp_path):
    tables = TABLES | {name: TABLES[name].assign(diagnosis="patient") for name in "bc"}
    with pytest.raises(InputError, match="all in one site group"):
        run(study_of(), tables, tmp_path)


@slow
def test_too_few_people_for_a_basis_beside_the_test_of_the_gap(tmp_path):
    data = Imaged.of(sizes=(25, 25, 25)).write(tmp_path / "data")
    with pytest.raises(InputError, match="75 people are too few to reduce"):
        run_folders(study_of(features="images", terms=["diagnosis"], release="protected"), data)


@slow
def test_three_small_sites_keep_as_many_components_as_a_prediction(tmp_path):
    tables = generate([40] * 3, regions=120).tables
    assert run(study_of(features="*_thickness"), tables, tmp_path).results.components == 10


@slow
def test_a_reference_that_holds_everyone_is_none_and_one_of_nobody_is_refused(tmp_path):
    settings = {"terms": ["age", "sex"], "test": ["sex"], "levels": {}}
    controls = {name: table.assign(diagnosis="control") for name, table in TABLES.items()}
    found = run(study_of(**settings), controls, tmp_path).results
    plain = run(study_of(**settings, reference=None), controls, tmp_path).results
    assert found.accuracy.mae == pytest.approx(plain.accuracy.mae)
    with pytest.raises(InputError, match="Nobody is at the levels"):
        run(study_of(**settings, reference={"diagnosis": "well"}), controls, tmp_path)


def test_an_operator_is_told_that_age_is_the_target_though_diagnosis_is_protected():
    assert "(target 'age';" in study_of(release="protected").purpose


def test_the_test_and_the_terms_follow_from_the_reference():
    study = study_of(terms=[], release="protected")
    assert (study.test, study.terms) == (("diagnosis",), ("diagnosis", "spline(age)"))
    assert Study.model_validate_json(study.model_dump_json()) == study


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": ""}, "'target' is missing"),
        ({"target": "mmse", "terms": ["mmse"], "release": "protected"}, "clinical"),
        ({"reference": "control"}, "needs its column"),
        ({"reference": {"diagnosis": "control", "sex": "F"}}, "several columns"),
        ({"test": ["age"]}, "'test' holds 'age'"),
        ({"covariates": ["etiv"]}, "use 'terms'"),
        ({"methods": ["combat"]}, "not for the analysis"),
        ({"visit": "all"}, "one scan a person"),
        ({"model": "mixed", "release": "protected"}, "cannot protect"),
        ({"target": "Age"}, "spell them alike"),
        ({"terms": [], "test": ["diagnosis:sex"]}, "without 'sex'"),
        ({"levels": {"diagnosis": ["control"]}, "release": "protected"}, "two or more"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        study_of(**settings)


@slow
def test_the_manuals_page_runs(data, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/brain-age.md").read_text(encoding="utf-8")
    study, commands = (re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("toml", "sh"))
    serve_locally(data, monkeypatch)
    monkeypatch.chdir(tmp_path)
    Path("brain-age.toml").write_text(study)
    for line in commands.splitlines():
        multibrain(*shlex.split(line)[1:])
    (found,) = json.loads(Path("gap/results.json").read_bytes())["associations"]
    assert found["p"] < 0.05
    assert found["estimate"] > 0
