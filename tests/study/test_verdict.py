"""The verdict claims no more than the held-out people show."""

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, run
from scipy.special import softmax

from multibrain_core.models.linear import LOGIT_OFFSET, rate_variance
from multibrain_server.analyses.prediction.results import (
    Discrimination,
    HeldOutScores,
    MethodResult,
)
from multibrain_server.analyses.prediction.scoring import Scored
from multibrain_server.analyses.prediction.verdict import judge
from multibrain_simulations.cohort import generate


def result(brier, auc):
    sites = {str(i): HeldOutScores(people=50, brier=brier + i * brier / 1e3) for i in range(9)}
    found = Discrimination(
        over_people=(auc - 0.05, auc + 0.05), over_sites=None, z=(auc - 0.5) * 37
    )
    return MethodResult(people=450, brier=brier, auc=auc, sites=sites, discrimination=found)


def judged(primary=None, **methods):
    return judge(Scored(methods, np.eye(len(methods)), folds=3), primary)


@pytest.mark.parametrize(("auc", "beats"), [(0.5, False), (0.7, True)])
def test_a_clearly_lower_loss_counts_only_if_people_are_ranked(auc, beats):
    verdict, (difference,) = judged(mean=result(0.27, 0.5), pooled=result(0.25, auc))
    assert difference.clear
    assert verdict.beats_mean == verdict.discriminates == beats


@pytest.mark.parametrize("primary", [None, "pooled"])
def test_discrimination_is_reported_where_calibration_fails(primary):
    verdict, _ = judged(primary, mean=result(0.25, 0.5), pooled=result(0.2501, 0.72))
    assert (verdict.method, verdict.discriminates, verdict.beats_mean) == ("pooled", True, False)
    assert "an AUC of 0.72 (95% interval over people 0.67 to 0.77)" in verdict.sentence
    assert "do not rely on its probabilities" in verdict.sentence


def test_an_auc_that_is_barely_significant_is_not_enough_alone():
    verdict, _ = judged(mean=result(0.25, 0.5), pooled=result(0.2501, 0.56))
    assert (verdict.method, verdict.discriminates) == ("mean", False)


def test_the_covariates_own_auc_is_set_beside_it():
    methods = {"covariates": result(0.26, 0.71), "pooled": result(0.2501, 0.72)}
    verdict, _ = judged(mean=result(0.25, 0.5), **methods)
    assert "covariates has an AUC of 0.71" in verdict.sentence


def test_scanner_offsets_do_not_hide_that_people_are_ordered(tmp_path):
    tables = generate([80] * 3, regions=6).tables
    for shift, table in zip((-1, 0, 1), tables.values(), strict=True):
        table["region000_thickness"] = table["age"] + 100 * shift
        table["age"] += 60 * abs(shift)
        table["region000_thickness"] += np.random.default_rng(0).normal(size=80)
    results = run(age_study(methods=["pooled"], same_units="age"), tables, tmp_path).results
    assert (results.verdict.discriminates, results.verdict.beats_mean) == (True, False)
    pooled = results.methods["pooled"]
    for scores in pooled, *pooled.sites.values():
        lower, upper = scores.discrimination.over_people
        assert lower < scores.r < upper


def test_one_site_does_not_call_a_difference_noise(tmp_path):
    done = run(age_study(methods=["pooled", "combat"]), generate([300]).tables, tmp_path)
    assert "One site cannot show" in done.results.verdict.sentence


@pytest.mark.slow
def test_a_few_labels_hardly_harm_the_baselines_where_rates_are_alike(tmp_path):
    tables, rng = generate([50] * 12, regions=4).tables, np.random.default_rng(0)
    for table in tables.values():
        table["diagnosis"] = rng.choice(["control", "patient"], 50)
    study = diagnosis_study(methods="mean", covariates="age", validation={"labels": 5})
    done = run(study, tables, tmp_path)
    assert max(done.scores(name).brier for name in ("mean", "covariates")) < 0.256


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("variance", [0, 0.1])
def test_the_variance_of_class_rates_is_recovered(classes, variance):
    rng = np.random.default_rng(0)
    logits = rng.normal(np.arange(classes) / 3, np.sqrt(variance), (2000, classes))
    counts = rng.multinomial(rng.integers(20, 200, 2000), softmax(logits, axis=1))
    assert rate_variance(counts.tolist()) == pytest.approx(variance, abs=0.015)


def test_without_two_sites_it_is_the_prior():
    assert rate_variance(()) == rate_variance(((30, 20),)) == LOGIT_OFFSET
