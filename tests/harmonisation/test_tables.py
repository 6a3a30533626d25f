"""Harmonised tables against neuroCombat and generated truth, and as a site finds them."""

import numpy as np
import pandas as pd
import pytest
from harmonising import (
    LEVELS,
    design_of,
    features,
    harmonisation_study,
    harmonise,
    neurocombat,
    notes,
    written,
)
from helpers import multibrain
from neighbours import assert_protected, changed

from multibrain_core.errors import InputError
from multibrain_simulations.cohort import Cohort, Disease, Shifts, generate

TABLES = generate([50, 45, 40], regions=8).tables
CONTROLS = {"reference": {"diagnosis": "control"}, "levels": LEVELS}
TERM = {"terms": ["age", "diagnosis"], "levels": LEVELS}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    return harmonise(TABLES, tmp_path_factory.mktemp("harmonised"))


@pytest.fixture(scope="module")
def case_mix():
    """Sites with 10% to 80% of patients, with and without the scanners' offsets."""
    rates = {f"site0{i}": (1 - rate, rate) for i, rate in enumerate([0.1, 0.3, 0.5, 0.8])}
    settings = {"regions": 10, "disease": Disease((0, 3), (0, 4), rates)}
    shifts = Shifts(scanner_offset=3), Shifts()
    return [generate([150] * 4, each, **settings).tables for each in shifts]


def error(done, truth):
    """The root mean square of the sites' mean errors, beyond what all sites share."""
    errors = [
        (written(done, site).filter(like="thick") - own.filter(like="thick")).mean()
        for site, own in truth.items()
    ]
    return np.sqrt(np.var(errors, axis=0).mean())


def test_it_equals_neurocombat_given_the_same_spline_columns(done):
    people = pd.concat(TABLES)
    values, site = people.filter(like="thick").to_numpy(), people.index.get_level_values(0)
    theirs = neurocombat(values, design_of(done, people), site)
    np.testing.assert_allclose(features(done, TABLES), theirs, atol=1e-6)
    assert np.abs(theirs - values).max() > 0.05


def test_without_terms_it_is_plain_combat(tmp_path):
    people = pd.concat(TABLES)
    values, site = people.filter(like="thick").to_numpy(), people.index.get_level_values(0)
    theirs = neurocombat(values, np.empty((len(values), 0)), site)
    ours = features(harmonise(TABLES, tmp_path, terms=[]), TABLES)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["exact", "protected"])
@pytest.mark.parametrize("settings", [CONTROLS, TERM], ids=["reference", "term"])
def test_patients_are_not_taken_for_the_scanner(case_mix, settings, release, tmp_path):
    tables, truth = case_mix
    blind = error(harmonise(tables, tmp_path), truth)
    done = harmonise(tables, tmp_path, release=release, **settings)
    assert error(done, truth) < 0.02 < blind / 2
    shift = features(done, tables) - pd.concat(truth).filter(like="thick").to_numpy()
    read = (pd.concat(tables).filter(like="thick") - pd.concat(truth).filter(like="thick")).mean()
    assert np.abs(shift.mean(axis=0) - read).max() < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("settings", [CONTROLS, TERM], ids=["reference", "term"])
def test_a_diagnosis_shows_only_under_the_noise(settings, tmp_path):
    """Even where it leaves a site one reference person short of harmonising anything."""
    tables = generate([150, 150, 14], regions=3).tables
    tables["site02"]["diagnosis"] = ["control"] * 5 + ["patient"] * 9
    other = changed(tables, "site02", 0, diagnosis="patient")
    assert_protected(harmonisation_study(**settings), tables, other, tmp_path)


def test_a_site_gets_every_scan_in_its_own_names_and_order(done, tmp_path):
    first = TABLES["site01"].assign(session="1")
    later = first.head(3).assign(session="2", age=lambda rows: rows.age + 1)
    later.loc[0, ["age", "region001_thickness"]] = np.nan
    own = pd.concat([first, later]).sample(frac=1, random_state=0).iloc[:, ::-1]
    own = own.rename(columns=lambda name: name.replace("region", "Region"))
    tables = TABLES | {"site01": own}
    again = harmonise(tables, tmp_path)
    ours = written(again, "site01")
    assert list(ours) == ["subject", "session", *own.filter(like="thick")]
    assert ours[["subject", "session"]].astype(str).values.tolist() == (
        own[["subject", "session"]].values.tolist()
    )
    assert ours.isna().sum(axis=None).sum() == ours.Region001_thickness.isna().sum() == 1
    baseline = ours[ours.session == 1].set_index("subject").sort_index().iloc[:, :0:-1]
    np.testing.assert_allclose(baseline, written(done, "site01").iloc[:, 1:], atol=1e-7)
    assert "Some scans lack a term" in notes(again, "site01")


def test_a_small_scanner_is_left_empty_and_a_wild_value_moves_nobody(done, tmp_path):
    new = generate([50, 45, 40, 33], regions=8).tables["site03"]
    new["scanner"] = ["a"] * 30 + ["b"] * 3
    wild = changed({"new": new}, "new", 0, region000_thickness=25.0)["new"]
    Cohort(
        {
            "wild": wild,
            "clean": new.assign(region000_thickness=[None, *wild.iloc[1:].region000_thickness]),
        },
        {},
    ).write(tmp_path)
    done.outcome.models["harmonisation"].save(model := tmp_path / "model.npz")
    said = multibrain("export", model, tmp_path / "wild", "--out", tmp_path / "a")
    multibrain("export", model, tmp_path / "clean", "--out", tmp_path / "b")
    ours, clean = (pd.read_csv(tmp_path / out / "harmonised.csv", index_col=0) for out in "ab")
    assert "Check 'site03-0000'" in said
    assert "3 scans of scanner 'b' are not harmonised" in said
    assert ours.isna().all(axis=1).tolist() == [False] * 30 + [True] * 3
    pd.testing.assert_frame_equal(ours[1:], clean[1:])


@pytest.mark.slow
@pytest.mark.parametrize("release", ["exact", "protected"])
def test_a_clinic_exports_with_a_list_of_controls_and_no_diagnosis(case_mix, release, tmp_path):
    tables, _ = case_mix
    done = harmonise(tables, tmp_path, release=release, **CONTROLS)
    done.outcome.models["harmonisation"].save(model := tmp_path / "model.npz")
    clinic = tables["site03"]
    Cohort({"clinic": clinic}, {}).write(tmp_path, hidden={"clinic": "diagnosis"})
    command = "export", model, tmp_path / "clinic", "--out", tmp_path / "out"
    assert "people with diagnosis 'control'" in multibrain(*command, status=2)
    listed = clinic.subject[clinic.diagnosis == "control"].tolist()
    (tmp_path / "clinic" / "site.toml").write_text(f"reference = {listed}")
    assert f"{len(listed)} people under 'reference'" in multibrain(*command)
    ours = pd.read_csv(tmp_path / "out" / "harmonised.csv")
    pd.testing.assert_frame_equal(ours, written(done, "site03"))
    assert "use it with `multibrain export`" in multibrain("predict", *command[1:], status=2)


def test_a_term_that_scanners_determine_is_refused(tmp_path):
    fields, levels = ["low", "high", "low"], {"field": ["low", "high"]}
    tables = {site: TABLES[site].assign(field=f) for site, f in zip(TABLES, fields, strict=True)}
    with pytest.raises(InputError, match=r"'field\[high\]' cannot be kept"):
        harmonise(tables, tmp_path, terms=["age", "field"], release="exact", levels=levels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": "age"}, "use 'terms'"),
        ({"test": "sex"}, "not for the analysis"),
        ({"terms": ["diagnosis", "sex", "diagnosis:sex"], "levels": LEVELS}, "cannot protect it"),
        ({"terms": ["score"], "features": "images"}, "cannot protect it"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        harmonisation_study(**settings)


@pytest.mark.slow
def test_the_command_writes_a_report(tmp_path):
    Cohort(TABLES, {}).write(tmp_path / "sites")
    study = 'analysis = "harmonisation"\nfeatures = "*_thickness"\nterms = ["spline(age)", "sex"]'
    (tmp_path / "study.toml").write_text(study)
    out = tmp_path / "out"
    said = multibrain("simulate", tmp_path / "study.toml", tmp_path / "sites", "--out", out)
    assert "keeps the effects of spline(age) and sex" in said
    assert "natural cubic spline" in (out / "report.html").read_text()
    assert pd.read_csv(out / "tables" / "scanners.csv").people.tolist() == [50, 45, 40]
