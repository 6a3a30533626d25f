"""Whole studies on data that differ in one person's clinical value."""

import numpy as np
import pandas as pd
import pytest
from harmonising import LEVELS, harmonisation_study
from helpers import age_study, diagnosis_study
from imaging import Brains, Imaged
from neighbours import assert_protected, changed, compare

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.gate import Gate
from multibrain_client.disclosure.protection import guard
from multibrain_core.privacy.gaussian import GRID, mu_of
from multibrain_core.statistics.protected import base
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import read_sites, simulated_site

pytestmark = pytest.mark.slow

TABLES = generate([45, 40, 40, 12], regions=4).tables
SITE, SMALL = "site00", "site03"
DIAGNOSIS = diagnosis_study(release="protected", methods="mean")
NUMBER = age_study(release="protected", demographic="sex", methods="mean", seed=1)
"""So few people do not show through the noise of every seed."""


def flipped(tables, site=SITE, row=0):
    other = {"control": "patient", "patient": "control"}[tables[site]["diagnosis"].iloc[row]]
    return changed(tables, site, row, diagnosis=other)


def test_a_diagnosis_shows_only_under_the_noise(tmp_path):
    study = diagnosis_study(
        release="protected", methods="all", adjust_for=["age", "sex"], reference="control"
    )
    results = assert_protected(study, TABLES, flipped(TABLES), tmp_path).recording.outcome.results
    assert {"selector", "site-models", "combat", "hierarchical"} <= results.methods.keys()
    assert not any(method.failure for method in results.methods.values())
    assert "site-model" not in results.released


def test_an_extreme_number_shows_only_under_the_noise(tmp_path):
    study = NUMBER.replace(methods=("hierarchical", "site-models"), covariates=("sex",), epsilon=3)
    found = assert_protected(study, TABLES, changed(TABLES, SITE, 0, age=1e12), tmp_path)
    assert "hierarchical" in found.recording.outcome.results.methods


def test_no_table_tells_one_patient_at_a_site_from_none(tmp_path):
    none = TABLES | {SMALL: TABLES[SMALL].assign(diagnosis="control")}
    assert_protected(DIAGNOSIS, none, flipped(none, SMALL), tmp_path)


def test_a_site_that_is_split_over_the_groups(tmp_path):
    alone = generate([120], regions=4).tables
    assert_protected(DIAGNOSIS.replace(methods=("pooled",)), alone, flipped(alone), tmp_path)


CONTROLS = {"reference": {"diagnosis": "control"}, "terms": ["age"]}
TERM = {"terms": ["age", "diagnosis"]}
IMAGE_STUDIES = {
    "prediction": {"target": "diagnosis", "classes": DIAGNOSIS.classes, "methods": "combat"},
    "brain age": {"analysis": "brain-age", "target": "age", **CONTROLS, **TERM, "levels": LEVELS},
    "harmonised to controls": {"analysis": "harmonisation", **CONTROLS, "levels": LEVELS},
    "harmonised with a term": {"analysis": "harmonisation", **TERM, "levels": LEVELS},
}


@pytest.mark.parametrize("settings", IMAGE_STUDIES.values(), ids=IMAGE_STUDIES)
def test_images(settings, tmp_path):
    first = Imaged.of(Brains((8, 9, 8)), sizes=(30, 30, 30))
    second = Imaged(first.brains, flipped(first.people, "site0"), first.rows)
    study = Study(features="images", **settings)

    def sites(study, imaged, folder):
        return [simulated_site(r, folder) for r in read_sites(imaged.write(folder / "data"), study)]

    noisy = study.analysis != "harmonisation"
    assert_protected(study, first, second, tmp_path, sites, noisy=noisy)


@pytest.mark.parametrize("later_scan", [False, True])
@pytest.mark.parametrize("settings", [CONTROLS, TERM], ids=["reference", "term"])
def test_repeated_scans_in_harmonisation(settings, later_scan, tmp_path):
    rng, tables = np.random.default_rng(0), {}
    for site, first in generate([40] * 3, regions=3).tables.items():
        second = first.assign(age=first.age + 1)
        second[first.filter(like="_thickness").columns] += rng.normal(0, 0.03, (40, 3))
        tables[site] = pd.concat([first.assign(session=1), second.assign(session=2)])
    other = flipped(tables, row=40) if later_scan else flipped(flipped(tables), row=40)
    study = harmonisation_study(**settings, levels=LEVELS, visit="all")
    assert_protected(study, tables, other, tmp_path, noisy=settings is CONTROLS and not later_scan)


@pytest.mark.parametrize(
    ("owner", "name", "removed", "shows_in"),
    [
        (ContributingSet, "concealed", property(lambda self: self), "census"),
        (Gate, "visible", lambda self, own, statistic=None: own, "screening"),
    ],
)
def test_without_concealment_the_label_shows(tmp_path, monkeypatch, owner, name, removed, shows_in):
    monkeypatch.setattr(owner, name, removed)
    assert shows_in in compare(DIAGNOSIS, TABLES, flipped(TABLES), tmp_path).differences[0]


def test_without_clipping_an_extreme_moves_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "in_steps", lambda vector, bound: np.rint(vector / bound * GRID))
    found = compare(NUMBER, TABLES, changed(TABLES, SITE, 0, age=1000), tmp_path)
    assert found.movement > mu_of(5)


def test_with_half_the_noise_a_diagnosis_moves_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "share_deviation", lambda mu, sites: GRID / mu)
    assert compare(DIAGNOSIS, TABLES, flipped(TABLES), tmp_path).movement > mu_of(5)
