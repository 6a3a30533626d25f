"""Values that real tables hold: a lost decimal mark, a failed region, a long tail."""

import numpy as np
import pytest
from helpers import age_study, run

from multibrain_client.reading import read_frame
from multibrain_simulations.cohort import generate

COLUMN = "region002_thickness"
METHODS = ["pooled", "hierarchical", "combat", "selector"]


@pytest.fixture
def tables():
    tables = generate({"a": 80, "b": 70, "c": 90, "new": 60}, regions=10).tables
    tables["new"] = tables["new"].drop(columns="age")
    return tables


def notes(done):
    return (done.folder / "sites/new/notes.txt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("factor", [10, 1000])
def test_a_lost_decimal_mark_is_named_and_moves_nobody_else(factor, tables, tmp_path):
    study, subject = age_study(methods=METHODS), tables["new"].subject[0]
    without = run(study, tables | {"new": tables["new"][1:]}, tmp_path)
    tables["new"].loc[0, COLUMN] *= factor
    done = run(study, tables, tmp_path)
    assert repr(subject) in notes(done)
    assert repr(subject) not in notes(without)
    for method in METHODS:
        found, wanted = (each.table("new", method, "predictions") for each in (done, without))
        years = 0.5 if method == "selector" else 1e-8
        np.testing.assert_allclose(found.drop(subject, errors="ignore"), wanted, atol=years)


@pytest.mark.slow
def test_a_region_of_zeros_is_missing(tables, tmp_path):
    tables = {site: table.rename(columns={COLUMN: "volume"}) for site, table in tables.items()}
    study = age_study(methods=METHODS, features=["*_thickness", "volume"])
    zeros, empty = (
        run(study, tables | {"new": tables["new"].assign(volume=value)}, tmp_path)
        for value in (0.0, np.nan)
    )
    assert "60 zeros in 'volume'" in notes(zeros)
    for method in METHODS:
        np.testing.assert_allclose(*(d.table("new", method, "predictions") for d in (zeros, empty)))


def test_a_shifted_column_is_named(tables, tmp_path):
    tables["new"][COLUMN] += 3
    assert f"Most values of {COLUMN!r}" in notes(run(age_study(methods="mean"), tables, tmp_path))


@pytest.mark.slow
def test_log_normal_targets_run(tmp_path):
    tables, capped = generate([60, 70, 80, 60, 90, 70], regions=2).tables, 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        skewed = {site: t.assign(age=rng.lognormal(0, 1.25, len(t))) for site, t in tables.items()}
        folder = run(age_study(methods="mean"), skewed, tmp_path).folder
        capped += any("capped" in path.read_text() for path in folder.glob("sites/*/notes.txt"))
    assert capped


def test_several_sites_in_one_table_are_noted(tables):
    one, several = (
        read_frame(tables["a"].assign(site=names), age_study(), "a").notes
        for names in ("north", np.resize(["north", "south"], 80))
    )
    assert not one
    assert 'scanner = "site"' in several[0]
