from dataclasses import replace

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, run
from hypothesis import given
from hypothesis import strategies as st
from in_memory import Federation, linear_sites
from scipy.optimize import approx_fprime
from site_driver import prepare
from sklearn.linear_model import LogisticRegression, Ridge

from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import together
from multibrain_core.methods.baselines import pooled
from multibrain_core.methods.weighting import selector
from multibrain_core.methods.weighting.objective import POWER, Objective, Predictor, safe_bound
from multibrain_core.methods.weighting.selector import Steps, select, solve
from multibrain_core.numerics.moments import Moments
from multibrain_core.privacy.policy import OPEN, Policy
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.statistics.base import Stack
from multibrain_core.statistics.gradients.selector import (
    SelectorGradient,
    WeightedGradient,
    WeightedResiduals,
)
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_simulations.cohort import generate


def objective_of(federation, steps=1):
    """The objective, the selector after these steps of the first stage, and the pooled fit."""
    sources, start = federation.sources, federation.fit(pooled)
    moments = Moments.pool(federation.finish(sources.by_group(SecondMoments())))
    selection, scores, _ = federation.finish(
        select(sources, sources.target_sites[0], Steps(steps, 0, 0))
    )
    return Objective(selection, Predictor.of(start, moments, sources)), scores, start


def weights_of(x, scores, federation):
    bound = safe_bound(federation.sources)
    weights = np.exp(bound * np.tanh(POWER * (x @ scores[:-1] + scores[-1]) / bound))
    return weights / weights.mean()


def test_the_first_stage_is_logistic_regression_on_the_pooled_rows():
    federation = linear_sites([150] * 3 + [60], target_sites=1, policy=OPEN)
    objective, scores, _ = objective_of(federation, 40)
    penalty = objective.selection.prior.precision[0, 0]
    peer = LogisticRegression(C=1 / penalty, tol=1e-12, solver="newton-cg")
    peer.fit(np.vstack(federation.xs), np.arange(510) >= 450)
    np.testing.assert_allclose(scores[:-1], peer.coef_[0], atol=1e-6)
    assert scores[-1] + np.log(60 / 450) == pytest.approx(peer.intercept_[0], abs=1e-6)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_second_stage_is_the_weighted_fit_on_the_pooled_rows(classes):
    federation = linear_sites(
        [150] * 3 + [60], classes=classes, target_sites=1, centre=0.4, scale=3, policy=OPEN
    )
    objective, scores, start = objective_of(federation, 6)
    scores, coefficients = federation.finish(solve(objective, scores, Steps(6, 40, 0)))
    model = Predictor.linear(coefficients, start, federation.sources.target)
    x, y = np.vstack(federation.xs[:-1]), np.concatenate(federation.ys[:-1])
    weights = weights_of(x, scores, federation)
    if classes:
        peer = LogisticRegression(C=1 / start.penalty, tol=1e-12, solver="newton-cg")
        found, expected = model.predict(x), peer.fit(x, y, weights).predict_proba(x)
    else:
        found, expected = model.predict(x)[:, 0], Ridge(start.penalty).fit(x, y, weights).predict(x)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    size = weights.sum() ** 2 / np.sum(weights**2)
    assert objective.effective_sizes[scores.tobytes()] == pytest.approx(size)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("spread", [0.1, 1.0])
def test_the_joint_gradient_by_finite_differences(classes, spread):
    """At the larger spread many scores lie beyond the bound."""
    federation = linear_sites(
        [150] * 3 + [40], 4, classes, target_sites=1, covariates=1, policy=OPEN
    )
    objective, *_ = objective_of(federation)
    scores = np.random.default_rng(0).normal(0, spread, 4) + spread
    point = np.append(scores, objective.predictor.coefficients + 0.1)
    loss, gradient = federation.finish(objective.joint(point))
    assert np.isfinite(loss)
    expected = approx_fprime(point, lambda at: federation.finish(objective.joint(at))[0], 1e-7)
    np.testing.assert_allclose(gradient, expected, atol=1e-4)


def test_the_joint_stage_lowers_the_joint_loss():
    federation = linear_sites([150] * 3 + [60], target_sites=1, policy=OPEN)
    objective, scores, _ = objective_of(federation, 20)
    points = [federation.finish(solve(objective, scores, Steps(20, 20, n))) for n in (0, 6)]
    two_stage, joint = (federation.finish(objective.joint(np.append(*at))) for at in points)
    assert joint[0] < two_stage[0]
    assert np.linalg.norm(joint[1]) < 0.1 * np.linalg.norm(two_stage[1])


def parabola(*target_site_means):
    rng = np.random.default_rng(0)
    xs = [rng.normal(0, 1, (200, 1)) for _ in range(3)]
    xs += [rng.normal(mean, 0.5, (100, 1)) for mean in target_site_means]
    ys = [x[:, 0] ** 2 + x[:, 0] + rng.normal(0, 0.3, len(x)) for x in xs]
    return Federation(xs, ys, target_sites=len(target_site_means))


def test_each_target_gets_the_line_that_fits_where_its_people_are():
    federation = parabola(-1, 1)
    model = federation.fit(selector)
    left, right = (model.adapt(federation.sample(site)).linear.weights.item() for site in (3, 4))
    assert left + 0.5 < model.linear.weights.item() < right - 0.5
    assert 100 < model.summary()["smallest effective size"] < 550
    assert model.summary()["sites fitted jointly"] == 2


def test_a_target_like_the_sources_leaves_the_weights_near_one():
    assert parabola(0).fit(selector).summary()["smallest effective size"] > 590


def test_another_site_gets_the_pooled_fit_and_is_told():
    federation = parabola(1)
    model, known = federation.fit(selector), federation.sample(3)
    other = replace(known, site="elsewhere")
    expected = federation.fit(pooled).predict(other.x)
    np.testing.assert_array_equal(model.adapt(other).predict(other.x), expected)
    assert "pooled" in model.adapt(other).remarks(other)[0]
    assert not model.adapt(known).remarks(known)


@given(st.floats(0.1, 3), st.floats(0.01, 100), st.integers(0, 60))
def test_the_declared_effective_size_holds_for_any_data(bound, slope, high):
    x = np.where(np.arange(60) < high, 1.0, -1.0)[:, None]
    statistic = WeightedGradient(
        selector=[[slope, 0]],
        bound=bound,
        power=1,
        coefficients=[[[0], [0]]],
        joint=False,
        effective_n=60,
    )
    total = statistic.compute(Federation([x], [np.ones(60)]).source(0))
    assert total.weight**2 / total.squared_weight >= statistic.effective_size(60) - 1e-9


def test_a_target_sites_column_that_is_about_a_few_people_adds_nothing_of_theirs():
    target_site = linear_sites([30], 2).sample(0)
    target_site.x[:, 0] = np.where(np.arange(30) < 2, 5.0, 0)
    total = SelectorGradient(selector=np.zeros((1, 3)), bound=2, log_odds=[-2]).compute(target_site)
    assert total.gradient[0, 0] == 0
    assert total.gradient[0, 1] != 0


def test_gradients_are_too_coarse_to_show_one_persons_small_change():
    sample = linear_sites([80], classes=2).source(0)
    nudged = replace(sample, x=sample.x + 1e-3 * (np.arange(80) == 0)[:, None])
    shared = {"selector": np.full((1, 7), 0.2), "bound": 2}
    selecting = SelectorGradient(**shared, log_odds=[-1])
    weighted = WeightedGradient(
        **shared, power=0.5, coefficients=np.full((1, 7, 1), 0.3), joint=True, effective_n=80
    )

    def released(sample):
        total = weighted.compute(sample)
        return np.vstack(
            [selecting.compute(sample).gradient, total.gradient[0].T, *total.in_selector]
        )

    np.testing.assert_array_equal(released(sample)[:, :-1], released(nudged)[:, :-1])
    exact = released(replace(sample, policy=OPEN))
    assert np.abs(released(sample) - exact).max() <= 0.5
    assert np.all(exact != released(replace(nudged, policy=OPEN)))


def test_no_gradient_is_asked_for_where_the_errors_fall_on_a_few_people():
    federation = linear_sites([100] * 4, 2, target_sites=1)
    objective, *_ = objective_of(federation)
    federation.ys[0][0] += 1000
    federation.asked.clear()
    loss, *_ = federation.finish(objective.prediction(np.zeros(3), np.zeros((3, 1))))
    assert loss == np.inf
    assert [type(question.statistic) for question in federation.asked] == [WeightedResiduals]


@given(st.floats(0, 100), st.floats(0, 30), st.integers(1, 4))
def test_the_steps_stay_within_both_allowances(vectors, target_site_vectors, columns):
    steps = Steps.within(vectors, target_site_vectors, columns)
    assert steps.selector + steps.predictor * columns + steps.joint * (3 + columns) <= vectors
    assert steps.selector + steps.joint <= target_site_vectors


def test_too_few_sources_to_weight_give_the_pooled_fit():
    federation = linear_sites([30, 30], 2, target_sites=1, policy=Policy(min_subjects=30))
    assert not federation.fit(selector).fits


@pytest.mark.parametrize("study", [age_study, diagnosis_study])
@pytest.mark.slow
def test_the_gate_admits_all_that_it_asks_of_small_sites_and_a_small_target(study, tmp_path):
    study = study(methods=["selector"], covariates=["sex"])
    tables = generate([70, 60, 60, 50, 40, 12, 10, 10], regions=5).tables
    tables["site07"] = tables["site07"].drop(columns=study.target)
    finished = run(study, tables, tmp_path)
    assert list(finished.model("selector").fits) == ["site07"]
    assert len(finished.table("site07", "selector", "predictions")) == 10


@pytest.mark.parametrize("classes", [0, 3])
def test_stacking_the_target_sites_changes_no_fit_and_keeps_the_requests_few(classes, monkeypatch):
    stacked, apart = (
        linear_sites([200] * 6 + [40, 50, 60], classes=classes, target_sites=3, policy=OPEN)
        for _ in range(2)
    )
    fits = stacked.fit(selector).fits
    monkeypatch.setattr(selector, "stacking", together)
    for site, alone in apart.fit(selector).fits.items():
        np.testing.assert_allclose(fits.pop(site).linear.weights, alone.linear.weights, atol=1e-10)
    assert not fits

    def stacks(federation):
        return sum(isinstance(question.statistic, Stack) for question in federation.asked)

    assert stacks(stacked) <= stacks(apart) / 2.5


def test_a_target_site_adds_to_its_own_layer_alone():
    sample = linear_sites([30], 2).sample(0)
    statistic = SelectorGradient(selector=np.eye(3), bound=2, log_odds=[-1, -2, -3])
    second = SelectorGradient(selector=[[0, 1, 0]], bound=2, log_odds=[-2]).compute(sample)
    for found, (expected,) in zip(statistic.compute_as_target(sample, 1), second, strict=True):
        np.testing.assert_array_equal(found, [0 * expected, expected, 0 * expected])


def test_the_gate_holds_each_layer_to_one_target_site_and_charges_for_all(tmp_path):
    tables = generate([30] * 3 + [20, 20], regions=3).tables
    for site in ("site03", "site04"):
        del tables[site]["age"]
    ready = prepare(age_study(methods="selector"), tables, tmp_path)
    source, *_, one, other = ready.plan.parts

    def answers(layers, *target_sites):
        asked = SelectorGradient(selector=np.zeros((layers, 4)), bound=1, log_odds=[0] * layers)
        return ready.answers(asked, Roster(groups=ready.plan.groups, target_sites=target_sites))

    for named in (one,), (one, one), (one, source), (one, other.replace(people=99)):
        assert answers(2, *named) == {Refusal.OUTSIDE}
    assert answers(1, one, other) == answers(6) == {Refusal.OUTSIDE}
    # The 90 sources have 45 vectors, and a target site has 10.
    assert [answers(2, one, other) for _ in range(10)] == [{None}] * 10
    assert [answers(5) for _ in range(6)] == [{None}] * 5 + [{Refusal.RANK}]
    with pytest.raises(ValueError, match="same number of layers"):
        SelectorGradient(selector=np.zeros((1, 4)), bound=1, log_odds=[0, 0])
