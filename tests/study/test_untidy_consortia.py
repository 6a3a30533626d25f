"""The analyses of terms, where a site lacks a column or a clinical number is mostly one value."""

import numpy as np
import pytest

from multibrain import InputError, run_study
from multibrain.api import make_study
from multibrain_core.data.sample import Target
from multibrain_core.statistics.protected.scores import terms
from multibrain_simulations.cohort import generate

FEATURE = "region000_thickness"
CONTROLS = {
    "features": "*_thickness",
    "terms": ["age", "sex"],
    "reference": {"diagnosis": "control"},
}
GAP = {"analysis": "brain-age", "target": "age"}


@pytest.fixture
def tables():
    return generate([60] * 3, regions=4).tables


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"analysis": "association", "terms": "score", "test": "score"}, r"\[levels\]"),
        ({"target": "score"}, "'classes'"),
    ],
)
def test_a_protected_number_that_few_differ_in_is_refused(base, settings, remedy):
    tables = generate([200] * 3, regions=4).tables
    tables = {site: t.assign(score=base + (t.index % 25 == 0)) for site, t in tables.items()}
    with pytest.raises(InputError, match=f"same value in most people.*{remedy}"):
        run_study(tables, features="*_thickness", **settings)


def test_a_long_tail_does_not_swell_a_protected_correlation():
    rng = np.random.default_rng(0)
    known = rng.normal(size=(1000, 2, 2, 3))
    y = np.exp(known[:, 1, 1, 0])
    target = Target(centre=1, scale=1)
    plain, stretched = (terms(known, each, target)[:, 1] for each in (y, np.where(y > 4, 9 * y, y)))
    assert plain[:, 1].mean() > 0.5
    np.testing.assert_array_equal(plain, stretched)


@pytest.mark.slow
def test_a_site_without_diagnoses_gets_gaps_and_the_reference_is_the_baseline(tables):
    tables = {site: table.replace({"patient": "autism"}) for site, table in tables.items()}
    tables["site02"] = tables["site02"].drop(columns="diagnosis")
    done = run_study(tables, **GAP, **CONTROLS, release="exact")
    (test,) = done.tables["associations"].itertuples()
    assert (test.term, test.people) == ("diagnosis[autism]", 120)
    assert done.tables["gaps"].gap.count() == 180


@pytest.mark.parametrize(
    ("analysis", "table"), [("normative", "deviations"), ("harmonisation", "harmonised")]
)
@pytest.mark.slow
def test_a_protected_reference_keeps_a_feature_that_a_site_lacks(tables, analysis, table):
    tables["site02"] = tables["site02"].drop(columns=FEATURE)
    ours, exact = (
        run_study(tables, analysis=analysis, **CONTROLS, release=release)
        for release in ("protected", "exact")
    )
    assert not ours.results.set_aside
    ours, exact = (done.tables[table][FEATURE].dropna() for done in (ours, exact))
    assert len(ours) == 120
    assert np.std(ours - exact) < exact.std() / 3


@pytest.mark.parametrize("release", ["protected", "exact"])
def test_a_reference_that_nobody_is_in_gives_no_norm(tables, release):
    tables = {site: table.replace({"control": "HC"}) for site, table in tables.items()}
    with pytest.raises(InputError, match="spelling"):
        run_study(tables, analysis="normative", **CONTROLS, release=release)


def test_a_feature_that_is_set_aside_gets_no_norm(tables):
    for table in tables.values():
        table.loc[table.index[table.sex == table.sex.min()][2:], FEATURE] = np.nan
    done = run_study(tables, analysis="normative", features="*_thickness", terms=["age", "sex"])
    assert "too few" in done.results.set_aside[FEATURE]
    assert FEATURE not in done.tables["deviations"]


@pytest.mark.parametrize("release", ["protected", "exact"])
@pytest.mark.slow
def test_a_clinic_harmonises_a_diagnosis_that_the_study_never_met(tables, release):
    levels = {"diagnosis": ["patient", "control"]}
    done = run_study(tables, analysis="harmonisation", **CONTROLS, levels=levels, release=release)
    with pytest.warns(UserWarning, match="effect of the scanner|holds 4 features"):
        known, new = (
            done.predict(tables["site00"].replace({"patient": name})) for name in ("patient", "ms")
        )
    assert new.equals(known)


def test_an_association_says_all_that_is_wrong_before_any_round():
    settings = {"analysis": "association", "features": "*", "test": "diagnosis", "visit": "all"}
    settings["terms"] = ["diagnosis", "spline(age)", "sex", "diagnosis:sex"]
    with pytest.raises(InputError, match="'diagnosis:sex' and visit"):
        make_study(settings)
    with pytest.raises(InputError, match="on 'control' alone"):
        make_study(settings | {"reference": {"diagnosis": "control"}, "release": "exact"})
