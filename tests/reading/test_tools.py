"""Tables as imaging and clinical tools write them. Each remedy that an error offers is followed."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from multibrain_client.reading import site_files

PEOPLE = "participant_id\tage\tsex\nsub-01\t30\tF\nsub-02\t40\tM\n"
THICKNESS = "subject,a_thickness\nsub-01,2.5\nsub-02,2.4\n"
SCANS = "subject,session,a_thickness\nsub-01,1,2.5\nsub-01,2,2.3\nsub-02,1,2.4\nsub-02,2,2.2\n"


def said(records):
    return " ".join(records.notes)


def parcellation(side, thickness):
    columns = "StructName NumVert SurfArea GrayVol ThickAvg ThickStd MeanCurv GausCurv FoldInd"
    return f"# hemi {side}\n# ColHeaders {columns} CurvInd\ncuneus 9 9 9 {thickness} 1 1 1 1 1\n"


def test_a_sessions_own_age_comes_before_the_participants(read, write):
    files = {
        "participants.tsv": PEOPLE,
        "sub-01/sub-01_sessions.tsv": "session_id\tage\nses-1\t30\nses-2\t35\n",
        "t.csv": SCANS,
    }
    later = read(files, visit="last")
    assert_array_equal(later.y, [35, 40])
    assert "one age for all of a person's sessions" in said(later)
    files["sub-02/sub-02_sessions.tsv"] = "session_id\tage\nses-1\t40\nses-2\tn/a\n"
    assert_array_equal(read(files, visit="last").y, [35, np.nan])
    untimed = read(files | {"t.csv": THICKNESS})
    assert_array_equal(untimed.y, [30, 40])
    assert "no session's 'age' was used" in said(untimed)


def test_all_tables_of_sessions_inherit_one_sidecar(read, write):
    files = {
        "sessions.json": '{"age": {"Units": "weeks"}}',
        "sub-01/sub-01_sessions.tsv": "session_id\tage\nses-1\t26\nses-2\t52\n",
        "t.csv": SCANS,
    }
    assert read(files).y[0] == pytest.approx(0.5, abs=0.01)
    assert "sessions.json" in [path.name for path in site_files(write({}))]


def test_phenotype_tables_are_read_with_their_levels(read):
    files = {
        "phenotype/clinic.tsv": "participant_id\tage\tsex\nsub-01\t30\t2\nsub-02\t40\t1\n",
        "phenotype/clinic.json": json.dumps({"sex": {"Levels": {"1": "male", "2": "female"}}}),
        "t.csv": THICKNESS,
    }
    records = read(files, covariates=["sex"], levels={"sex": ["F", "M"]})
    assert list(records.covariates.sex) == ["F", "M"]
    assert_array_equal(records.y, [30, 40])


@pytest.mark.parametrize(
    ("column", "files", "toml"),
    [
        ("age", {"p.json": '{"age": {"Units": "month"}}'}, ""),
        ("age", {}, '[units]\nage = "months"'),
        ("Age (months)", {}, '[columns]\nage = "Age (months)"'),
        ("interview_age", {}, '[columns]\nage = "interview_age"'),
    ],
)
def test_ages_in_months_become_years_before_the_rules(read, column, files, toml):
    files = files | {"p.tsv": f"subject\t{column}\nsub-01\t18\nsub-02\t120\n", "t.csv": THICKNESS}
    records = read(files, toml, include={"age": {"max": 5}})
    assert_allclose(records.y, [1.5])
    assert "is in months, and was converted to years" in said(records)


def test_ages_stay_in_the_unit_that_the_study_names_or_vouches_for(read):
    files = {"p.json": '{"age": {"Units": "months"}}', "p.tsv": PEOPLE, "t.csv": THICKNESS}
    assert_array_equal(read(files, same_units="age").y, [30, 40])
    assert_array_equal(
        read(files, '[columns]\nage_months = "age"', target="age_months").y, [30, 40]
    )


def test_what_cannot_be_measured_is_missing(read):
    records = read("id,age,a_thickness,b_thickness\ns1,-1,2.5,2\ns2,89+,0,2\ns3,0,#NULL!,-1\n")
    assert_array_equal(records.y, [np.nan, 89, 0])
    assert_array_equal(records.features, [[2.5, 2], [np.nan, 2], [np.nan, np.nan]])
    assert "negative age was taken for a missing value ('s1')" in said(records)
    assert "0 or less was taken for a missing value ('s2', 's3')" in said(records)
    assert "89+ was read as its number ('s2')" in said(records)


@pytest.mark.parametrize("cell", [">89", "89 +", "≥ 89", "89 or older"])
def test_other_ways_to_cap_an_age(read, cell):
    assert read(f"id,age,a_thickness\ns1,{cell},2\n").y[0] == 89


def test_an_age_that_nobody_reaches_is_asked_about(read, refusal):
    table = "id,age,a_thickness\ns1,30,2\ns2,360,2\ns3,42,2\n"
    assert "360 (subject 's2') is no age in years" in refusal(table)
    assert_array_equal(read(table, "missing = [360]").y, [30, np.nan, 42])
    assert_allclose(read(table, '[units]\nage = "months"').y, [2.5, 30, 3.5])


def test_an_unknown_unit_of_age_is_asked_about(read, refusal):
    files = {"p.json": '{"age": {"Units": "M"}}', "p.tsv": PEOPLE, "t.csv": THICKNESS}
    assert "the unit 'M'" in refusal(files)
    assert_allclose(read(files, '[units]\nage = "months"').y, [30 / 12, 40 / 12])


def test_site_toml_has_the_last_word_on_89_plus(read):
    table = "id,age,a_thickness\ns1,89+,2\n"
    assert np.isnan(read(table, 'missing = ["89+"]').y[0])
    assert read(table, '[values.age]\n93 = "89+"').y[0] == 93


def test_one_protected_value_does_not_change_how_others_are_read(read):
    for other in (30, -0.5):
        table = f"id,age,a_thickness\ns1,-1,2\ns2,{other},2\n"
        assert np.isnan(read(table, demographic=["sex"], release="protected").y[0])


def test_centred_columns_and_empty_volumes_are_values(read):
    table = "id,age,a_thickness,lesions\ns1,-1,0,0\ns2,-7.5,-0.2,0\ns3,8.5,0.2,9\n"
    records = read(table, features="*")
    assert_array_equal(records.y, [-1, -7.5, 8.5])
    assert not records.features.isna().any(axis=None)


def test_two_intracranial_volumes_run_together_are_explained(read, refusal):
    table = "SubjID,age,ICV\ns1,30,{}\n"
    message = refusal(table.format("1500100.2500001200300.500000"), features="ICV")
    first = re.search(r"sTIV together.* here ([\d.]+)\.$", message)[1]
    assert read(table.format(first), features="ICV").features.etiv.iloc[0] == 1500100.25


@pytest.mark.parametrize("separator", ["\t", " ", ","])
@pytest.mark.parametrize(
    "rows",
    [
        ['"subject"|"age"|"a_thickness"', '"1"|"s1"|30|2.5', '"5"|"s2"|40|2.4'],
        ["age|a_thickness", "s1|30|2.5", "s2|40|2.4"],
    ],
)
def test_rs_row_names_have_no_name_in_the_header(read, rows, separator):
    records = read({"t.txt": "\n".join(rows).replace("|", separator)})
    assert records.target.to_dict() == {"s1": 30, "s2": 40}
    assert list(records.features.a_thickness) == [2.5, 2.4]


@pytest.mark.parametrize("rows", ["1,30,2,5\n2,40,2,4", "s1,30,2.5,1\ns2,40,2.4,1"])
def test_a_cell_too_many_is_not_always_a_row_name(refusal, rows):
    assert "give each column a name" in refusal(f"subject,age,a_thickness\n{rows}\n")


def test_numeric_row_names_are_ids_unless_they_count_the_rows(read, refusal):
    table = '"",a_area,b_area,age\n{},900,1500,30\n{},917,1600,40\n'
    records = read(table.format(5001, 5038), features="*")
    assert (list(records.features.index), records.features.shape[1]) == (["5001", "5038"], 2)
    assert "no subject column" in refusal(table.format(1, 2), features="*")
    assert "either its first column or 'a_area'" in refusal(table.format(7, 9), features="b_*")
    for name in ("", "Unnamed: 0"):
        named = read(table.format(7, 9), f'[columns]\nsubject = "{name}"', features="b_*")
        assert list(named.features.index) == ["7", "9"]


def test_a_row_of_descriptions_is_skipped(read):
    records = read("id\tage\ta_thickness\nThe ID\tAge at scan\tIn mm\ns1\t30\t2.5\ns2\t40\t2.4\n")
    assert records.target.to_dict() == {"s1": 30, "s2": 40}
    assert "describes them" in said(records)


@pytest.mark.parametrize("features", ["*-Hippocampus", "*"])
def test_freesurfers_transposed_table(read, features):
    table = "Measure:volume\tsub-01\tsub-02\nLeft-Hippocampus\t41\t42\nRight-Hippocampus\t43\t44\n"
    records = read({"aseg.tsv": table}, features=features)
    assert records.features.right_hippocampus.to_dict() == {"sub-01": 43, "sub-02": 44}


def test_a_file_a_subject_is_joined_by_its_name(read):
    files = {f"f{n}.txt": f"Measure:volume\ts{n}\nLeft-Hippocampus\t4{n}\n" for n in (1, 2)}
    records = read(files | {"c.csv": "file,age\nf2.txt,40\nf1.txt,30\n"}, features="Left-*")
    assert records.target.to_dict() == {"s1": 30, "s2": 40}
    assert list(records.features.left_hippocampus) == [41, 42]


def test_two_measures_under_one_name_can_both_be_kept(read, refusal):
    files = {
        f"dti_{m}.csv": f"SubjID,age,ACR-L\ns1,30,{v}\n" for m, v in {"FA": 5, "MD": 7}.items()
    }
    line = re.search(r"such as (.+) under \[column_names\]", refusal(files, features="ACR-*"))[1]
    both = read(files, f"[column_names]\n{line}", features="ACR-*")
    assert both.features.iloc[0].to_dict() == {"acr_l": 5, "acr_l_2": 7}
    prefixed = read(files, '[column_names]\n"*_MD.csv" = "MD {column}"', features="MD_*")
    assert prefixed.features.iloc[0].to_dict() == {"md_acr_l": 7}
    assert "no table's name" in refusal(files, '[column_names]\n"x" = "{column}_2"')


def test_names_as_r_rewrites_them(read):
    table = '"id","Age..y.","FX.ST.L"\ns1,30,0.5\n'
    records = read(table, target="Age (y)", features="FX/ST-L")
    assert (records.y[0], records.features.iloc[0].to_dict()) == (30, {"fx/st_l": 0.5})


def test_cat12s_tables_and_xml_give_freesurfers_names(read, refusal):
    xml = (
        "<S><aparc_DK40><ids>[1;2;3]</ids><names><item>lunknown</item><item>lcuneus</item>"
        "<item>rcuneus</item></names><data><thickness>[NaN;{};2.2]</thickness></data></aparc_DK40>"
        "<aparc_a2009s><names><item>lG_cuneus</item></names><data><thickness>9</thickness></data>"
        "</aparc_a2009s></S>"
    )
    expected = {"lh_cuneus_thickness": [2.5, 2.4], "rh_cuneus_thickness": [2.2, 2.2]}
    files = {f"label/catROIs_sub-0{n}_T1w.xml": xml.format(v) for n, v in {1: 2.5, 2: 2.4}.items()}
    assert read(files | {"p.tsv": PEOPLE}).features.to_dict("list") == expected
    assert "cut short" in refusal({"label/catROIs_sub-03_T1w.xml": xml[:60]})
    export = "names,lunknown,lcuneus,rcuneus\nsub-01_T1w,NaN,2.5,2.2\nsub-02_T1w,NaN,2.4,2.2\n"
    records = read({"ROI_catROIs_aparc_DK40_thickness.csv": export})
    assert records.features.to_dict("list") == expected
    assert_array_equal(records.y, [30, 40])
    assert list(read({}, features="lcuneus").features.lcuneus) == [2.5, 2.4]


def test_other_stats_files_are_named_and_dkt_stays_apart_from_desikan(read, refusal):
    aseg = "# ColHeaders StructName Volume_mm3\nLeft-Hippocampus 4000\n"
    files = {"s1/stats/aseg.stats": aseg} | {
        f"s1/stats/{side}.aparc.DKTatlas.mapped.stats": parcellation(side, 2.5)
        for side in ("lh", "rh")
    }
    pattern = re.search(r"To read '(.+?)', list .* 'tables'", refusal(files))[1]
    records = read(files, f'tables = ["{pattern}"]')
    assert (records.features.shape, records.parcellation) == ((1, 2), "DKT")
    desikan = {"s2/stats/lh.aparc.stats": parcellation("lh", 2.4)}
    assert "DKT atlas" in refusal(desikan, 'tables = ["*/stats/?h.*.stats"]')
    assert read({}, 'tables = ["*/stats/?h.aparc.stats"]').parcellation == "Desikan"


REDCAP = (
    "record_id,redcap_event_name,sex,age,a_thickness\n"
    "1,enrolment,F,,\n1,mri,,30,2.5\n2,enrolment,M,,\n2,mri,,40,2.4\n"
)


@pytest.mark.parametrize("toml", ["", '[columns]\nsession = "redcap_event_name"'])
def test_redcaps_events_make_one_person(read, toml):
    records = read(REDCAP, toml, covariates=["sex"])
    assert (list(records.covariates.sex), list(records.y)) == (["f", "m"], [30, 40])
    assert list(records.features.a_thickness) == [2.5, 2.4]


def test_sex_asked_once_holds_at_later_scans_but_age_does_not(read):
    table = "id,visit,sex,age,a_thickness\n1,1,F,30,2.5\n1,2,,,2.4\n"
    records = read(table, covariates=["sex"], visit="last")
    assert (records.covariates.sex.iloc[0], np.isnan(records.y[0])) == ("f", True)


def test_m_and_male_are_one_level(read):
    files = {
        "a.csv": "id,sex,a_thickness\n1,M,2\n2,female,2\n3,F,2\n",
        "b.csv": "id,sex\n1,m\n2,f\n",
    }
    assert list(read(files, covariates=["sex"]).covariates.sex) == ["male", "female", "female"]
    assert list(read(files, target="sex", classes=["F", "M"]).y) == [1, 0, 0]
    assert list(read(files, include={"sex": ["female"]}).features.index) == ["2", "3"]


@pytest.mark.parametrize("name", ["Mean (n=24)", "Mean ± SD", "Std. Dev.", "Group mean", "N = 24"])
def test_a_summary_row_is_nobody(read, name):
    records = read(f"id,age,a_thickness\nSD01,30,2\n{name},30,2\nSUM-2,40,3\n{name},35,2.5\n")
    assert list(records.features.index) == ["SD01", "SUM-2"]


def test_a_stated_encoding(read, refusal):
    files = {
        "t.csv": "id,věk,a_thickness\nŘehoř,30,2.5\nŁoś,40,2\n".encode("cp1250"),
        "out.txt": "Łoś\n",
        "site.toml": 'encoding = "cp1250"\nexclude = "out.txt"\n[columns]\nage = "věk"'.encode(
            "cp1250"
        ),
    }
    assert read(files).target.to_dict() == {"Řehoř": 30}
    with pytest.raises(Exception, match="name an encoding such as"):
        read({}, 'encoding = "czech"')
