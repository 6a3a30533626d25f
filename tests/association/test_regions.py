"""Whole studies of tables, against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from associating import associate, association_study, pooled
from helpers import by_site, make_sites
from scipy.stats import false_discovery_control
from statsmodels.stats.meta_analysis import combine_effects

from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_core.errors import InputError
from multibrain_core.privacy.policy import OPEN
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning"
)

FORMULA = "x ~ diagnosis + age + sex"
PATIENT = "diagnosis[T.patient]"


@pytest.fixture
def tables():
    return generate([70, 90, 110, 80], regions=5).tables


def natural_spline(x, knots):
    """The truncated power basis of Hastie, Tibshirani and Friedman's equation 5.4."""
    cubes = (x.to_numpy()[:, None] - np.array(knots)).clip(0) ** 3
    steps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - np.array(knots[:-1]))
    return np.column_stack([x, steps[:, :-1] - steps[:, -1:]])


def named(frame, feature):
    (column,) = (name for name in frame if name.lower() == feature)
    return frame.assign(x=frame[column]).dropna(subset="x")


def assert_equal(row, fit, name, rel=1e-8):
    assert (row.estimate, row.se) == pytest.approx((fit.params[name], fit.bse[name]), rel=rel)


def assert_splines_and_an_interaction(tables, folder, patient):
    terms = ["diagnosis", "spline(age)", "sex", "diagnosis:sex"]
    levels = {"diagnosis": ["control", patient]}
    found = associate(tables, folder, terms=terms, test=terms, levels=levels)
    knots, frame = found.results.knots["age"], pooled(tables)  # noqa: F841
    main = found.of(f"diagnosis[{patient}]")
    complete = main[main.people == len(frame)]
    assert len(complete) > 0.7 * len(main)
    for feature, row in complete.iterrows():
        formula = "x ~ diagnosis * sex + natural_spline(age, knots) + site"
        fit, name = smf.ols(formula, named(frame, feature)).fit(), f"diagnosis[T.{patient}]"
        assert_equal(row, fit, name)
        assert (row.p, row["size"]) == pytest.approx(
            (fit.pvalues[name], row.estimate / fit.scale**0.5)
        )
        assert_equal(found.of(f"diagnosis[{patient}]:sex[m]").loc[feature], fit, f"{name}:sex[T.M]")
        joint = fit.f_test(np.eye(len(fit.params))[fit.params.index.str.contains("spline")])
        spline = found.of("spline(age)").loc[feature]
        assert (spline.statistic, spline.p) == pytest.approx((joint.fvalue, joint.pvalue), rel=1e-8)
    np.testing.assert_allclose(main.q, false_discovery_control(main.p))
    assert found.results.rounds <= 10
    assert "that where sex is f" in " ".join(found.results.remarks)


def test_splines_and_an_interaction_equal_pooled_least_squares(tables, tmp_path):
    assert_splines_and_an_interaction(tables, tmp_path, "patient")


@pytest.mark.slow
def test_they_do_on_abide(data, tmp_path):
    assert_splines_and_an_interaction(by_site(data / "abide_thickness.csv"), tmp_path, "autism")


@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
@pytest.mark.slow
def test_mixed_and_meta_equal_statsmodels(tables, tmp_path):
    found = associate(tables, tmp_path, model=["mixed", "meta"], test=["diagnosis", "age"])
    for feature, row in found.of(model="mixed").iterrows():
        frame = named(pooled(tables), feature)
        mixed = smf.mixedlm(FORMULA, frame, groups="site").fit(method="powell", ftol=1e-14)
        assert row.estimate == pytest.approx(mixed.params[PATIENT], abs=1e-4 * row.se)
        for term, name in ("diagnosis[patient]", PATIENT), ("age", "age"):
            fits = [smf.ols(FORMULA, own).fit() for _, own in frame.groupby("site")]
            estimates, errors = np.array([(f.params[name], f.bse[name]) for f in fits]).T
            expected = combine_effects(estimates, errors**2, method_re="dl")
            meta = found.of(term, "meta").loc[feature]
            assert meta.i2 == pytest.approx(max(expected.i2, 0))
            kind = "re" if expected.tau2 > 0 else "fe"
            wanted = getattr(expected, f"mean_effect_{kind}"), getattr(expected, f"sd_eff_w_{kind}")
            assert (meta.estimate, meta.se) == pytest.approx(wanted)


def test_three_levels_give_each_contrast_and_a_joint_test(tmp_path):
    levels = ["control", "mild", "severe"]
    tables = generate([110] * 3, regions=3, classes=levels).tables
    found = associate(tables, tmp_path, levels={"diagnosis": levels})
    feature = found.table.feature[0]
    fit = smf.ols(FORMULA + " + site", named(pooled(tables), feature)).fit()
    between = fit.t_test("diagnosis[T.severe] = diagnosis[T.mild]")
    row = found.of("diagnosis[severe - mild]").loc[feature]
    assert (row.estimate, row.se) == pytest.approx((between.effect.item(), between.sd.item()))
    joint = fit.f_test("diagnosis[T.severe] = 0, diagnosis[T.mild] = 0")
    assert found.of("diagnosis").loc[feature].statistic == pytest.approx(joint.fvalue)


def test_a_slope_has_its_units_and_its_partial_correlation(tables, tmp_path):
    row = next(associate(tables, tmp_path, test="age").of("age").itertuples())
    frame = named(pooled(tables), row.Index)
    assert_equal(row, smf.ols(FORMULA + " + site", frame).fit(), "age")
    left = [smf.ols(f"{name} ~ diagnosis + sex + site", frame).fit().resid for name in ("x", "age")]
    assert row.size_lower < row.size == pytest.approx(np.corrcoef(left)[0, 1])


@pytest.mark.slow
def test_a_feature_is_fitted_on_those_who_have_it(tables, tmp_path):
    first, second, third, fourth, _ = tables["site00"].filter(like="thickness")
    tables["site00"] = tables["site00"].drop(columns=first)
    for table in tables.values():
        table.loc[:4, [second, third]] = np.nan
    tables["site01"].loc[9, [third, fourth]] = np.nan
    tables["site02"].loc[20, "age"] = np.nan
    found = associate(tables, tmp_path, model=["fixed", "mixed"])
    frame, rows = pooled(tables).dropna(subset="age"), found.of()
    fits = {f: smf.ols(FORMULA + " + site", named(frame, f)).fit() for f in rows.index}
    for feature in first, second:
        assert_equal(rows.loc[feature], fits[feature], PATIENT)
    # Leaving one more person out would give their terms away, by subtraction.
    assert rows.people[[first, second, third, fourth]].tolist() == [279, 329, 328, 348]
    for feature, row in rows.iterrows():
        assert row.estimate == pytest.approx(fits[feature].params[PATIENT], abs=0.1 * row.se)
        mixed = smf.mixedlm(FORMULA, named(frame, feature), groups="site").fit(method="powell")
        assert found.of(model="mixed").estimate[feature] == pytest.approx(
            mixed.params[PATIENT], abs=0.1 * row.se
        )
    assert found.results.rounds <= 10


@pytest.mark.slow
def test_a_few_filled_values_neither_shrink_an_effect_nor_earn_credit(tables, tmp_path):
    features = list(tables["site00"].filter(like="thickness"))
    rng = np.random.default_rng(0)
    tables = {site: table.head(30).copy() for site, table in tables.items()}
    for table in tables.values():
        table["diagnosis"] = ["control", "patient"] * 15
        table[features] = 3 + np.outer(table.diagnosis == "patient", [0.5] * 5)
        table[features] += rng.normal(0, 0.1, (30, 5))
        for place, feature in enumerate(features):
            table.loc[table.groupby("diagnosis").nth(place).index, feature] = np.nan
    ours = associate(tables, tmp_path, terms=["diagnosis"]).of()
    left_out = associate(tables, tmp_path, OPEN, terms=["diagnosis"]).of()
    assert set(ours.people) == set(left_out.people) == {112}
    assert (ours.estimate / left_out.estimate).mean() == pytest.approx(1, abs=0.02)
    assert np.all((left_out.se < ours.se) & (ours.se < 1.5 * left_out.se))


@pytest.mark.slow
def test_a_gap_is_filled_alike_whatever_the_terms(tables, tmp_path):
    """Two fillings would give its person's terms away, by subtraction."""
    feature = tables["site00"].filter(like="thickness").columns[0]
    tables["site01"].loc[9, feature] = np.nan
    found = associate(tables, tmp_path).of().loc[feature]
    tables["site01"].loc[9, feature] = tables["site01"][feature].mean()
    by_hand = associate(tables, tmp_path).of().loc[feature]
    assert found.estimate == pytest.approx(by_hand.estimate * 350 / 349)


def test_the_reference_people_alone_are_fitted(tables, tmp_path):
    found = associate(
        tables, tmp_path, terms=["age", "sex"], test="age", reference={"diagnosis": "control"}
    )
    controls = pooled(tables).query("diagnosis == 'control'")
    for feature, row in found.of("age").iterrows():
        assert_equal(row, smf.ols("x ~ age + sex + site", named(controls, feature)).fit(), "age")


def with_visits(tables, most=3):
    rng, repeated = np.random.default_rng(0), {}
    for site, table in tables.items():
        scans = table.loc[table.index.repeat(1 + np.arange(len(table)) % most)]
        scans = scans.assign(session=scans.groupby("subject").cumcount())
        features = list(table.filter(like="thickness"))
        scans[features] += rng.normal(0, 0.05, (len(scans), len(features)))
        repeated[site] = scans.assign(age=scans.age + scans.session).reset_index(drop=True)
    return repeated


def assert_random_people(found, frame, formula, name, term, tolerance, features=3):
    for feature, row in found.of(term).head(features).iterrows():
        fit = smf.mixedlm(formula, named(frame, feature), groups="subject")
        expected = fit.fit(method="powell", ftol=1e-14).params[name]
        assert row.estimate == pytest.approx(expected, abs=tolerance * row.se)


@pytest.mark.slow
def test_repeated_scans_get_a_random_intercept_for_the_person(tables, tmp_path):
    tables = with_visits(tables)
    found = associate(tables, tmp_path, visit="all", test="age", model=["fixed", "mixed", "meta"])
    assert (found.results.scans, set(found.table.people)) == (len(pooled(tables)), {350})
    assert_random_people(found, pooled(tables), FORMULA + " + site", "age", "age", 1e-4, 1)
    assert not found.results.remarks


@pytest.mark.slow
def test_without_the_count_rule_gaps_leave_repeated_scans_exact(tables, tmp_path):
    tables = with_visits(tables)
    tables["site01"].loc[0, "region000_thickness"] = np.nan
    found = associate(tables, tmp_path, OPEN, visit="all", test="age")
    assert_random_people(found, pooled(tables), FORMULA + " + site", "age", "age", 1e-4, 1)


@pytest.mark.slow
def test_a_rare_number_of_scans_gets_no_total_of_its_own(tables, tmp_path):
    tables = with_visits(tables)
    last = tables["site01"].query("session == 2").head(2).assign(session=3)
    tables["site01"] = pd.concat([tables["site01"], last])
    merged = associate(tables, tmp_path, visit="all")
    exact = associate(tables, tmp_path, OPEN, visit="all")
    layers = [each.results.released["design-products"] // 3**2 for each in (merged, exact)]
    assert layers == [4, 5]
    assert "weighted like those" in merged.results.remarks[0]
    assert np.all(abs(merged.of().estimate - exact.of().estimate) < 0.01 * exact.of().se)


def test_table_one_describes_each_level(tables, tmp_path):
    described = associate(tables, tmp_path).results.participants
    patients = pooled(tables).query("diagnosis == 'patient'")
    assert described.people == {
        "control": 350 - len(patients),
        "patient": len(patients),
        "All": 350,
    }
    own = described.described["patient"]
    assert tuple(dict(own.numbers["age"]).values()) == pytest.approx(
        (patients.age.mean(), patients.age.std())
    )
    assert own.levels["sex"] == patients.sex.str.lower().value_counts().to_dict()


@pytest.mark.slow
def test_table_one_keeps_a_level_named_like_its_total(tables, tmp_path):
    renamed = {site: table.replace({"patient": "All"}) for site, table in tables.items()}
    levels = {"diagnosis": ["control", "All"]}
    people = associate(renamed, tmp_path, levels=levels).results.participants.people
    assert people["control"] + people["diagnosis: All"] == people["All"] == 350


@pytest.mark.slow
def test_a_site_with_few_patients_gives_no_estimate_of_its_own(tables, tmp_path):
    tables["site02"].loc[6:, "diagnosis"] = "control"
    tables |= {
        f"more{i}": t for i, t in enumerate(generate([80] * 3, regions=5, seed=1).tables.values())
    }
    results = associate(tables, tmp_path, model="meta").results
    assert set(tables) - set(results.findings[0].sites) == {"site02"}
    assert "site02" not in {each.site for each in results.site_estimates}


def test_a_term_that_the_site_determines_is_named(tables, tmp_path):
    for number, table in enumerate(tables.values()):
        table["tesla"] = 3 if number else 1.5
    terms = ["diagnosis", "tesla"]
    (remark,) = associate(tables, tmp_path, OPEN, terms=terms).results.remarks
    assert remark.startswith("tesla[3] does not vary on any one scanner")
    with pytest.raises(InputError, match="cannot be tested, as it does not vary on any one"):
        associate(tables, tmp_path, OPEN, terms=terms, test="tesla")


def test_a_spline_of_a_factor_is_refused(tables, tmp_path):
    with pytest.raises(InputError, match="a spline of 'sex', which has levels"):
        associate(tables, tmp_path, terms=["diagnosis", "spline(sex)"])


def test_a_rare_cell_of_an_interaction_stops_the_study_before_any_product(tables, tmp_path):
    for table in tables.values():
        table.loc[(table.diagnosis == "patient") & (table.index > 3), "sex"] = "M"
    with pytest.raises(
        InputError, match="Fewer than 10 people have diagnosis 'patient' and sex 'f'"
    ):
        associate(tables, tmp_path, terms=["diagnosis", "sex", "diagnosis:sex"])


def test_knots_that_would_isolate_the_oldest_person_stop_the_study(tables, tmp_path):
    second = pooled(tables).age.nlargest(2).iloc[-1]
    knots = {"age": [60, second, second + 1, second + 2]}
    with pytest.raises(InputError, match=r"Fewer than 10 people have spline\(age\) 'above"):
        associate(tables, tmp_path, terms=["diagnosis", "spline(age)"], knots=knots)


@pytest.mark.slow
def test_the_ledger_refuses_a_study_that_differs_in_one_later_scan(tables, tmp_path):
    study, tables = association_study(visit="all"), with_visits(tables)
    for _ in range(2):
        federate(study, make_sites(study, tables, tmp_path))
    tables["site01"] = tables["site01"].drop(index=tables["site01"].query("session == 2").index[0])
    with pytest.raises(DiffersError, match="single out ONE PERSON"):
        federate(study, make_sites(study, tables, tmp_path))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": ["diagnosis + age"]}, "write a column, spline"),
        ({"terms": ["diagnosis", "bs(age, df=4)"]}, "write a column, spline"),
        ({"terms": ["diagnosis, age"]}, "write a column, spline"),
        ({"terms": ["diagnosis", "site"]}, "are implied"),
        ({"terms": ["diagnosis", "diagnosis:sex"]}, "without 'sex'"),
        ({"terms": ["diagnosis", "age", "spline(age)"]}, "and its spline"),
        ({"terms": ["diagnosis", "age", "age:age"]}, r"write spline\(age\)"),
        ({"terms": ["diagnosis", "Diagnosis"]}, "spell them alike"),
        ({"terms": ["spline(diagnosis)"], "test": "spline(diagnosis)"}, "which has levels"),
        ({"test": ["iq"]}, "add it to 'terms'"),
        ({"test": []}, "'test' is missing"),
        ({"knots": {"age": [1, 2, 3]}}, r"add spline\(age\)"),
        ({"covariates": ["iq"]}, "use 'terms'"),
        ({"methods": ["pooled"]}, "is not for the analysis"),
        ({"reference": "control"}, "needs its column"),
        ({"reference": {"diagnosis": "healthy"}}, r"under \[levels\]"),
        ({"features": "images", "visit": "all"}, "one scan a person"),
        ({"analysis": "prediction", "target": "iq"}, "'terms' is not for the analysis"),
    ],
)
def test_a_study_that_cannot_run_says_why(settings, message):
    with pytest.raises(ValueError, match=message):
        association_study(**settings)
