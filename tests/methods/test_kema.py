from dataclasses import replace

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, run
from scipy.linalg import block_diag, eigh, null_space
from sklearn.decomposition import KernelPCA

from benchmarks.generated.clustered import clusters_in_own_features, curve_in_own_features, trial
from benchmarks.samples import sample_of
from multibrain_core.data.kernels import KernelMap, laplacian, smooth_basis
from multibrain_core.data.sample import Target
from multibrain_core.methods.geometric.alignment import LABEL_WEIGHT, align
from multibrain_core.methods.geometric.kema import Block
from multibrain_core.statistics.sums.kernel_moments import KernelMoments, private_values
from multibrain_simulations.cohort import generate

OWN = {"methods": "kema", "own_features": True, "validation": {"labels": 8}}


def site(counts, features, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(3), counts)
    own = rng.normal(size=(len(y), features)) + rng.normal(size=(3, features))[y]
    return sample_of("a", Target(classes=("a", "b", "c")), own[:, :0], y.astype(float), own=own)


def test_the_components_are_scikit_learns():
    sample = site([10, 10, 10], 5)
    ours, new = KernelMap.principal(sample, 6), site([2, 2, 2], 5, seed=1).own
    peer = KernelPCA(6, kernel="rbf", gamma=1 / ours.width).fit(sample.own / ours.unit)
    np.testing.assert_allclose(
        np.abs(ours(new)), np.abs(peer.transform(new / ours.unit)), atol=1e-9
    )


def test_the_basis_is_white_and_its_roughness_is_kernel_norm_plus_graph_variation():
    sample = site([15, 15, 15], 5)
    basis, roughness = smooth_basis(sample, 10)
    values = np.column_stack([basis(sample.own), np.ones(45)])
    np.testing.assert_allclose(values.T @ values / 45, np.eye(11), atol=1e-9)
    distances = np.sum((basis.landmarks[:, None] - basis.landmarks) ** 2, axis=2)
    norm = basis.weights.T @ np.exp(-distances / basis.width) @ basis.weights
    variation = (values.T @ laplacian(basis.graph(sample.own)) @ values)[:-1, :-1]
    expected = 5 * (norm / np.trace(norm) + variation / np.trace(variation))
    np.testing.assert_allclose(np.diag(roughness), expected, atol=1e-5)


def test_class_sums_solve_the_dense_eigenproblem_on_pooled_rows():
    samples = [site([12, 20, 10], 4), site([15, 0, 18], 7, 1), site([0, 25, 0], 3, 2)]
    released = [KernelMoments().compute(sample) for sample in samples]
    values, centres = align(released, [np.eye(3)[s.labels.astype(int)] for s in released], 2)

    y, private = np.concatenate([s.y for s in samples]), list(map(private_values, samples))
    basis = block_diag(*(np.column_stack([np.ones(len(v)), v]) for v, _ in private))
    roughness = np.concatenate([np.append(0, r) * len(v) for v, r in private])
    same = (y[:, None] == y) / np.sum(y[:, None] == y, axis=1)
    cost = (1 - LABEL_WEIGHT) * np.diag(roughness) + LABEL_WEIGHT * basis.T @ laplacian(
        same
    ) @ basis
    total = basis.T @ laplacian(np.full_like(same, 1 / len(y))) @ basis
    centred = null_space(basis.sum(axis=0, keepdims=True))
    expected, vectors = eigh(centred.T @ cost @ centred, centred.T @ total @ centred)
    z = basis @ centred @ vectors[:, :2] * np.sqrt(len(y))
    means = np.array([z[y == c].mean(axis=0) for c in range(3)])
    np.testing.assert_allclose(values, expected[:2], atol=1e-9)
    np.testing.assert_allclose(centres * np.sign(centres[0] * means[0]), means, atol=1e-8)


def test_a_block_is_a_gaussian_regression_and_leaves_labels_out_exactly():
    rng = np.random.default_rng(0)
    design, places, variances = rng.normal(size=(6, 9)), rng.normal(size=6), rng.random(9)
    block = Block.solve(design, places, variances)
    dual = np.linalg.solve(design * variances @ design.T + np.eye(6), places)
    np.testing.assert_allclose(block.coefficients, variances * (dual @ design))
    refits = [
        Block.solve(np.delete(design, i, 0), np.delete(places, i), variances) for i in range(6)
    ]
    np.testing.assert_allclose(block.without_each(design, places), [r.coefficients for r in refits])


def test_a_site_releases_no_small_class_or_bin_and_few_functions():
    assert not any(field.size for field in KernelMoments().compute(site([30, 20, 3], 5)))
    numeric = replace(site([13, 13, 13], 5), target=Target(), y=np.arange(39.0) // 7)
    people, _, sums, _ = KernelMoments().compute(numeric)
    assert people.tolist() == [13] * 3
    assert 0 < sums.shape[1] < 39 / 3
    assert not KernelMoments().compute(replace(numeric, y=np.eye(39)[0])).people.size


def test_no_function_is_about_one_outlier():
    sample = site([20, 20, 20], 5)
    sample.own[0] += 30
    assert np.max(smooth_basis(sample, 19)[0](sample.own) ** 2) > 60 / 2
    assert np.max(private_values(sample)[0] ** 2) <= 60 / 2


@pytest.mark.parametrize("case", [clusters_in_own_features, curve_in_own_features])
@pytest.mark.slow
def test_it_beats_the_labels_alone_across_different_features(case):
    alone, error, claimed, right = np.mean([trial("kema", case(seed)) for seed in range(3)], axis=0)
    assert error < 0.9 * alone
    assert claimed == pytest.approx(right, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("study", [age_study, diagnosis_study])
@pytest.mark.parametrize("sizes", [[90, 80], [16] * 20], ids=["2 sites", "20 small sites"])
def test_any_federation_and_targets_without_labels_or_of_one(study, sizes, tmp_path):
    tables = generate({**{f"s{i}": n for i, n in enumerate(sizes)}, "blind": 20, "one": 1}).tables
    study = study(**OWN, covariates="sex", levels={"sex": ["F", "M"]}, export="latent")
    tables["s0"] = tables["s0"].assign(diagnosis="control").iloc[:, :-5]
    tables["blind"] = tables["blind"].drop(columns=study.target)
    done = run(study, tables, tmp_path)
    assert done.scores("kema").loss < 1.1 * done.scores("mean").loss
    assert done.model("kema").basis is None
    assert done.table("blind", "kema", "predictions").equals(
        done.table("blind", "mean", "predictions")
    )
    assert "no labels" in (done.folder / "sites/blind/notes.txt").read_text()
    assert len(done.table("one", "kema").dropna()) == 1
