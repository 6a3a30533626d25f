"""What both methods of the generative model promise at a new site."""

import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import age_study, run
from scipy.stats import multivariate_t
from worlds import World, brier, error, fitted, predicted, stacked

from multibrain_core.methods import bayesian_cca, hierarchical
from multibrain_core.models.generative.offsets import OffsetPrior
from multibrain_simulations.cohort import generate

both = pytest.mark.parametrize("fit", [hierarchical.fit, bayesian_cca.fit])


@both
@pytest.mark.parametrize("size", [-300, -30, 30, 300])
def test_no_failed_scan_or_pipeline_leaves_the_plausible_range(fit, size):
    world = World(0)
    *sources, site = [world.ages(60) for _ in range(6)]
    model, ages = fitted(sources, method=fit), stacked(sources)[1]
    wild = size * (world.patterns[0] + world.patterns[1])
    one = replace(site, x=np.vstack([site.x[1:], wild]))
    found = [predicted(model, each) for each in (one, replace(site, x=site.x + wild))]
    found.append(model.predict(wild[None]))
    assert 0.75 * ages.min() < np.vstack(found)[:, 0].min() < np.vstack(found)[:, 0].max()
    assert np.vstack(found)[:, 0].max() < 1.15 * ages.max()


@both
def test_labels_take_a_site_with_an_unusual_scanner_beyond_the_sources(fit):
    world = World(1, signal=3)
    sources, site = [world.ages(60, mean) for mean in (45, 50, 55)], world.ages(60, 95)
    site = replace(site, x=site.x + 10 * world.patterns[1])
    assert error(predicted(fitted(sources, method=fit), site, labels=15), site.y) < 5


def test_the_ridge_gives_way_where_the_scanner_is_unusual():
    world = World(2)
    *sources, site = [world.ages(60).with_labels(np.arange(60)) for _ in range(6)]
    model, site = fitted(sources), site.with_labels([])
    odd = replace(site, x=site.x + 10 * world.patterns[1])
    assert model.adapt(odd).weights[-1] < 0.1 < 0.2 < model.adapt(site).weights[-1]


def test_each_cells_probability_is_that_of_students_distribution():
    world = World(3)
    *sources, site = [world.ages(60) for _ in range(4)]
    at = fitted(sources).adapt(site.with_labels([])).generative[0].posterior
    scores = site.x @ at.weights + at.intercept
    cells = zip(at.centres, at.covariances, strict=True)
    joint = at.masses * np.transpose([multivariate_t(*cell, df=5).pdf(scores) for cell in cells])
    assert at.cells(site.x, 5) == pytest.approx(joint / joint.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(("kind", "loss"), [("ages", error), ("classes", brier)])
@pytest.mark.slow
def test_bayesian_cca_is_clearly_worse_without_its_site_view(monkeypatch, kind, loss):
    def total():
        losses = 0
        for seed in range(4):
            world = World(seed, offset=1.5, between=1)
            sites = [getattr(world, kind)(60) for _ in range(8)]
            model = fitted(sites[:5], method=bayesian_cca.fit)
            losses += sum(loss(predicted(model, site), site.y) for site in sites[5:])
        return losses

    def none(noise, offsets, width):
        return OffsetPrior(variances=np.full(offsets.shape[1], 1e-6), factors=0 * offsets)

    with_it = total()
    monkeypatch.setattr(OffsetPrior, "of", none)
    monkeypatch.setattr(OffsetPrior, "oddness", lambda *_: 1)
    assert with_it < 0.9 * total()


@pytest.mark.parametrize("kind", ["ages", "classes"])
def test_bayesian_ccas_coordinates_do_not_tell_like_populations_apart(kind):
    world = World(4, offset=1.5, between=1)
    sites = [getattr(world, kind)(80) for _ in range(11)]
    model = fitted(sites[:6], method=bayesian_cca.fit)

    def share_between(coordinates):
        return np.mean(coordinates, axis=1).var(axis=0).sum() / np.vstack(coordinates).var(0).sum()

    adapted = [model.adapt(site.with_labels([])).coordinates(site.x) for site in sites[6:]]
    assert share_between(adapted) < 0.05
    assert share_between([model.coordinates(site.x) for site in sites[6:]]) > 0.3


@both
@pytest.mark.parametrize(("offset", "doubtful"), [(0.05, False), (5, True)])
def test_a_site_is_told_of_doubt_until_it_has_the_labels_asked_for(fit, offset, doubtful):
    world = World(5, offset=offset, between=15)
    *sources, site = [world.ages(80) for _ in range(7)]
    model = fitted(sources, method=fit)

    def asked(labels):
        sample = site.with_labels(np.arange(labels))
        return re.findall(r"doubtful.*About (\d+) more", str(model.adapt(sample).remarks(sample)))

    assert bool(asked(0)) == doubtful
    assert not any(asked(int(labels)) for labels in asked(0))


@pytest.mark.slow
def test_doubt_reaches_the_sites_report_and_notes(tmp_path):
    tables = generate([60] * 5, seed=0).tables
    name = list(tables)[-1]
    tables[name] = tables[name].drop(columns="age")
    tables[name][tables[name].filter(like="_thickness").columns] -= 0.5
    run(age_study(methods=["hierarchical"]), tables, tmp_path)
    for file in ("report.html", "notes.txt"):
        (path,) = tmp_path.glob(f"**/{name}/**/{file}")
        assert "The adaptation here is doubtful" in path.read_text()
