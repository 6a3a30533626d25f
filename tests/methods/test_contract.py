"""What every method promises, for each kind of target that it suits."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, diagnosis_study, run

from multibrain_client.prediction.offline import predict_folder
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.method_specs import METHODS
from multibrain_simulations.cohort import Cohort, generate

THREE = ("control", "mild", "severe")
COMMON = {"methods": "all", "covariates": ["sex"]}
FEW_LABELS = {"validation": {"labels": 9}}
STUDIES = {
    "age": age_study(**COMMON),
    "two classes": diagnosis_study(**COMMON),
    "three classes": diagnosis_study(classes=THREE, **COMMON),
}
# Methods that need labels at a new site get studies of their own.
for name, study in list(STUDIES.items()):
    if needing := [method for method, spec in METHODS.items() if spec.needs_labels]:
        labelled = study.model_validate(study.model_dump() | FEW_LABELS)
        suited = tuple(method for method in labelled.all_methods if method in needing)
        STUDIES[f"{name} with labels"] = labelled.replace(methods=suited)

HELD_OUT, NEW = "site01", "site04"


def tables_for(study):
    classes = study.classes or ("control", "patient")
    tables = generate([130, 70, 120, 60, 40], regions=8, classes=classes, seed=3).tables
    tables[NEW][study.target] = tables[NEW][study.target].where(tables[NEW].index < 9)
    return tables


def numbers(done, method, site, name="validation"):
    table = done.table(site, method, name).filter(regex="^(p_|lower|upper|prediction)")
    return table.select_dtypes("number")


def assert_alike(
    first, second, study, tolerance, places=((HELD_OUT, "validation"), (NEW, "predictions"))
):
    for method in study.all_methods:
        for place in places:
            ours, theirs = numbers(first, method, *place), numbers(second, method, *place)
            assert len(ours)
            pd.testing.assert_frame_equal(ours, theirs, rtol=tolerance, atol=tolerance, obj=method)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    return cache(lambda name: run(STUDIES[name], tables_for(STUDIES[name]), folder))


each_study = pytest.mark.parametrize("name", STUDIES)


@each_study
@pytest.mark.slow
def test_every_method_beats_mean_with_valid_intervals_or_probabilities(name, baseline):
    done, study = baseline(name), STUDIES[name]
    for method in study.all_methods:
        assert done.scores(method).failure is None, method
        if method not in ("mean", "covariates"):
            assert done.scores(method).loss < done.scores("mean").loss, method
        for rows in numbers(done, method, HELD_OUT), numbers(done, method, NEW, "predictions"):
            if study.classes:
                assert (rows >= 0).all(axis=None), method
                np.testing.assert_allclose(rows.sum(axis=1), 1, err_msg=method)
            else:
                assert rows.prediction.between(rows.lower, rows.upper).all(), method


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n, study in STUDIES.items() if not study.validation.labels])
def test_shuffled_held_out_labels_move_no_prediction(name, baseline, tmp_path):
    study, tables = STUDIES[name], tables_for(STUDIES[name])
    labels = tables[HELD_OUT][study.target]
    tables[HELD_OUT][study.target] = np.random.default_rng(0).permutation(labels)
    shuffled = run(study, tables, tmp_path)
    assert_alike(baseline(name), shuffled, study, 1e-8, [(HELD_OUT, "validation")])
    assert shuffled.scores("pooled").loss > baseline(name).scores("pooled").loss


@pytest.mark.slow
@each_study
def test_a_rerun_with_rows_columns_and_sites_in_another_order_is_identical(
    name, baseline, tmp_path
):
    study = STUDIES[name]
    tables = {
        site: table.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=len(table))
        for site, table in reversed(tables_for(study).items())
    }
    assert_alike(baseline(name), run(study, tables, tmp_path), study, tolerance=0)


@pytest.mark.slow
@each_study
def test_masked_and_plain_totals_give_the_same_predictions(name, baseline, tmp_path):
    study = STUDIES[name]
    plain = run(study, tables_for(study), tmp_path, Policy(secure_aggregation=False))
    assert_alike(baseline(name), plain, study, tolerance=1e-8)


@pytest.mark.slow
@each_study
def test_a_saved_model_predicts_as_the_live_one_and_later_subjects_one_at_a_time(
    name, baseline, tmp_path
):
    done, study = baseline(name), STUDIES[name]
    new = tables_for(study)[NEW]
    Cohort({NEW: new, "later": new.tail(1)}, {}).write(tmp_path)
    for method in study.all_methods:
        model, adapted, out = (tmp_path / file for file in ("model.npz", "adapted.npz", "out.csv"))
        done.outcome.models[method].save(model)
        live = numbers(done, method, NEW, "predictions")

        predict_folder(model, tmp_path / NEW, out, adapted)
        saved = pd.read_csv(out, index_col="subject").loc[live.index, live.columns]
        pd.testing.assert_frame_equal(saved, live, rtol=1e-9, obj=method)

        predict_folder(adapted, tmp_path / "later", out, None)
        alone = pd.read_csv(out, index_col="subject")[live.columns]
        pd.testing.assert_frame_equal(alone, live.tail(1), rtol=1e-9, obj=method)
