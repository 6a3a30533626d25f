import numpy as np
import pytest
from numpy.testing import assert_array_equal

DIAGNOSIS = {"target": "dx", "classes": ["control", "Autism"]}


def table(name, *cells):
    return f"id,a_thickness,{name}\n" + "".join(f"s{i},2.5,{c}\n" for i, c in enumerate(cells))


def test_a_pattern_takes_nothing_that_has_another_role(read):
    text = ",SUB_ID,subject,site,visit,scanner,YEARS,age,Sex,ICV,x\n0,5,6,7,1,2,30,360,1,9,2.5"
    records = read(
        text, '[columns]\nage = "years"', features="*", covariates="sex", adjust_for="eTIV"
    )
    assert records.features.to_dict() == {"x": {"6": 2.5}}
    assert records.target.tolist() == [30]
    assert records.covariates.to_dict("list") == {"sex": [1], "eTIV": [9]}
    assert records.files == dict.fromkeys(["x", "age", "sex", "eTIV"], "t.csv")


def test_the_target_is_no_covariate_in_another_spelling(refusal):
    assert "another spelling" in refusal(table("ICV", 1), target="eTIV", covariates="ICV")


def test_a_name_with_pattern_characters(read):
    assert list(read("id,v[1],v1\ns1,2,3", features="v[1]").features) == ["v[1]"]


def test_a_hemispheres_mean_must_be_asked_for(read):
    text = "SubjID,L_cuneus_thickavg,LThickness\ns1,2,3"
    assert list(read(text).features) == ["lh_cuneus_thickness"]
    assert list(read(text, features="*MeanThickness*").features) == ["lh_meanthickness_thickness"]


def test_a_site_without_the_target_is_unlabelled(read):
    records = read(table("ages", 30))
    assert records.target.isna().all()
    assert "(did you mean 'ages'?), so the site is unlabelled" in records.notes[0]


@pytest.mark.parametrize(
    ("toml", "study", "words"),
    [
        (
            "",
            {"covariates": "sexe"},
            "t.csv: the covariate 'sexe' has no column (did you mean 'sex",
        ),
        ("", {"features": ["*_thickness", "*_area"]}, "no feature column matches '*_area'"),
        ("", {"include": {"qc": ["pass"]}}, "the inclusion rule on 'qc' has no column"),
        ('[columns]\nage = "YEARS"', {}, "there is no column 'YEARS'"),
        ('[columns]\nsubject = "code"', {}, "there is no column 'code'"),
        ('[columns]\nsex = "dx"', DIAGNOSIS, "back to front"),
    ],
)
def test_a_lacking_column(refusal, toml, study, words):
    assert words in refusal(table("sex", "M"), toml, **study)


def test_missing_cells(read):
    records = read(
        table("age", "", "NA", "n/a", "NaN", ".", "-9999.0", "?", 4), 'missing = [-9999, "?"]'
    )
    assert_array_equal(records.target, [np.nan] * 7 + [4])


def test_missing_codes_by_column(read):
    records = read("id,age,a_thickness\na,0,0\nb,1,2", '[missing]\n"*_thickness" = 0')
    assert records.target.tolist() == [0, 1]
    assert_array_equal(records.features.a_thickness, [np.nan, 2])


@pytest.mark.parametrize("code", ["-9999", "-999", "999", "inf", "-inf", "3.4e+38"])
def test_undeclared_codes(read, refusal, code):
    text = table("age", 30, code, 40)
    assert f"t.csv, column 'age': {code} looks like a code" in refusal(text)
    assert f"missing = [{code}]" in refusal(text)
    assert read(text, target="other").features.shape == (3, 1)
    assert_array_equal(read(text, f"missing = [{code}]").target, [30, np.nan, 40])


@pytest.mark.parametrize("cells", [(950, 999, 1200), (-1200, -999, 300), (999,)])
def test_a_code_among_like_values_is_a_value(read, cells):
    assert tuple(read(table("age", *cells)).target) == cells


def test_a_code_among_words(refusal):
    assert "-9999 looks like a code" in refusal(table("hand", "L", "R", -9999), covariates="hand")


@pytest.mark.parametrize("stray", ["unknown", "89+", "1_2", "#DIV/0!"])
def test_a_stray_word_makes_no_category(refusal, stray):
    message = refusal(table("iq", 100, 110, stray), covariates="iq")
    assert f"column 'iq': {stray!r} (subject 's2') is not a number" in message


def test_words_in_a_regression_target(refusal):
    assert "list the levels under 'classes'" in refusal(table("age", "young", "old"))


def test_covariates_keep_their_kind(read):
    assert read(table("sex", 1, 2), covariates="Sex").covariates.Sex.dtype == float
    assert read(table("sex", "m", " M"), covariates="sex").covariates.sex.tolist() == ["m", "m"]


def test_declared_levels_give_the_spelling(read):
    records = read(
        table("region", "eu", "NA", ""), covariates="region", levels={"region": ["EU", "NA"]}
    )
    assert records.covariates.region.fillna("-").tolist() == ["EU", "NA", "-"]


def test_other_codes_are_never_guessed(read, refusal):
    study = {"covariates": "sex", "levels": {"sex": ["M", "F"]}}
    message = refusal(table("SEX", 1, 2), **study)
    assert "t.csv, column 'SEX': found '1', '2' where the levels allowed are 'M', 'F'" in message
    assert "[values.sex]" in message
    records = read(table("SEX", 1, 2.0), "[values.sex]\nM = 1\nF = 2", **study)
    assert records.covariates.sex.tolist() == ["M", "F"]


def test_a_code_left_unmapped(refusal):
    assert "found '3'" in refusal(
        table("sex", 1, 2, 3), "[values.sex]\nM = 1\nF = 2", covariates="sex"
    )


def test_classes_become_indices(read, refusal):
    assert_array_equal(
        read(table("dx", "AUTISM", " control", ""), **DIAGNOSIS).target, [1, 0, np.nan]
    )
    assert "found 'mci', 'control'" in refusal(table("dx", "MCI", "control"), **DIAGNOSIS)


def test_codes_may_swap(read):
    records = read(table("dx", 0, 1), "[values.dx]\n0 = 1\n1 = 0", target="dx", classes=[0, 1])
    assert records.target.tolist() == [1, 0]


def test_what_site_toml_declares(read, refusal):
    toml = """reference = ["s0", "s9"]
        [expected_rates]
        autism = 0.25
        Control = 0.75
        [processing]
        FreeSurfer = 7.4
        [policy]
        min_subjects = 20"""
    records = read(table("dx", "", ""), toml, **DIAGNOSIS)
    assert records.reference == {"s0"}
    assert "'reference' in site.toml lists IDs that no table has ('s9')." in records.notes
    assert records.expected_rates == (0.75, 0.25)
    assert records.processing == {"freesurfer": "7.4"}
    assert records.policy.min_subjects == 20
    assert "give a share for each" in refusal({}, target="dx", classes=["control", "AD"])
