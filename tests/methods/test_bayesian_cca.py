import numpy as np
import pytest
from cca_zoo.probabilistic import GFA
from in_memory import Federation, linear_sites
from scipy.linalg import subspace_angles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from multibrain_core.data.sample import Target
from multibrain_core.errors import FitError
from multibrain_core.methods import bayesian_cca
from multibrain_core.models.calibration import Calibration
from multibrain_core.numerics.factor_analysis import Factors, analyse, infer


def planted(people, widths, pattern, seed=0):
    """Views with unit noise and their loadings. `pattern` says which view has which factor."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(people, len(pattern[0])))
    loadings = [
        rng.normal(size=(w, len(used))) * used for w, used in zip(widths, pattern, strict=True)
    ]
    views = [z @ each.T + rng.normal(size=(people, len(each))) for each in loadings]
    return [view - view.mean(axis=0) for view in views], loadings


def arguments(views, most, floor=1e-3):
    rows = np.hstack(views)
    return rows.T @ rows, len(rows), [v.shape[1] for v in views], [floor] * len(views), most


def active(factors):
    return np.array([view.relevance > 0.02 for view in factors.views])


@pytest.mark.parametrize(("seed", "floor"), [(0, 1e-3), (1, 1e-3), (2, 0.6)])
def test_no_step_lowers_the_bound(seed, floor):
    views, _ = planted(120, [9, 5, 1], [[1, 1, 1], [1, 1, 0], [1, 0, 0]], seed)
    factors = Factors.start(*arguments(views, 10, floor))

    def rotate():
        factors.rotate()
        factors.update_relevance()

    factors.sweep()
    bounds = [factors.bound()]
    steps = factors.update_loadings, factors.update_noise, rotate, factors.update_factors
    for step in [*steps, factors.drop_unused] * 60:
        step()
        bounds.append(factors.bound())
    assert np.diff(bounds).min() > -1e-7
    assert bounds[-1] > bounds[0] + 1
    assert factors.count < 10


@pytest.mark.parametrize("seed", range(4))
def test_planted_factors_their_number_and_their_views_are_recovered(seed):
    pattern = [[1, 1, 1, 0, 0], [1, 1, 0, 1, 0], [1, 0, 0, 0, 1]]
    views, loadings = planted(600, [14, 12, 10], pattern, seed)
    factors = analyse(*arguments(views, 15))
    assert factors.count == 5
    found, true = np.vstack([view.loadings for view in factors.views]), np.vstack(loadings)
    likeness = np.abs(np.corrcoef(true.T, found.T)[:5, 5:])
    assert likeness.max(axis=1).min() > 0.97
    np.testing.assert_array_equal(active(factors)[:, likeness.argmax(axis=1)], pattern)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_predictions_agree_with_cca_zoo():
    views, _ = planted(200, [10, 4], [[1, 1, 1], [1, 1, 0]])
    peer = GFA(n_components=3, max_iter=2500, random_state=0).fit(views)
    (image, other), noise = peer.weights_, np.mean(peer.posterior_samples_["noise_sd_0"] ** 2)
    expected = views[0] @ image @ np.linalg.solve(image.T @ image + noise * np.eye(3), other.T)
    factors = analyse(*arguments(views, 8))
    predicted = views[0] @ infer(factors.views[:1])[0] @ factors.views[1].loadings.T
    assert np.linalg.norm(predicted - expected) < 0.02 * np.linalg.norm(expected)


def test_with_private_factors_for_full_noise_the_shared_ones_span_classical_cca():
    """With this many people the priors vanish, and the fit is the maximum likelihood."""
    pattern = [[1, 1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 1, 1, 1]]
    views, _ = planted(50_000, [8, 7], pattern)
    factors = analyse(*arguments(views, 12))
    shared = active(factors).all(axis=0)
    assert shared.sum() == 2
    bases = [np.linalg.qr(view)[0] for view in views]
    left, _, right = np.linalg.svd(bases[0].T @ bases[1])
    variates = bases[0] @ left[:, :2], bases[1] @ right[:2].T
    for view, rows, canonical in zip(factors.views, views, variates, strict=True):
        assert subspace_angles(view.loadings[:, shared], rows.T @ canonical).max() < 0.02


def scanners(offset, seed=0, people=150):
    """A target along one direction, site offsets along another, and one factor of neither."""
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.normal(size=(16, 3)))[0].T
    ys = rng.normal(size=(6, people))
    offsets = offset * np.array([-1, 1, 1, -1, -1, 1])
    latents = [
        np.column_stack([2 * y, np.full(people, shift), rng.normal(0, 2, people)])
        for y, shift in zip(ys, offsets, strict=True)
    ]
    xs = [z @ directions + rng.normal(0, 0.5, (people, 16)) for z in latents]
    return Federation(xs, list(ys)), directions


@pytest.mark.parametrize("offset", [0, 2])
def test_variance_is_shared_out_as_it_was_generated(offset):
    summary = scanners(offset)[0].fit(bayesian_cca).summary()
    total = 4 + offset**2 + 4 + 16 * 0.25
    assert summary["factors"] == 2 + bool(offset)
    assert summary["variance due to target"] == pytest.approx(4 / total, abs=0.03)
    assert summary["variance due to site"] == pytest.approx(offset**2 / total, abs=0.03)
    assert summary["variance due to neither"] == pytest.approx(8 / total, abs=0.03)


def test_the_scanner_factor_loads_on_the_site_and_not_on_the_target():
    federation, directions = scanners(2)
    model = federation.fit(bayesian_cca)
    of_target, of_scanner, _ = np.abs(directions @ model.loadings["image"].mean).argmax(axis=1)
    assert abs(model.loadings["target"].mean[0, of_scanner]) < 0.05
    assert abs(model.loadings["target"].mean[0, of_target]) > 0.9
    sites = model.loadings["site"].mean[:, of_scanner]
    assert abs(np.corrcoef(sites, [-1, 1, 1, -1, -1, 1])[0, 1]) > 0.99
    coordinates = model.coordinates(federation.xs[0])
    assert abs(np.corrcoef(coordinates[:, of_target], federation.ys[0])[0, 1]) > 0.95


@pytest.mark.slow
def test_the_loadings_errors_are_as_large_as_stated():
    errors = []
    for seed in range(6):
        federation, directions = scanners(0, seed)
        image = federation.fit(bayesian_cca).loadings["image"]
        stray = image.mean - directions[::2].T @ directions[::2] @ image.mean
        errors.append(np.mean((stray / image.deviation)[:, :2] ** 2) * 16 / 14)
    assert np.mean(errors) == pytest.approx(1, abs=0.3)


def test_covariates_are_a_view_that_predicts():
    federation = linear_sites([100] * 7, signal=0, target_sites=1, covariates=1)
    federation.ys = [y + 2 * x[:, -1] for x, y in zip(federation.xs, federation.ys, strict=True)]
    model = federation.fit(bayesian_cca)
    assert list(model.loadings) == ["image", "covariates", "target", "site"]
    up, down = (model.predict(sign * np.eye(6))[:, 0] for sign in (1, -1))
    np.testing.assert_allclose((up - down) / 2, [0, 0, 0, 0, 0, 2], atol=0.2)


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_from_moments_are_those_of_linear_discriminant_analysis(classes):
    federation = linear_sites([400], classes=classes)
    kept = (federation.ys[0] > 0) | (np.arange(400) % 2 == 0)
    x, y = federation.xs[0][kept], federation.ys[0][kept]
    indicators, centred = np.eye(classes)[y], x - x.mean(axis=0)
    weights = np.linalg.lstsq(centred, indicators, rcond=None)[0]
    calibration = Calibration(
        centre=x.mean(axis=0),
        level=indicators.mean(axis=0),
        error=np.cov((indicators - centred @ weights).T, bias=True),
        site_share=0.1,
    )
    model = calibration.model(weights, Target(classes=tuple("abc"[:classes])))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)
    np.testing.assert_allclose(model.predict(x), expected, atol=2e-3)


def test_a_constant_target_is_a_failed_fit():
    federation = linear_sites([40] * 3)
    federation.ys = [np.full(40, 3.0)] * 3
    with pytest.raises(FitError, match="the same for everyone"):
        federation.fit(bayesian_cca)
