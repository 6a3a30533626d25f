import numpy as np
import pytest
from helpers import diagnosis_study, run
from scipy.optimize import approx_fprime
from scipy.stats import entropy

from benchmarks.accuracy import office
from benchmarks.generated.clustered import lost_markers, trial
from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.methods.geometric.discriminative_clusters import (
    DOMAIN_WEIGHT,
    DiscriminativeClusters,
    learn,
    objective,
)
from multibrain_core.methods.geometric.prototypes import Points
from multibrain_simulations.cohort import generate

METHOD = "discriminative-clusters"


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    classes = np.eye(3)[np.arange(9) % 3]
    means = rng.normal(size=(9, 4)) + 2 * classes @ np.eye(3, 4)
    points = Points(people=rng.integers(1, 20, 9), classes=classes, means=means, within=np.eye(4))
    return rng.normal(0, 0.4, (4, 2)), points, rng.normal(0.5, 1.5, (12, 4))


def test_the_objective_is_the_papers_two_informations(problem):
    projection, points, x = problem
    z = np.vstack([points.means, x]) @ projection
    shares = np.append(points.people / points.people.sum(), np.full(12, 1 / 12))

    def information(pickers, candidates, labels):
        posteriors = []
        for i in pickers:
            odds = [shares[j] * np.exp(-np.sum((z[i] - z[j]) ** 2)) * (i != j) for j in candidates]
            posteriors.append(np.average(labels, axis=0, weights=odds))
        weights = shares[pickers] / shares[pickers].sum()
        return entropy(weights @ posteriors) - weights @ entropy(posteriors, axis=1)

    of_class = information(range(9, 21), range(9), points.classes)
    of_domain = information(range(21), range(21), np.repeat(np.eye(2), [9, 12], axis=0))
    assert objective(*problem)[0] == pytest.approx(of_class - DOMAIN_WEIGHT * of_domain)


def test_the_gradient_equals_finite_differences(problem):
    projection, points, x = problem
    slopes = approx_fprime(projection.ravel(), lambda v: objective(v.reshape(4, 2), points, x)[0])
    np.testing.assert_allclose(objective(*problem)[1].ravel(), slopes, atol=1e-6)


def test_learning_raises_the_objective_at_a_fixed_trace(problem, monkeypatch):
    _, points, x = problem
    learned = learn(points, x)
    monkeypatch.setattr("multibrain_core.methods.geometric.discriminative_clusters.STEPS", 0)
    start = learn(points, x)
    assert np.sum(learned**2) == pytest.approx(np.sum(start**2))
    assert objective(learned, points, x)[0] > objective(start, points, x)[0] + 0.05


def test_one_subject_keeps_the_metric_and_a_label_becomes_a_point(problem):
    _, points, x = problem
    model = DiscriminativeClusters.of(points)
    sample = sample_of("new", Target(classes=("a", "b", "c")), x[:1], np.array([2.0]))
    blind = model.adapt(sample.with_labels([]))
    np.testing.assert_array_equal(blind.predict(x), model.predict(x))
    assert "not adapted" in blind.remarks(sample)[0]
    assert model.adapt(sample).predict(x[:1])[0, 2] > model.predict(x[:1])[0, 2]


@pytest.mark.slow
def test_it_beats_pooled_where_a_site_has_lost_some_markers():
    pooled, error, claimed, right = np.mean([trial(METHOD, lost_markers(s)) for s in range(3)], 0)
    assert error < pooled / 2
    assert claimed == pytest.approx(right, abs=0.07)


@pytest.mark.parametrize("sizes", [[90, 80], [25] * 20], ids=["2 sites", "20 small sites"])
@pytest.mark.slow
def test_any_federation_with_a_site_of_one_class_and_a_target_of_one(sizes, tmp_path):
    tables = generate([*sizes, 1], regions=10, seed=1).tables
    *_, new = tables
    tables["site00"] = tables["site00"].query("diagnosis == 'control'")
    tables[new] = tables[new].drop(columns="diagnosis")
    done = run(diagnosis_study(methods=METHOD, covariates="age", export="latent"), tables, tmp_path)
    assert done.scores(METHOD).loss < done.scores("mean").loss
    assert 0 < done.table(new, METHOD, "predictions").p_patient.item() < 1


@pytest.mark.usefixtures("data")
def test_the_nearest_neighbour_reproduces_the_published_office_caltech_table():
    cells = office.accuracies(office.nearest_neighbour)
    np.testing.assert_allclose(cells, office.PUBLISHED, atol=0.05)
