"""`mixture-regression` on sources that hold a second relation."""

from dataclasses import replace

import numpy as np
import pytest
from in_memory import Federation, linear_sites
from scipy.stats import norm

from benchmarks.generated.shifts import contamination, errors
from multibrain_core.methods.baselines import pooled
from multibrain_core.methods.weighting import mixture_regression
from multibrain_core.privacy.policy import OPEN, Policy
from multibrain_core.statistics.gradients.mixture import MixtureSums

USUAL, OTHER = np.array([1.0, -1, 0.5, 0, 0]), np.array([-1.0, 0, 1, 1, 0])


def contaminated(shares, distance=3.0, people=300, **settings):
    """The last site is a target."""
    rng, xs, ys = np.random.default_rng(0), [], []
    for share in shares:
        stray = rng.random(people) < share
        xs.append(
            x := rng.normal(size=(people, 5)) + distance * np.outer(stray, np.ones(5)) / 5**0.5
        )
        ys.append(np.where(stray, x @ OTHER, x @ USUAL) + rng.normal(0, 0.3, people))
    return Federation(xs, ys, target_sites=1, **settings)


def steps(sites):
    return [q.statistic for q in sites.asked if isinstance(q.statistic, MixtureSums)]


def log_likelihood(mixture, x, y):
    """Person by person, from the densities."""
    density = 0
    for family, component in np.ndindex(2, 2):
        mean, (*weights, intercept) = (
            mixture.means[family, component],
            mixture.coefficients[:, family],
        )
        scans = norm.pdf(x @ mixture.directions, mean, np.sqrt(mixture.variances)).prod(axis=1)
        labels = norm.pdf(y, x @ weights + intercept, np.sqrt(mixture.noise[family]))
        density += mixture.proportions[family, component] * scans * labels
    return np.log(density).sum()


@pytest.mark.parametrize("policy", [OPEN, Policy()])
def test_the_penalised_likelihood_never_falls(policy):
    sites = contaminated([0.3, 0.3, 0.3, 0], policy=policy)
    model = sites.fit(mixture_regression)
    x, y = np.vstack(sites.xs[:3]), np.concatenate(sites.ys[:3])
    precision = model.linear.penalty / model.linear.noise_variance
    values = [
        log_likelihood(mixture, x, y) - precision * np.sum(mixture.coefficients[:-1] ** 2) / 2
        for mixture in (*(step.mixture for step in steps(sites)), model.mixture)
    ]
    assert len(values) > 4
    assert np.diff(values).min() >= 0
    assert values[-1] > values[0] + 500


@pytest.mark.parametrize(("share", "relation"), [(0, USUAL), (1, OTHER)])
def test_the_targets_family_is_found_and_the_other_ignored(share, relation):
    sites = contaminated([0.3, 0.3, 0.3, share])
    model = sites.fit(mixture_regression)
    assert model.summary()["share of the larger family"] == pytest.approx(0.7, abs=0.05)
    np.testing.assert_allclose(model.linear.weights[:, 0], USUAL, atol=0.1)
    np.testing.assert_allclose(
        model.adapt(sites.sample(3)).linear.weights[:, 0], relation, atol=0.15
    )
    assert np.abs(sites.fit(pooled).weights[:, 0] - relation).max() > 0.4


def test_labels_choose_the_family_where_the_scans_cannot():
    sites = contaminated([0.3, 0.3, 0.3, 1], distance=0, policy=OPEN)
    model, few = sites.fit(mixture_regression), sites.sample(3, labels=8).only(np.arange(8))
    np.testing.assert_allclose(model.adapt(few).linear.weights[:, 0], OTHER, atol=0.15)
    lone = model.adapt(replace(few, y=few.y * np.nan).only(np.arange(1)))
    assert 0.1 < lone.families.max() < 0.9


def test_families_far_apart_are_softened_until_enough_people_are_in_doubt():
    sites = contaminated([0.4, 0.4, 0.4, 0], distance=25)
    model = sites.fit(mixture_regression)
    assert steps(sites)[-1].sharpness < 1
    for step in steps(sites):
        shares = np.vstack([step.responsibilities(sites.source(s)).sum(axis=2) for s in range(3)])
        doubt = shares.prod(axis=1)
        assert doubt.sum() ** 2 / np.sum(doubt**2) >= 10
    np.testing.assert_allclose(model.adapt(sites.sample(3)).linear.weights[:, 0], USUAL, atol=0.3)


def test_without_room_for_a_step_it_is_pooled():
    sites = linear_sites([9, 9, 9, 5], dimensions=1, target_sites=1)
    model, x = sites.fit(mixture_regression).adapt(sites.sample(3)), sites.xs[3]
    assert not steps(sites)
    np.testing.assert_array_equal(model.predict(x), sites.fit(pooled).predict(x))


@pytest.mark.slow
def test_it_beats_pooled_on_contaminated_sources():
    theirs, ours = errors("mixture-regression", contamination(0))
    assert ours < 0.8 * theirs
