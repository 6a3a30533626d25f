from pathlib import Path

import numpy as np
import pytest
from helpers import diagnosis_study, run
from sklearn.linear_model import Ridge

from benchmarks.accuracy import office
from benchmarks.generated.clustered import clusters_in_own_features, trial
from benchmarks.samples import sample_of
from multibrain_core.data.kernels import centred, squared_distances
from multibrain_core.data.sample import Target
from multibrain_core.methods.geometric import kernel_matching
from multibrain_core.methods.geometric.kernel_matching import (
    RIDGE,
    KernelMatching,
    SourceKernel,
)
from multibrain_core.methods.model_file import ModelFile
from multibrain_simulations.cohort import generate

METHOD = "kernel-matching"
PLACES = np.array([[0.0, 0], [2, 0], [7, 1]])
"""Three classes, no two pairs of which are equally far apart."""


@pytest.fixture
def problem():
    """A source's prototypes, and a site that has the same classes in five other features."""
    rng = np.random.default_rng(0)
    classes, y = np.arange(12) % 3, np.arange(30) % 3
    points = PLACES[classes] + rng.normal(0, 0.3, (12, 2))
    source = SourceKernel.of(
        squared_distances(points, points), np.eye(3)[classes], np.arange(10.0, 22)
    )
    rows = (PLACES[y] + rng.normal(0, 0.3, (30, 2))) @ np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    return source, rows - rows.mean(axis=0), y


def test_distances_are_to_scikit_learns_ridge_regression_on_the_match(problem):
    source, rows, y = problem
    weights, matched = np.random.default_rng(1).random(30), source.factor[y]
    ours = source.distances(rows, matched, weights[:, None])

    def images(rows):
        return Ridge(RIDGE, fit_intercept=False).fit(matched, rows, weights).predict(source.factor)

    for i, row in enumerate(rows):
        others = images(rows * (np.arange(30) != i)[:, None])
        np.testing.assert_allclose(ours[i], np.sum(images(rows) ** 2, axis=1) - 2 * others @ row)


def test_the_match_is_a_submatrix_like_the_sites_kernel_and_labels_hold(problem):
    source, rows, y = problem
    given = np.eye(3)[y] * (np.arange(30) < 4)[:, None]
    given[3] = given[1]  # A wrong label.
    (chosen,) = source.match(rows, given[None])
    np.testing.assert_array_equal(source.classes[chosen[:4]], given[:4])
    np.testing.assert_array_equal(source.classes[chosen[4:]].argmax(axis=1), y[4:])
    submatrix = centred((source.factor @ source.factor.T)[np.ix_(chosen, chosen)])
    assert np.corrcoef(submatrix.ravel(), (rows @ rows.T).ravel())[0, 1] > 0.85


def test_a_source_whose_classes_do_not_differ_gives_little_confidence(problem):
    _, rows, y = problem
    points = np.random.default_rng(0).normal(size=(90, 30))
    source = SourceKernel.of(
        squared_distances(points, points), np.eye(3).repeat(30, 0), np.ones(90)
    )
    sample = sample_of("new", Target(classes=("a", "b", "c")), rows, y.astype(float))
    adapted = KernelMatching(rates=np.ones(3) / 3, sources=(source,)).adapt(
        sample.with_labels([0, 1, 2])
    )
    assert adapted.predict(rows).max() < 0.4


def accuracy(target, change=lambda model: model):
    """In a domain of Office-Caltech10 with 3 labels a class, from a third of Amazon."""
    (x, y), (new, truth) = (each[::3] for each in office.domain("A")), office.domain(target)
    source = SourceKernel.of(squared_distances(x, x), np.eye(10)[y], np.ones(len(y)))
    model = change(KernelMatching(rates=np.full(10, 0.1), sources=(source,)))
    sample = sample_of("new", Target(classes=office.CLASSES), new, truth.astype(float))
    draws = office.draws(target, labelled=True)
    adapted = (model.adapt(sample.with_labels(np.flatnonzero(given))) for given in draws)
    return np.mean([each.predict(new).argmax(axis=1) == truth for each in adapted])


@pytest.mark.slow
def test_the_sources_geometry_helps(data):
    uninformed = [accuracy("C", change) for change in (office.equidistant, office.renamed)]
    assert accuracy("C") > max(uninformed) + 0.02


@pytest.mark.slow
def test_the_turns_help(data, monkeypatch):
    whole = accuracy("W")
    monkeypatch.setattr(kernel_matching, "TURNS", 1)
    assert whole > accuracy("W") + 0.02


@pytest.mark.parametrize("labelled", [[], [0], [0, 3]])
def test_without_labels_of_two_classes_it_gives_rates_and_says_so(problem, labelled):
    source, rows, y = problem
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


def test_a_stored_model_adapts_to_labels_as_the_release_that_wrote_it_did():
    file = ModelFile.load(Path(__file__).parents[1] / f"stored/0.1.0/diagnosis/models/{METHOD}.npz")
    y = np.arange(30.0) % 2
    x = np.random.default_rng(0).normal(size=(30, 5)) + y[:, None]
    sample = sample_of("new", file.space.target, x, y).with_labels(np.arange(8))
    then = [0.0072359, 0.9876883, 0.1415817, 0.9775321]  # From the code of 0.1.0.
    assert file.fitted.model.adapt(sample).predict(x)[-4:, 1] == pytest.approx(then, abs=1e-6)
