"""Associations with a clinical term under protected release."""

import numpy as np
import pytest
from associating import associate, association_study
from helpers import run
from neighbours import assert_protected, changed

from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import generate

PROTECTED = {"release": "protected"}


@pytest.mark.parametrize("classes", [["control", "patient"], ["control", "mild", "patient"]])
@pytest.mark.slow
def test_the_noise_is_as_large_as_the_intervals_say(classes, tmp_path):
    tables = generate([150] * 4, regions=60, classes=classes).tables
    settings = {"levels": {"diagnosis": classes}, "test": ["diagnosis", "age"]}
    exact = associate(tables, tmp_path, **settings)
    noisy = associate(tables, tmp_path, **settings, **PROTECTED)
    ours, theirs = noisy.of(), exact.of()
    noise = (ours.estimate - theirs.estimate) / np.sqrt(ours.se**2 - theirs.se**2)
    assert 0.7 < np.sqrt(np.mean(noise**2)) < 1.3
    ours, theirs = noisy.of("age"), exact.of("age")
    assert np.all(abs(ours.estimate - theirs.estimate) < 2 * ours.se)
    assert noisy.results.participants.noisy_counts["patient"] == pytest.approx(
        exact.results.participants.people["patient"], abs=25
    )
    assert noisy.results.rounds <= 10
    assert not noisy.results.site_estimates


@pytest.mark.slow
def test_a_clinical_number_has_its_slope(tmp_path):
    tables = generate([400] * 3, regions=6).tables
    tables = {site: table.rename(columns={"age": "score"}) for site, table in tables.items()}
    settings = {"terms": ["score", "sex"], "test": "score", "levels": {}}
    exact = associate(tables, tmp_path, **settings).of("score")
    noisy = associate(tables, tmp_path, **settings, **PROTECTED).of("score")
    assert np.all((abs(noisy.estimate - exact.estimate) < 3 * noisy.se) & (noisy.se < 3 * exact.se))


@pytest.mark.slow
def test_demographic_terms_get_no_noise(tmp_path):
    tables = generate([60] * 3, regions=3).tables
    settings = {"terms": ["age", "sex"], "test": "age", "levels": {}, "model": "meta"}
    found = associate(tables, tmp_path, **settings, **PROTECTED)
    assert found.table.equals(associate(tables, tmp_path, **settings).table)


@pytest.mark.slow
def test_one_persons_diagnosis_shows_only_through_the_noise(tmp_path):
    tables = changed(generate([80] * 3, regions=4).tables, "site01", 0, diagnosis="control")
    tables["site01"].loc[0, "region000_thickness"] = np.nan
    study = association_study(terms=["diagnosis", "spline(age)", "sex"], **PROTECTED)
    assert_protected(study, tables, changed(tables, "site01", 0, diagnosis="patient"), tmp_path)


def test_the_open_policy_takes_the_noise_away(tmp_path):
    tables, study = generate([60] * 3, regions=3).tables, association_study(**PROTECTED)
    lifted = run(study.replace(release="exact"), tables, tmp_path, OPEN).results
    exact = associate(tables, tmp_path, OPEN).results
    assert lifted.participants.people == exact.participants.people
    assert [row.p for row in lifted.associations] == pytest.approx(
        [row.p for row in exact.associations]
    )


def test_the_study_is_the_same_once_it_has_been_sent():
    study = association_study(**PROTECTED)
    assert study.protected
    assert Study.model_validate_json(study.model_dump_json()) == study


@pytest.mark.parametrize(
    "settings",
    [
        {"features": "images"},
        {"model": "mixed"},
        {"model": ["fixed", "meta"]},
        {"visit": "all"},
        {"terms": ["diagnosis", "sex", "diagnosis:sex"]},
        {"terms": ["diagnosis", "iq"]},
        {"terms": ["age"], "test": "age", "reference": {"diagnosis": "control"}},
    ],
)
def test_what_needs_exact_release_says_so_when_the_study_is_read(settings):
    with pytest.raises(ValueError, match='set release = "exact"'):
        association_study(**settings, **PROTECTED)
