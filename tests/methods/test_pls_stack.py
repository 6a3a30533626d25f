"""Each stage of `pls-stack` against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import age_study, run
from in_memory import linear_sites
from sklearn.cross_decomposition import PLSSVD
from sklearn.linear_model import ElasticNet
from sklearn.svm import LinearSVR

from benchmarks.generated.shifts import errors, shared_direction
from multibrain_core.data.feature_space import Layout, Space
from multibrain_core.methods import pls_stack
from multibrain_core.numerics.moments import Moments
from multibrain_core.privacy.policy import OPEN, Policy
from multibrain_core.statistics.gradients.regions import RegionGradient
from multibrain_simulations.cohort import generate

NAMES = ("a_area", "a_thickness", "a_volume", "b_area", "b_thickness", "c_volume")


def sources_of(sites, names=NAMES):
    zeros = np.zeros(len(names))
    layout = Layout(features=names, covariates=(), sizes={})
    space = Space(layout=layout, target=sites.sources.target, centre=zeros, scale=zeros + 1)
    return replace(sites.sources, space=space, study=age_study())


def test_the_directions_removed_are_those_of_partial_least_squares_on_the_sites(monkeypatch):
    monkeypatch.setattr(pls_stack, "BETWEEN_WEIGHT", 0)
    sites = linear_sites([200, 300, 150, 250])
    model = sites.finish(pls_stack.fit(sources_of(sites)))
    indicators = np.repeat(np.eye(4), list(map(len, sites.xs)), axis=0)
    x, y = np.vstack(sites.xs), np.concatenate(sites.ys)
    slopes = np.linalg.lstsq(np.column_stack([y, indicators]), x)[0][0]
    theirs = PLSSVD(2, scale=False).fit(x - np.outer(y, slopes), indicators).x_weights_
    np.testing.assert_allclose(np.abs(model.removed.T @ theirs), np.eye(2), atol=1e-9)
    np.testing.assert_allclose(model.predict(9 * theirs.T), model.predict(0 * theirs.T), atol=1e-9)


@pytest.mark.parametrize("spread", [1, 0], ids=["varies within sites", "one value a site"])
def test_sites_that_differ_only_in_the_target_keep_its_effect(spread):
    rng, sites = np.random.default_rng(0), linear_sites([150] * 6)
    sites.ys = [rng.normal(centre, spread, 150) for centre in np.linspace(-2, 2, 6)]
    sites.xs = [np.outer(y, np.ones(6)) + rng.normal(size=(150, 6)) for y in sites.ys]
    model = sites.finish(pls_stack.fit(sources_of(sites)))
    assert model.removed.shape == (6, 0)
    assert model.linear.weights.sum() > 0.85


def test_a_region_that_carries_only_the_others_noise_is_used_to_cancel_it():
    rng, sites = np.random.default_rng(0), linear_sites([200] * 3)
    for x, y in zip(sites.xs, sites.ys, strict=True):
        x[:] = rng.normal(size=x.shape)
        x[:, 5] += 0.2 * y
        x[:, 0] = y + 3 * x[:, 5]
    model = sites.finish(pls_stack.fit(sources_of(sites)))
    assert np.abs(model.predict(sites.xs[0])[:, 0] - sites.ys[0]).mean() < 0.4


def test_wide_regions_of_noise_do_not_flatter_the_intervals():
    rng, sites = np.random.default_rng(0), linear_sites([200] * 3, dimensions=60, signal=0)
    sites.xs = [rng.normal(size=(200, 60)) for _ in range(3)]
    names = tuple(f"r{i // 3:02}_{('area', 'thickness', 'volume')[i % 3]}" for i in range(60))
    linear = sites.finish(pls_stack.fit(sources_of(sites, names))).linear
    assert linear.noise_variance + linear.offset_variance > 0.98 * np.var(sites.ys)


def test_nothing_is_removed_from_sites_that_do_not_differ():
    sites = linear_sites([900])
    sites.xs, sites.ys = np.split(sites.xs[0], 3), np.split(sites.ys[0], 3)
    assert sites.finish(pls_stack.fit(sources_of(sites))).removed.shape == (6, 0)


def test_each_region_gets_scikit_learns_support_vector_regression():
    sites = linear_sites([200, 300, 150], signal=2, policy=OPEN)
    x, y = np.vstack(sites.xs), np.concatenate(sites.ys)
    sources, moments = sources_of(sites), Moments.of(np.column_stack([x, y]))
    regions = pls_stack.Regions.of(sources, moments, removed=np.zeros((6, 0)))
    ours = regions.slopes(sites.finish(regions.support_vectors(sources, moments)))
    peer = LinearSVR(
        epsilon=pls_stack.MARGIN * y.std(),
        C=0.5 / pls_stack.PENALTY,
        loss="squared_epsilon_insensitive",
        dual=False,
        intercept_scaling=100,
        tol=1e-12,
    )
    for region, columns in enumerate([[0, 1, 2], [3, 4], [5]]):
        np.testing.assert_allclose(
            ours[columns, region], peer.fit(x[:, columns], y).coef_, atol=1e-5
        )
    assert np.abs(ours - regions.slopes(regions.ridge(moments))).max() > 1e-3


@pytest.mark.parametrize("penalty", [0.3, 0.003])
def test_the_stack_is_scikit_learns_elastic_net(penalty):
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    rows = np.column_stack([np.outer(y, rng.normal(size=12)) + rng.normal(size=(200, 12)), y])
    rows = (rows - rows.mean(axis=0)) / y.std()
    peer = ElasticNet(penalty, l1_ratio=pls_stack.L1_RATIO, tol=1e-12)
    ours = pls_stack.elastic_net(rows.T @ rows, penalty)
    np.testing.assert_allclose(ours, peer.fit(rows[:, :-1], rows[:, -1]).coef_, atol=1e-8)


def test_columns_form_regions_by_their_names_or_as_the_study_says():
    assert pls_stack.region_columns(NAMES, {}) == [[0, 1, 2], [3, 4], [5]]
    assert pls_stack.region_columns(NAMES, {"a": ("B_*", "c_volume")}) == [[0, 1, 2], [3, 4, 5]]
    many = pls_stack.region_columns(tuple(f"voxel{i:04}" for i in range(1000)), {})
    assert many[:2] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


@pytest.mark.parametrize(("minimum", "asked"), [(10, True), (250, False)])
def test_no_gradient_is_asked_for_if_few_people_are_inside_the_margin(minimum, asked):
    sites = linear_sites([200] * 3, policy=Policy(min_subjects=minimum))
    model = sites.finish(pls_stack.fit(sources_of(sites)))
    assert any(isinstance(q.statistic, RegionGradient) for q in sites.asked) == asked
    assert model.stack.any()


@pytest.mark.slow
def test_wide_regions_in_a_reduced_study_with_a_covariate(tmp_path):
    tables = generate([70] * 4, regions=60, seed=1).tables
    regions = {f"lobe {tens}": f"region0{tens}*" for tens in range(6)}
    done = run(age_study(methods="pls-stack", regions=regions, covariates="sex"), tables, tmp_path)
    assert done.results.reduction != "none"
    assert done.scores("pls-stack").summary["regions"] == 7
    assert done.scores("pls-stack").mae < 0.8 * done.scores("mean").mae


@pytest.mark.slow
def test_it_beats_pooled_at_a_scanner_far_along_the_sources_direction():
    pooled, ours = errors("pls-stack", shared_direction(0))
    assert ours < 0.75 * pooled
