from dataclasses import replace

import numpy as np
import pytest
from in_memory import Federation, linear_sites
from sklearn.linear_model import LinearRegression

from multibrain_core.methods import site_models
from multibrain_core.statistics.sums.site_model import SiteModel


@pytest.mark.parametrize(("people", "dimensions"), [(10, 3), (34, 68), (120, 30), (200, 2)])
def test_a_site_model_has_a_degree_of_freedom_for_ten_people(people, dimensions):
    """The fit is linear in y, so each person's leverage shows when their label moves."""
    sample = linear_sites([people], dimensions).source(0)
    x, before = sample.x - sample.x.mean(axis=0), SiteModel().compute(sample).weights
    moved = [SiteModel().compute(replace(sample, y=sample.y + one)) for one in np.eye(people)]
    freedom = sum(row @ (each.weights - before)[:, 0] for row, each in zip(x, moved, strict=True))
    assert freedom <= people / 10 + 1e-9
    assert freedom == pytest.approx(min(people / 10, dimensions), rel=0.01)


def test_three_classes_share_the_degrees_of_freedom():
    sample = linear_sites([120], 30, classes=3).source(0)
    x, weights = sample.x - sample.x.mean(axis=0), SiteModel().compute(sample).weights
    penalty = np.mean(x.T @ (sample.outcomes - x @ weights) / weights)
    hat = x @ np.linalg.solve(x.T @ x + penalty * np.eye(30), x.T)
    assert 2 * np.trace(hat) == pytest.approx(12)


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize(("odd", "released"), [(0, False), (1, False), (9, False), (10, True)])
def test_a_target_that_sets_a_few_people_apart_gets_no_model(classes, odd, released):
    sample = linear_sites([40], classes=classes).source(0)
    weights, centre = SiteModel().compute(replace(sample, y=1.0 * (np.arange(40) < odd)))
    assert weights.any() == centre.any() == released


def test_a_predictor_that_sets_a_few_people_apart_is_left_out():
    sample = linear_sites([40]).source(0)
    sample.x[:, 0] = np.arange(40) < 3
    sample.x[:, 5] = np.where(np.arange(40) < 9, 1, -1)
    weights, centre = SiteModel().compute(replace(sample, discrete=(5,)))
    assert np.flatnonzero(weights).tolist() == np.flatnonzero(centre).tolist() == [1, 2, 3, 4]


def test_the_stack_is_non_negative_least_squares_on_other_groups_rows(monkeypatch):
    monkeypatch.setattr(site_models, "SPREAD", 1e9)
    federation = linear_sites([60] * 6, 12)
    model = federation.fit(site_models)
    x, y = np.vstack(federation.xs), np.concatenate(federation.ys)
    group, columns = np.repeat(np.arange(6) % 3, 60), np.zeros((360, 6))
    centred = y.copy()
    for held in range(3):
        rows, strangers = group == held, np.arange(6) % 3 != held
        columns[rows] = (x[rows] - x[rows].mean(axis=0)) @ model.slopes[..., 0].T * strangers * 1.5
        centred[rows] -= y[rows].mean()
    expected = LinearRegression(positive=True, fit_intercept=False).fit(columns, centred).coef_
    np.testing.assert_allclose(model.weights, expected, atol=1e-6)


def test_stacking_asks_for_nothing_but_moments_means_and_models():
    federation = linear_sites([60] * 6)
    federation.fit(site_models)
    kinds = {question.statistic.kind for question in federation.asked}
    assert kinds == {"second-moments", "site-sums", "site-model"}


def two_relations(others, seed, shift=0.0):
    """Twelve sources and a target. The first `others` depend on other columns."""
    rng = np.random.default_rng(seed)
    xs = [rng.normal(size=(150, 10)) for _ in range(13)]
    ys = [
        x[:, :5].sum(axis=1) if site < others else x[:, 5:].sum(axis=1) for site, x in enumerate(xs)
    ]
    xs = [x + shift * (site < others) * (-1) ** np.arange(10) for site, x in enumerate(xs)]
    return Federation(xs, [y + rng.normal(size=150) for y in ys], target_sites=1)


def share_of_first(model, count):
    return sum(model.shares()[str(site)] for site in range(count))


@pytest.mark.parametrize("seed", range(3))
def test_the_half_of_the_sources_with_another_relation_get_almost_no_weight(seed):
    federation = two_relations(6, seed)
    model = federation.fit(site_models)
    assert 0.3 < share_of_first(model, 6) < 0.7
    adapted = model.adapt(federation.sample(-1, labels=30))
    assert share_of_first(adapted, 6) < 0.15
    x, y = federation.xs[-1][30:], federation.ys[-1][30:]
    errors = [np.abs(each.predict(x)[:, 0] - y).mean() for each in (model, adapted)]
    assert errors[1] < 0.7 * errors[0]


def test_sources_that_contradict_the_others_get_little_weight_without_any_label():
    federation = linear_sites([100] * 9)
    federation.ys[:2] = [-y for y in federation.ys[:2]]
    assert share_of_first(federation.fit(site_models), 2) < 0.1


def test_weight_moves_to_sources_that_resemble_the_target():
    federation = two_relations(6, 0, shift=0.5)
    model = federation.fit(site_models)
    assert share_of_first(model.adapt(federation.sample(-1)), 6) < 0.8 * share_of_first(model, 6)


def test_a_single_group_does_not_mistake_its_models_overfitting_for_signal():
    spreads = []
    for seed in range(8):
        federation = linear_sites([100] * 4, 30, signal=0, seed=seed, groups=1, target_sites=1)
        spreads.append(federation.fit(site_models).predict(federation.xs[-1])[:, 0].std())
    assert np.mean(spreads) < 0.05


def test_with_only_one_class_at_each_site_it_predicts_the_rates_and_says_so():
    federation = linear_sites([30] * 6, classes=2)
    federation.ys = [np.full(30, site < 2) for site in range(6)]
    sample = federation.sample(0)
    model = federation.fit(site_models).adapt(sample)
    np.testing.assert_allclose(model.predict(sample.x), [[2 / 3, 1 / 3]] * 30, atol=0.02)
    assert "scans are not used" in model.remarks(sample)[0]
