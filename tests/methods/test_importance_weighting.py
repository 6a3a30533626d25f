"""`importance-weighting` against known density ratios, scikit-learn and Shimodaira's example."""

import numpy as np
import pytest
from helpers import age_study
from in_memory import Federation, linear_sites
from site_driver import prepare
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.generated.shifts import covariate_shift, errors
from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.federation.roster import Roster
from multibrain_core.methods.weighting import importance_weighting
from multibrain_core.methods.weighting.objective import LARGEST_BOUND
from multibrain_core.privacy.policy import OPEN, VECTORS_PER_PERSON
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.statistics.gradients.density_ratio import TargetSums
from multibrain_core.statistics.gradients.selector import SelectorGradient
from multibrain_simulations.cohort import generate


def fit_for(target, sources, y=None, **settings):
    y = sources[:, 0] + np.cos(np.arange(len(sources))) if y is None else y
    xs, ys = [*np.array_split(sources, 3), target], [*np.array_split(y, 3), np.zeros(len(target))]
    return Federation(xs, ys, target_sites=1, **settings).fit(importance_weighting).fits["3"]


def weights(fit, x):
    return np.exp(x @ fit.ratio[:-1] + fit.ratio[-1])


def test_the_ratio_of_two_gaussians_is_recovered_with_weights_of_mean_one():
    rng = np.random.default_rng(0)
    covariance, shift = np.array([[1, 0.5, 0], [0.5, 2, 0], [0, 0, 1]]), np.array([0.5, -0.3, 0])
    sources, target = (
        rng.multivariate_normal(m, covariance, 6000) for m in (np.ones(3), 1 + shift)
    )
    fit = fit_for(target, sources)
    assert fit.power == 1
    np.testing.assert_allclose(fit.ratio[:-1], np.linalg.solve(covariance, shift), atol=0.05)
    assert weights(fit, sources).mean() == pytest.approx(1, abs=0.01)


def test_skewed_sources_are_weighted_to_the_targets_mean():
    rng = np.random.default_rng(1)
    sources, target = rng.exponential(1, (3000, 1)), rng.exponential(0.6, (3000, 1))
    fit = fit_for(target, sources)
    assert fit.ratio[0] == pytest.approx(1 - 1 / 0.6, abs=0.07)
    assert weights(fit, sources) @ sources / len(sources) == pytest.approx(target.mean(), abs=0.01)


def test_equal_sites_give_weights_near_one():
    rng, spreads = np.random.default_rng(2), []
    for _ in range(9):
        sources = rng.normal(size=(600, 20))
        spreads.append(weights(fit_for(rng.normal(size=(40, 20)), sources), sources).std())
    assert np.median(spreads) < 0.05


def test_a_distant_target_gets_a_lower_power_and_keeps_enough_people():
    rng = np.random.default_rng(3)
    fit = fit_for(rng.normal(2, 1, (80, 10)), rng.normal(size=(300, 10)))
    assert fit.power < 0.5
    assert fit.effective_size > 50


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_predictor_is_scikit_learns_with_the_same_weights(classes, monkeypatch):
    monkeypatch.setattr(importance_weighting, "MOST_STEPS", 30)
    sites = linear_sites([200, 200, 200, 80], classes=classes, target_sites=1, policy=OPEN)
    fit = sites.fit(importance_weighting).fits["3"]
    x, y, penalty = np.vstack(sites.xs[:3]), np.concatenate(sites.ys[:3]), fit.linear.penalty
    levelled = np.exp(LARGEST_BOUND * np.tanh(fit.power * np.log(weights(fit, x)) / LARGEST_BOUND))
    peer = LogisticRegression(C=1 / penalty, tol=1e-12) if classes else Ridge(penalty)
    peer.fit(x, y, sample_weight=levelled / levelled.mean())
    theirs = peer.predict_proba(x) if classes else peer.predict(x)[:, None]
    np.testing.assert_allclose(fit.linear.predict(x)[:, : classes or 1], theirs, atol=1e-5)


def test_shimodairas_line_with_a_quadratic_ratio_is_that_of_the_true_ratio():
    rng = np.random.default_rng(4)
    x, target = rng.normal(0.5, 0.5, 6000), rng.normal(0, 0.3, 3000)
    y = x**3 - x + rng.normal(0, 0.3, len(x))
    quadratic = np.column_stack([x, x**2])
    fit = fit_for(np.column_stack([target, target**2]), quadratic, y, policy=OPEN)
    true = np.exp((x - 0.5) ** 2 / (2 * 0.5**2) - x**2 / (2 * 0.3**2))
    plain, ours, best = (
        Ridge(0).fit(x[:, None], y, sample_weight=w).coef_[0]
        for w in (None, weights(fit, quadratic), true)
    )
    assert plain > 0.4
    assert best == pytest.approx(-0.73, abs=0.05)
    assert ours == pytest.approx(best, abs=0.1)


@pytest.mark.slow
def test_it_beats_pooled_under_covariate_shift():
    pooled, ours = errors("importance-weighting", covariate_shift(0))
    assert ours < 0.75 * pooled


@pytest.mark.parametrize("people", [6, 12, 150])
def test_it_stays_within_its_share_of_the_cap_and_else_is_pooled(people):
    sites = linear_sites([people] * 3 + [30] * 2, dimensions=2, target_sites=2)
    model = sites.fit(importance_weighting)
    spent = sum(sites.sources.vectors(question.statistic) for question in sites.asked)
    assert spent <= VECTORS_PER_PERSON * people
    assert bool(model.fits) == bool(spent) == (not model.remarks(sites.sample(3)))


def test_a_targets_column_that_is_about_one_person_does_not_show_in_its_mean():
    x = np.column_stack([np.arange(30.0), np.ones(30)])
    x[4, 1] = 7
    sample = sample_of(site="", target=Target(), x=x, y=np.full(30, np.nan))
    np.testing.assert_array_equal(TargetSums(features=2).compute(sample).sums, [435, 30])


def test_a_target_site_alone_releases_its_mean_but_no_gradient(tmp_path):
    tables = generate([40, 40, 40, 30], regions=3).tables
    del tables["site03"]["age"]
    ready = prepare(age_study(methods=["importance-weighting", "selector"]), tables, tmp_path)
    alone = Roster(groups=(), target_sites=ready.plan.parts_of("site03"))
    gradient = SelectorGradient(selector=np.zeros((1, 4)), bound=0.1, log_odds=[0])
    assert ready.answers(TargetSums(features=3), alone) == {None}
    assert ready.answers(gradient, alone) == {Refusal.COUNT}
