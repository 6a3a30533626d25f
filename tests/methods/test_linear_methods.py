"""What site-models, selector and bayesian-cca have in common."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import age_study, by_site, run
from in_memory import linear_sites

from multibrain_core.methods import bayesian_cca, site_models
from multibrain_core.methods.weighting import selector
from multibrain_core.privacy.policy import OPEN

METHODS = pytest.mark.parametrize("method", [site_models, selector, bayesian_cca])


def predicted(federation, method, labels=0):
    sample = federation.sample(-1, labels)
    return federation.fit(method).adapt(sample).predict(sample.x)


@METHODS
@pytest.mark.parametrize(
    ("sizes", "dimensions", "groups"),
    [([100] * 6, 12, 3), ([300], 6, 1), ([10] * 24, 2, 3), ([100] * 2, 1, 2)],
)
def test_predictions_near_the_noise_with_intervals_that_cover(method, sizes, dimensions, groups):
    federation = linear_sites([*sizes, 1000], dimensions, groups=groups, target_sites=1)
    (prediction, lower, upper), y = predicted(federation, method).T, federation.ys[-1]
    assert np.sqrt(np.mean((prediction - y) ** 2)) < 0.78
    # One or two sources cannot show that scanners are alike, and bayesian-cca allows for that.
    most = 0.99 if method is bayesian_cca and groups < 3 else 0.96
    assert 0.85 < np.mean((lower < y) & (y < upper)) < most


@METHODS
@pytest.mark.parametrize(("classes", "groups"), [(2, 3), (3, 3), (2, 1)])
def test_probabilities_are_as_sure_as_they_are_right(method, classes, groups):
    federation = linear_sites([150] * 6 + [2000], classes=classes, groups=groups, target_sites=1)
    probabilities = predicted(federation, method)
    right = np.mean(probabilities.argmax(axis=1) == federation.ys[-1])
    assert right > 1 / classes + 0.25
    assert probabilities.max(axis=1).mean() == pytest.approx(right, abs=0.05)


@METHODS
@pytest.mark.parametrize("groups", [1, 3])
def test_scans_that_say_nothing_give_about_the_rates(method, groups):
    federation = linear_sites([100] * 6 + [500], 30, 2, signal=0, groups=groups, target_sites=1)
    assert np.mean((predicted(federation, method)[:, 1] - federation.ys[-1]) ** 2) < 0.255


@METHODS
def test_a_class_that_only_one_group_has_keeps_about_its_rate(method):
    federation = linear_sites([100] * 3 + [200], classes=2, target_sites=1)
    federation.ys[1:3] = [np.zeros(100)] * 2
    probabilities = predicted(federation, method)[:, 1]
    assert 0.05 < probabilities.mean() < 0.35


@METHODS
def test_a_few_labels_correct_a_sites_offset(method):
    federation = linear_sites([100] * 7, target_sites=1)
    federation.ys = [y + 1.5 * (site % 3 - 1) for site, y in enumerate(federation.ys)]
    blind, told = (predicted(federation, method, labels)[10:, 0] for labels in (0, 10))
    y = federation.ys[-1][10:]
    assert np.abs(told - y).mean() < 0.7 * np.abs(blind - y).mean()


@METHODS
@pytest.mark.parametrize("classes", [0, 3])
def test_rounding_in_the_totals_and_the_targets_coding_move_nothing(method, classes):
    federation = linear_sites([100] * 7, 12, classes, target_sites=1)
    other = replace(federation, rounding=1e-14, centre=2.5, scale=0.3)
    np.testing.assert_allclose(
        predicted(other, method, 5), predicted(federation, method, 5), rtol=0, atol=1e-8
    )


@pytest.mark.slow
def test_age_on_abide_by_site_is_within_5_percent_of_centralised_prototypes(data, tmp_path):
    prototypes = {"site-models": 4.13, "selector": 3.92, "bayesian-cca": 4.29}
    tables = by_site(data / "abide_thickness.csv")
    finished = run(age_study(methods=list(prototypes)), tables, tmp_path, OPEN)
    for method, error in prototypes.items():
        assert finished.scores(method).mae < 1.05 * error
        assert 0.85 < finished.scores(method).coverage < 0.95
