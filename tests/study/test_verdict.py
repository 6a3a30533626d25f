"""The verdict claims no more than the held-out people show."""

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, run
from scipy.special import softmax

from multibrain_core.models.linear import LOGIT_OFFSET, rate_variance
from multibrain_core.models.metrics import Scores
from multibrain_server.analyses.prediction.results import MethodResult
from multibrain_server.analyses.prediction.scoring import Scored
from multibrain_server.analyses.prediction.verdict import judge
from multibrain_simulations.cohort import generate


@pytest.mark.parametrize(("auc", "beats"), [(0.5, False), (0.7, True)])
def test_a_clearly_lower_loss_counts_only_if_people_are_ranked(auc, beats):
    def result(brier, auc):
        sites = {
            str(site): Scores(people=50, brier=brier + site * brier / 1e3) for site in range(9)
        }
        return MethodResult(people=450, brier=brier, auc=auc, sites=sites)

    scored = Scored({"mean": result(0.27, 0.5), "pooled": result(0.25, auc)}, np.eye(2), folds=3)
    verdict, (difference,) = judge(scored, None)
    assert difference.clear
    assert verdict.beats_mean == beats


def test_one_site_does_not_call_a_difference_noise(tmp_path):
    done = run(age_study(methods=["pooled", "combat"]), generate([300]).tables, tmp_path)
    assert "One site cannot show" in done.results.verdict.sentence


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
