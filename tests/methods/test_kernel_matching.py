import numpy as np
import pytest
from helpers import diagnosis_study, run
from scipy.optimize import approx_fprime, minimize, minimize_scalar

from benchmarks.accuracy.clustered import clusters_in_own_features, trial
from benchmarks.samples import sample_of
from multibrain_core.data.kernels import laplacian, neighbour_graph, squared_distances
from multibrain_core.data.sample import Target
from multibrain_core.methods.geometric.kernel_matching import (
    RIDGE,
    SMOOTHING,
    KernelMatching,
    SourceKernel,
)
from multibrain_simulations.cohort import generate

METHOD = "kernel-matching"
PLACES = np.array([[0.0, 0], [2, 0], [7, 1]])
"""Three classes, no two pairs of which are equally far apart."""


def graph_of(rows):
    return neighbour_graph(squared_distances(rows, rows))


@pytest.fixture
def problem():
    """A source's prototypes, and a site that has the same classes in five other features."""
    rng = np.random.default_rng(0)
    classes, y = np.arange(6) % 3, np.arange(30) % 3
    points = PLACES[classes] + rng.normal(0, 0.3, (6, 2))
    source = SourceKernel.of(
        squared_distances(points, points), np.eye(3)[classes], np.arange(10.0, 16)
    )
    rows = (PLACES[y] + rng.normal(0, 0.3, (30, 2))) @ np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    matching = 0.5 * rng.dirichlet(np.ones(6), 30) + 0.5 * np.eye(6)[y]
    return source, rows - rows.mean(axis=0), y, matching, points


def test_gains_are_the_slope_of_the_kernels_mismatch_at_the_best_scale(problem):
    source, rows, _, matching, _ = problem
    weights = np.random.default_rng(1).dirichlet(np.ones(30))
    factor = source.factor - weights @ matching @ source.factor
    target = (rows @ rows.T) * (1 - np.eye(30))

    def mismatch(entries, scale):
        joint = weights[:, None] * entries.reshape(30, 6)
        gaps = target[:, :, None, None] - scale * (factor @ factor.T)
        return np.einsum("ij,kl,ikjl", joint, joint, gaps**2)

    scale = minimize_scalar(lambda scale: mismatch(matching, scale)).x
    slopes = approx_fprime(matching.ravel(), mismatch, 1e-7, scale).reshape(30, 6)
    gains = source.gains(matching, rows, weights[:, None])
    assert scale > 0
    assert np.ptp(gains, axis=1).min() > 0.1
    assert np.ptp(gains + slopes / (2 * scale * weights[:, None]), axis=1).max() < 1e-3


def test_the_predictor_minimises_error_norm_and_roughness_on_both_graphs(problem):
    source, rows, _, matching, points = problem
    y = source.classes[:, 0]

    def predictor(slopes):
        return source.factor @ slopes + source.shares @ y

    def loss(slopes):
        f = predictor(slopes)
        here = (matching @ f) @ laplacian(graph_of(rows)) @ (matching @ f) / 30
        there = f @ laplacian(graph_of(points)) @ f / 6
        return source.shares @ (f - y) ** 2 + RIDGE * slopes @ slopes + SMOOTHING * (here + there)

    best = minimize(loss, np.zeros(source.factor.shape[1]), tol=1e-12).x
    ours = source.predictor(matching, graph_of(rows))[:, 0]
    np.testing.assert_allclose(ours, predictor(best), atol=1e-5)


def test_rows_are_on_the_simplex_labels_hold_and_a_class_without_one_is_found(problem):
    source, rows, y, _, _ = problem
    given = np.eye(3)[y] * np.isin(np.arange(30), [0, 2])[:, None]
    (matching,) = source.match(rows, graph_of(rows), given[None])
    assert matching.min() >= 0
    np.testing.assert_allclose(matching.sum(axis=1), 1)
    by_class = matching @ source.classes
    np.testing.assert_allclose(by_class[[0, 2]], given[[0, 2]])
    assert by_class[y == 1, 1].mean() > 2 * by_class[y != 1, 1].mean()


@pytest.mark.parametrize("labelled", [[], [0], [0, 3]])
def test_without_labels_of_two_classes_it_gives_rates_and_says_so(problem, labelled):
    source, rows, y, _, _ = problem
    model = KernelMatching(rates=np.array([0.2, 0.3, 0.5]), sources=(source,))
    sample = sample_of("new", Target(classes=("a", "b", "c")), rows, y.astype(float))
    adapted = model.adapt(sample.with_labels(labelled))
    predictions = adapted.predict(rows)
    assert not np.ptp(predictions, axis=0).any()
    assert np.allclose(predictions, model.rates) == (not labelled)
    assert "not used" in adapted.remarks(sample)[0]


@pytest.mark.slow
def test_it_beats_the_labels_alone_across_different_features():
    trials = [trial(METHOD, clusters_in_own_features(seed)) for seed in range(3)]
    alone, error, claimed, right = np.mean(trials, axis=0)
    assert error < 0.6 * alone
    assert claimed == pytest.approx(right, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True], ids=["shared", "own"])
@pytest.mark.parametrize("sizes", [[90, 80], [16] * 20], ids=["2 sites", "20 small sites"])
def test_any_federation_with_a_site_of_one_class_and_a_target_of_one(own, sizes, tmp_path):
    tables = generate({**{f"s{i}": n for i, n in enumerate(sizes)}, "one": 1}, regions=8).tables
    tables["s0"] = tables["s0"].assign(diagnosis="control")
    tables["one"] = tables["one"].drop(columns="diagnosis")
    settings = {"own_features": own, "covariates": "age", "validation": {"labels": 8}}
    done = run(diagnosis_study(methods=METHOD, **settings), tables, tmp_path)
    assert done.scores(METHOD).loss < 1.1 * done.scores("mean").loss
    assert done.model(METHOD).logits is None
    assert 0 < done.table("one", METHOD, "predictions").p_patient.item() < 1
