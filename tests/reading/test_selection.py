import numpy as np
import pytest
from numpy.testing import assert_array_equal

from multibrain_client.reading.tables.selection import EXCLUDED, NOT_INCLUDED, OTHER_VISITS
from multibrain_client.reading.tables.sessions import in_order, session_name

VISITS = {
    "scans.csv": "id,visit,qc,scanner,a_thickness\n"
    "a,ses-10,1,Prisma,2.1\na,ses-2,1,Trio,2.2\nb,ses-1,0,trio,-9999\nb,ses-2,1,TRIO,2.4\n",
    "ages.csv": "id,session,age\na,2,30\na,10,35\nb,01,40\nb,02,41\n",
    "people.csv": "id,sex\nb,F\na,M\n",
}
GOOD = {"include": {"qc": {"min": 1}}}
CLINIC = "id,dx,age,a_thickness\na,CN,60,2\nb,AD,70,2\nc,MCI,80,2\nd,,90,2\ne,AD,,2\n"
DIAGNOSIS = {"target": "dx", "classes": ["CN", "AD"]}


@pytest.mark.parametrize(
    "sessions",
    [
        ["ses-1", "ses-2", "ses-10"],
        ["sc", "bl", "m06", "m12", "y2", "m108"],
        ["V1", "V2", "V10"],
        ["pre", "post"],
        ["2019-12-31", "2020-02-01", "2020-10-01 08:00:00"],
        ["baseline_year_1_arm_1", "2_year_follow_up_y_arm_1", "10_year_follow_up_y_arm_1"],
    ],
)
def test_the_order_of_sessions(sessions):
    names = [session_name(session) for session in sessions]
    assert in_order(names[::-1]) == names


@pytest.mark.parametrize(
    "sessions",
    [
        ["meg", "mri"],
        ["01/02/2020", "02/01/2020"],
        ["01.03.2020", "02.01.2020"],
        ["v1", "m6"],
        ["", "1"],
    ],
)
def test_an_unclear_order(sessions):
    assert in_order(sessions) is None


@pytest.mark.parametrize(
    ("visit", "ages", "scanner"),
    [("first", [30, 41], "trio"), ("last", [35, 41], "prisma"), ("ses-02", [30, 41], "trio")],
)
def test_one_visit_a_person_after_inclusion(read, visit, ages, scanner):
    records = read(VISITS, visit=visit, covariates="sex", **GOOD)
    assert records.target.tolist() == ages
    assert records.covariates.sex.to_dict() == {"a": "m", "b": "f"}
    assert records.scanners == {"a": scanner, "b": "trio"}
    assert records.dropped == {NOT_INCLUDED: 1, OTHER_VISITS: 1}


def test_sessions_that_need_help(read, refusal):
    text = "id,stage,age,a_thickness\na,late,35,2\na,early,30,2"
    assert "a 'session' column" in refusal(text)
    toml = '[columns]\nsession = "stage"\n'
    assert "sessions 'early', 'late' of 'a' is unclear" in refusal(text, toml)
    assert "asks for visit 'v1'" in refusal(text, toml, visit="V1")
    assert read(text, toml + '[values.session]\n1 = "early"\n2 = "late"').target.tolist() == [30]


def test_sessions_that_match_none(refusal):
    assert "match none" in refusal(VISITS | {"ages.csv": "id,visit,age\na,bl,30"})


def test_a_scan_is_not_matched_to_a_visit_by_guess(refusal):
    message = refusal({"ages.csv": VISITS["ages.csv"], "t.csv": "id,a_thickness\na,2"})
    assert "'a' is on rows that differ in 'age'" in message


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("{}_ses-2", "{}_ses-10"),
        ("{}_ses-1_T1w", "{}_ses-2_T1w"),
        ("{}_bl", "{}_m12"),
        ("{}_V1", "{}_V2"),
        ("{}", "{}_rescan"),
        ("{0}_tp1.long.{0}", "{0}_tp2.long.{0}"),
    ],
)
def test_sessions_inside_ids(read, first, second):
    rows = [
        f"{form.format(p)},{value}\n"
        for p in ("s1", "s2")
        for form, value in ((second, 3), (first, 2))
    ]
    records = read({"t.csv": "id,a_thickness\n" + "".join(rows), "p.csv": "id,age\ns1,30\ns2,40"})
    assert records.features.a_thickness.to_dict() == {"s1": 2, "s2": 2}
    assert records.target.tolist() == [30, 40]
    assert "were read as a person and a session" in records.notes[0]


def test_ids_that_only_look_like_sessions(read):
    men = "id,age,a_thickness\n" + "".join(f"KKI_M{i:02},30,2\n" for i in range(3))
    assert len(read(men).target) == 3
    twins = "id,age,a_thickness\nf1_T1,30,2\nf1_T2,30,3"
    assert len(read(twins).target) == 1
    assert len(read(twins, "[columns]\nsession = []").target) == 2


@pytest.mark.parametrize("toml", ['exclude = ["a", "b_ses-1"]', 'exclude = "out.txt"'])
def test_excluding_a_person_and_a_scan(read, toml):
    records = read(VISITS | {"out.txt": "# Motion\na, moved\r\n\nb_ses-01 # ringing\n"}, toml)
    assert records.target.to_dict() == {"b": 41}
    assert records.dropped == {EXCLUDED: 3}


def test_slips_in_exclude(read, refusal):
    assert "IDs that no table has ('z')" in read(CLINIC, 'exclude = ["z"]').notes[0]
    assert "names the file 'a', which is not there" in refusal(CLINIC, 'exclude = "a"')


def test_a_range_includes_its_ends_and_no_missing_value(read):
    assert read(CLINIC, include={"age": {"min": 70, "max": 80}}).target.tolist() == [70, 80]


def test_a_level_outside_the_classes(read, refusal):
    assert "found 'mci'" in refusal(CLINIC, **DIAGNOSIS)
    records = read(CLINIC, include={"dx": ["CN", "AD"]}, **DIAGNOSIS)
    assert records.target.to_dict() == {"a": 0, "b": 1, "e": 1}
    records = read(CLINIC, predict_only=["MCI"], **DIAGNOSIS)
    assert_array_equal(records.target, [0, 1, np.nan, np.nan, 1])
    assert records.predicted_only == {"c"}


def test_other_codes_do_not_quietly_exclude_everyone(refusal):
    message = refusal("id,dx,a_thickness\na,1,2", include={"dx": ["CN", "AD"]}, **DIAGNOSIS)
    assert "found '1' where the study includes only 'CN', 'AD'" in message


def test_a_rule_on_the_target_spares_an_unlabelled_site(read):
    assert len(read("id,a_thickness\na,2", include={"age": {"max": 50}}).target) == 1


def test_a_site_where_nobody_is_included(read):
    records = read(CLINIC, include={"age": {"max": 50}}, covariates="dx")
    assert records.features.shape == (0, 1)
    assert records.dropped == {NOT_INCLUDED: 5}
