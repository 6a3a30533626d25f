"""The intervals of the AUC and of r, against textbook forms and their own coverage."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm, pearsonr

from benchmarks.generated.intervals import coverage
from multibrain_core.statistics.reporting.validation import Agreement, Separation
from multibrain_server.analyses.prediction.discrimination import discrimination


def separation(auc, *counts):
    return Separation(np.array(counts), None, np.array(counts), np.array([auc * sum(counts)]))


def test_one_sites_r_has_scipys_interval():
    x, noise = np.random.default_rng(0).normal(size=(2, 30))
    x, y = x - x.mean(), x + noise - np.mean(x + noise)
    totals, expected = Agreement(None, None, [x @ y], [x @ x], y @ y), pearsonr(x, y)
    found = discrimination(0, expected.statistic, [totals], [30], folds=3)
    assert found.over_people == pytest.approx(tuple(expected.confidence_interval()))
    assert found.over_sites is None


def test_one_sites_auc_is_as_far_from_chance_as_mann_and_whitney_say():
    rng = np.random.default_rng(0)
    test = mannwhitneyu(
        rng.normal(1, size=15), rng.normal(size=40), method="asymptotic", use_continuity=False
    )
    auc = test.statistic / (15 * 40)
    found = discrimination(0, auc, [separation(auc, 15, 40)], [55], folds=3)
    assert found.z == pytest.approx(norm.isf(test.pvalue / 2))


def test_a_perfect_auc_keeps_some_doubt_and_noise_adds_more():
    sites = [separation(1, 10, 10), separation(1, 12, 20), separation(0, 0, 0)]
    exact, noisy = (discrimination(0, 1, sites, [20, 32, 15], 3, noise) for noise in (0, 0.01))
    assert noisy.over_people[0] < exact.over_people[0] < 0.95
    assert exact.over_people[1] == exact.over_sites[1] == 1


@pytest.mark.parametrize("kind", ["AUC", "AUC, three classes", "r"])
@pytest.mark.parametrize("spread", [0, 0.4])
@pytest.mark.slow
def test_intervals_cover(kind, spread):
    assert 0.91 <= coverage(kind, [30, 50, 70, 40, 90, 60], 0.6, spread, repeats=200) < 1
