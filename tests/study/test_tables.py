"""The tables of a paper, against the same analysis of the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import age_study, by_site, diagnosis_study, run
from scipy.stats import f_oneway, ttest_rel
from statsmodels.stats.multitest import multipletests

from multibrain_server.analyses.prediction.report import CONTENTS
from multibrain_simulations.cohort import Disease, Shifts, generate


def pool(tables):
    return pd.concat(table.assign(site=site) for site, table in tables.items())


def assert_equals_statsmodels(effects, rows, terms, term):
    rows = rows.rename(columns=str.lower)
    fits = [smf.ols(f"{effect.feature} ~ {terms}", rows).fit() for effect in effects]
    p = [fit.pvalues[term] for fit in fits]
    ours = [(e.estimate, e.lower, e.upper, e.p) for e in effects]
    theirs = [(fit.params[term], *fit.conf_int().loc[term], fit.pvalues[term]) for fit in fits]
    np.testing.assert_allclose(ours, theirs, rtol=1e-8)
    np.testing.assert_allclose(
        [e.q for e in effects], multipletests(p, method="fdr_bh")[1], rtol=1e-8
    )


@pytest.mark.slow
def test_group_effects_on_abide_equal_statsmodels(data, tmp_path):
    tables = by_site(data / "abide_thickness.csv")
    study = diagnosis_study(
        classes=["control", "autism"], covariates=["age", "sex"], methods="mean"
    )
    effects = run(study, tables, tmp_path).results.effects
    assert len(effects) == 68
    rows = pool(tables).assign(autism=lambda rows: 1 * (rows.diagnosis == "autism"))
    assert_equals_statsmodels(effects, rows, "autism + age + sex + site", "autism")


@pytest.mark.slow
def test_effects_have_a_term_for_each_scanner_and_use_unreduced_features(tmp_path):
    scanners = generate([40, 50, 60, 70], regions=25).tables
    tables = {site: table.assign(scanner=site) for site, table in scanners.items()}
    tables["site00"] = pd.concat([tables["site00"], tables.pop("site01")])
    results = run(age_study(adjust_for=["sex"], methods="mean"), tables, tmp_path).results
    assert results.reduction != "none"
    assert len(results.effects) == 25
    assert_equals_statsmodels(results.effects, pool(tables), "age + sex + scanner", "age")
    peer = f_oneway(*(table.age for table in scanners.values()))
    assert results.confounding.p == pytest.approx(peer.pvalue, rel=1e-6, abs=0)


@pytest.mark.slow
def test_a_diagnosis_that_the_site_fixes_has_no_effects_and_is_named(tmp_path):
    tables = generate([40] * 6, regions=4).tables
    for index, table in enumerate(tables.values()):
        table["diagnosis"] = ["control", "patient"][index % 2]
    results = run(diagnosis_study(methods="pooled"), tables, tmp_path).results
    assert results.effects == ()
    assert any("explain 100%" in sentence for sentence in CONTENTS.all_caveats(results))
    scores = results.methods["pooled"]
    assert scores.auc is None
    assert (scores.sites["site00"].sensitivity, scores.sites["site01"].specificity) == (None, None)
    assert scores.sites["site00"].specificity is not None


@pytest.mark.slow
def test_demographics_are_exact_and_small_counts_are_withheld(tmp_path):
    tables = generate([60, 70, 80, 50, 60, 70], regions=4).tables
    tables["site00"]["sex"] = ["F"] * 4 + ["M"] * 56
    tables["site01"].loc[:19, ["age", "sex"]] = None
    study = diagnosis_study(covariates=["age", "sex"], methods="mean")
    sites = run(study, tables, tmp_path).results.sites
    people, table = sites["site01"].demographics, tables["site01"]
    assert people.numbers["age"].mean == pytest.approx(table.age.mean())
    assert people.numbers["age"].sd == pytest.approx(table.age.std())
    assert people.levels["diagnosis"] == table.diagnosis.value_counts().to_dict()
    assert people.levels["sex"] == table.sex.str.lower().value_counts().to_dict()
    assert sites["site00"].demographics.levels["sex"] is None


def test_the_interval_over_people_is_the_paired_t_interval(tmp_path):
    tables = generate([60, 70, 80]).tables
    done = run(age_study(methods="pooled"), tables, tmp_path)
    ages = pool(tables).set_index("subject").age
    mean, pooled = (
        (pd.concat(done.table(site, method) for site in tables).prediction - ages).abs()
        for method in ("mean", "pooled")
    )
    (difference,) = done.results.differences
    assert difference.over_people == pytest.approx(ttest_rel(mean, pooled).confidence_interval())
    assert difference.over_sites[0] < difference.estimate < difference.over_sites[1]


@pytest.mark.slow
def test_the_verdict_says_when_nothing_beats_mean(tmp_path):
    healthy = Disease(severity=(0, 0), years_older=(0, 0), rates={})
    tables = generate([80] * 4, Shifts(), regions=6, disease=healthy).tables
    verdict = run(diagnosis_study(methods="pooled"), tables, tmp_path).results.verdict
    assert (verdict.method, verdict.beats_mean) == ("mean", False)


@pytest.mark.slow
def test_a_method_named_beforehand_gets_the_verdict_even_if_it_loses(tmp_path):
    tables = generate([40] * 12).tables
    study = age_study(methods="pooled", covariates=["sex"])
    picked = run(study, tables, tmp_path).results.verdict
    assert (picked.method, picked.named_beforehand) == ("pooled", False)
    assert "after seeing the scores" in picked.sentence
    named = run(study.replace(primary="covariates"), tables, tmp_path).results.verdict
    assert (named.method, named.named_beforehand) == ("covariates", True)
    assert "clearly better by pooled" in named.sentence


def test_calibration_is_the_line_through_the_sites_own_probabilities(tmp_path):
    tables = generate([90, 100, 110]).tables
    done = run(diagnosis_study(methods="pooled"), tables, tmp_path)
    p = pd.concat(done.table(site, "pooled") for site in tables).p_patient
    ill = pd.concat(tables.values()).set_index("subject").diagnosis[p.index] == "patient"
    expected = {"predicted": p.mean(), "observed": ill.mean(), "slope": np.polyfit(p, ill, 1)[0]}
    assert dict(done.scores("pooled").calibration["patient"]) == pytest.approx(expected)
