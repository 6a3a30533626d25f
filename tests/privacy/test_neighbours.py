"""Whole studies on data that differ in one person's clinical value."""

import pytest
from helpers import age_study, diagnosis_study
from neighbours import assert_protected, changed, compare

from multibrain_simulations.cohort import generate

pytestmark = pytest.mark.slow

TABLES = generate([45, 40, 40, 12], regions=4).tables
SITE = next(iter(TABLES))


def flipped(tables, site=SITE, row=0):
    other = {"control": "patient", "patient": "control"}[tables[site]["diagnosis"].iloc[row]]
    return changed(tables, site, row, diagnosis=other)


def test_a_diagnosis_shows_only_under_the_noise(tmp_path):
    study = diagnosis_study(
        release="protected", methods="all", adjust_for=["age", "sex"], reference="control"
    )
    assert_protected(study, TABLES, flipped(TABLES), tmp_path)


def test_an_extreme_number_shows_only_under_the_noise(tmp_path):
    study = age_study(release="protected", demographic="sex", methods="all", covariates="sex")
    assert_protected(study, TABLES, changed(TABLES, SITE, 0, age=1e12), tmp_path)


def test_exact_release_shows_it(tmp_path):
    found = compare(diagnosis_study(methods="mean"), TABLES, flipped(TABLES), tmp_path)
    assert "census" in found.differences[0]
