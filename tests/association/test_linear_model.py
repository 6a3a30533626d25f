"""The linear model's arithmetic, against statsmodels and against the likelihood written out."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.stats import false_discovery_control, norm
from statsmodels.stats.meta_analysis import combine_effects

from multibrain_core.data.design import Coding, Factor
from multibrain_core.data.observations import Observations
from multibrain_core.numerics.linear import false_discovery
from multibrain_core.numerics.linear.least_squares import Clusters
from multibrain_core.numerics.linear.meta_analysis import meta_analyse
from multibrain_core.numerics.linear.random_intercepts import fit_linear


def scans_of(most_scans, scanner_spread=1.0, people=60, seed=0):
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), rng.integers(1, most_scans + 1, people))
    scanner = np.sort(rng.choice(5, people, p=[0.1, 0.1, 0.2, 0.2, 0.4]))[person]
    design = np.column_stack(
        [rng.integers(0, 2, people)[person], rng.normal(scanner / 2), rng.normal(size=len(person))]
    )
    features = design @ rng.normal(size=(3, 3)) + rng.normal(size=(len(person), 3))
    features += scanner_spread * rng.normal(size=(5, 3))[scanner]
    features += (most_scans > 1) * rng.normal(size=(people, 3))[person] * [0.3, 1, 4]
    everyone = np.ones(len(person), bool)
    return Observations(
        design, features, np.empty((len(person), 0), bool), person, scanner, everyone
    )


def dense_reml(x, design, groupings):
    """The coefficients and their standard errors, from the whole covariance matrix."""
    kernels = [labels[:, None] == labels for labels in groupings]

    def solve(roots):
        covariance = np.eye(len(x)) + sum(r**2 * k for r, k in zip(roots, kernels, strict=True))
        weights = np.linalg.inv(covariance)
        precision = design.T @ weights @ design
        slopes = np.linalg.solve(precision, design.T @ weights @ x)
        residual, freedom = x - design @ slopes, len(x) - design.shape[1]
        squares = residual @ weights @ residual
        logs = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(precision)[1]
        errors = np.sqrt(np.diag(np.linalg.inv(precision)) * squares / freedom)
        return freedom * np.log(squares) + logs, slopes, errors

    options = {"xatol": 1e-6, "fatol": 1e-10}
    best = minimize(
        lambda r: solve(r)[0], np.ones(len(kernels)), method="Nelder-Mead", options=options
    )
    return solve(best.x)[1:]


def test_least_squares_and_its_joint_test_equal_statsmodels():
    scans = scans_of(1)
    fit = fit_linear(scans.totals(scans.features))
    for place, x in enumerate(scans.features.T):
        pooled = sm.OLS(x, np.hstack([scans.design, np.eye(5)[scans.scanner]])).fit()
        estimate, error = fit.contrast(np.array([1.0, -1, 0]))
        expected = pooled.t_test([1, -1, *[0] * 6])
        assert estimate[place] == pytest.approx(expected.effect.item(), rel=1e-10)
        assert error[place] == pytest.approx(expected.sd.item(), rel=1e-10)
        assert fit.joint(np.eye(3)[1:])[place] == pytest.approx(
            pooled.f_test(np.eye(8)[1:3]).fvalue
        )


def test_a_term_that_the_scanner_determines_has_no_estimate_and_spoils_no_other():
    scans = scans_of(1)
    expected = fit_linear(scans.totals(scans.features)).contrast(np.eye(3)[0])
    wider = replace(scans, design=np.column_stack([scans.design, scans.scanner]))
    fit = fit_linear(wider.totals(scans.features))
    assert np.isnan(fit.contrast(np.eye(4)[3])[1]).all()
    np.testing.assert_allclose(fit.contrast(np.eye(4)[0]), expected)


@pytest.mark.parametrize(
    ("most_scans", "random_scanners", "spread"),
    [(1, True, 1), (1, True, 0), (4, False, 1), (4, True, 1), (4, True, 0)],
)
def test_random_intercepts_maximise_the_restricted_likelihood(most_scans, random_scanners, spread):
    scans = scans_of(most_scans, spread, people=40)
    totals = scans.totals(scans.features)
    if most_scans == 1:
        people, design = scans.cluster_means(scans.design, ())
        means = scans.cluster_means(scans.features, ())[1]
        clusters = Clusters(np.arange(5), np.zeros(5, int), people, design, means)
        totals = totals._replace(clusters=clusters)
    fit = fit_linear(totals, random_scanners)
    intercepts = np.ones((len(scans), 1)) if random_scanners else np.eye(5)[scans.scanner]
    groupings = [scans.person] * (most_scans > 1) + [scans.scanner] * random_scanners
    for place, x in enumerate(scans.features.T):
        slopes, errors = dense_reml(x, np.hstack([scans.design, intercepts]), groupings)
        found = np.array([fit.contrast(row) for row in np.eye(3)])[..., place]
        np.testing.assert_allclose(found.T, [slopes[:3], errors[:3]], atol=2e-5)


def test_the_meta_analysis_equals_statsmodels_and_skips_sites_without_an_estimate():
    rng = np.random.default_rng(0)
    estimates, errors = rng.normal(size=(7, 2)), rng.uniform(0.1, 0.5, (7, 2))
    errors[0, 0] = errors[1:, 1] = 0
    found = meta_analyse(estimates, errors)
    expected = combine_effects(estimates[1:, 0], errors[1:, 0] ** 2, method_re="dl")
    wanted = expected.mean_effect_re, expected.sd_eff_w_re, expected.tau2, expected.i2
    np.testing.assert_allclose(np.array(found)[:, 0], wanted)
    assert np.isnan(np.array(found)[:, 1]).all()


def test_the_spline_spans_the_natural_cubic_splines_of_its_knots():
    knots, x = np.array([10.0, 14, 20, 31]), np.linspace(0, 60, 200)
    ours = Coding(centre=17, knots=tuple(knots)).columns(Factor("age", spline=True), x)
    cubes = (x[:, None] - knots).clip(0) ** 3
    steps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    textbook = np.column_stack([np.ones(200), x, steps[:, :-1] - steps[:, -1:]])
    np.testing.assert_allclose(textbook @ np.linalg.lstsq(textbook, ours)[0], ours, atol=1e-9)
    assert np.linalg.matrix_rank(ours - ours.mean(axis=0)) == 3


def test_q_values_are_exact_among_the_strongest_and_barely_higher_beyond(monkeypatch):
    monkeypatch.setattr(false_discovery, "EXACT", 2000)
    monkeypatch.setattr(false_discovery, "BEYOND", 1000)
    rng = np.random.default_rng(0)
    sizes = np.abs(rng.normal(4 * (np.arange(20_000) < 500))).astype(np.float32)
    exact = false_discovery_control(2 * norm.sf(sizes.astype(float)))
    q = false_discovery.QValues.of(sizes, len(sizes), lambda size: 2 * norm.sf(size))
    np.testing.assert_allclose(q.at(sizes)[exact < 0.2], exact[exact < 0.2], rtol=1e-6)
    assert np.all((exact * (1 - 1e-6) <= q.at(sizes)) & (q.at(sizes) <= 1.02 * exact))
    assert q.threshold(0.05) == sizes[exact < 0.05].min()
