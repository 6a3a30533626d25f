import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

from multibrain_client.reading import read_frame, read_site, read_split
from multibrain_core.errors import InputError
from multibrain_core.study.schema import Study

STUDY = Study(target="age", features="*_thickness")


def test_ids_are_text_and_join_by_value(read):
    ids = [
        "0506",
        "506",
        "12345678901234567890",
        "12345678901234567891",
        "=1+1",
        "../x",
        "NA",
        "sub-01",
        "01",
    ]
    rows = [f"{name},{number}\n" for number, name in enumerate(ids, 1)]
    records = read(
        {"a.csv": "id,age\n" + "".join(rows), "b.csv": "code,a_thickness\n" + "".join(rows[::-1])}
    )
    assert list(records.features.index) == sorted(ids)
    assert records.target.to_dict() == {name: number for number, name in enumerate(ids, 1)}
    assert_array_equal(records.features.a_thickness, records.target)


def test_unmatched_ids_are_reported(read):
    records = read({"a.csv": "id,age\ns1,30\n02,-9999", "b.csv": "id,a_thickness\ns1,2\nsub-02,3"})
    assert_array_equal(records.target, [30, np.nan])
    assert records.notes == (
        "a.csv: rows without features were left out ('02').",
        "a.csv has no row for 'sub-02'.",
    )


def test_tables_that_share_no_id(refusal):
    message = refusal({"a.csv": "id,age\n01,30", "b.csv": "id,a_thickness\nsub-01,2"})
    assert "such as '01', is among those of b.csv, such as 'sub-01'" in message


def test_tables_may_continue_each_other(read):
    records = read({"a.csv": "id,age,a_thickness\ns1,30,2", "b.csv": "a_thickness,id,age\n3,s2,40"})
    assert records.features.a_thickness.tolist() == [2, 3]
    assert records.notes == ()


def test_repeated_ids(read, refusal):
    text = "id,age,a_thickness\ns1,,2\ns2,40,3\ns1,NA,2.0\n"
    assert read(text).features.a_thickness.tolist() == [2, 3]
    assert "column 'id': 's2' is on rows that differ in 'age'" in refusal(text + "s2,41,3")


def test_a_column_in_two_tables_is_kept_once(read, refusal):
    files = {"lh.csv": "id,eTIV\ns1,1484562.3", "rh.csv": "id,ICV\ns1,1.48456e+06"}
    assert read(files, features="eTIV").features.to_dict("list") == {"etiv": [1484562.3]}
    message = refusal({"rh.csv": "id,ICV\ns1,1500000"}, features="eTIV")
    assert "same column as 'eTIV' in lh.csv, but differs for subject 's1'" in message
    assert read({}, '[columns]\neTIV = "ICV"', features="eTIV").features.etiv.tolist() == [1.5e6]


def test_a_table_splits_by_site(write):
    text = (
        "id,Centre,age,a_thickness\n1,West,30,2\n1,<b>,31,3\n2, WEST,32,4\n3,West.,3,5\n4,West,3,6"
    )
    folder = write({"t.csv": text, "site.toml": "missing = [30]"})
    first, second = read_split(folder / "t.csv", "centre", STUDY.replace(features=("*",)))
    assert (first.site, first.features.to_dict()) == ("<b>", {"a_thickness": {"1": 3}})
    assert (second.site, second.target.tolist()) == ("West", [30, 32, 3, 3])


@pytest.mark.parametrize(
    ("row", "column", "words"),
    [
        ("s2,,3", "site", "subject 's2' has no site"),
        ("s2,B,x", "site", "Site 'B', t.csv, column 'a_thickness'"),
        ("", "sites", r"no site column 'sites' \(did you mean 'site'"),
    ],
)
def test_errors_in_splitting(write, row, column, words):
    folder = write({"t.csv": f"id,site,a_thickness\ns1,A,2\n{row}"})
    with pytest.raises(InputError, match=words):
        read_split(folder / "t.csv", column, STUDY)


def test_a_single_table_is_a_site(write):
    records = read_site(write({"t.csv": "id,a_thickness\ns1,2"}) / "t.csv", STUDY)
    assert (records.site, records.features.shape) == ("t", (1, 1))


def test_a_frame_with_any_types():
    frame = pd.DataFrame(
        {
            "age": pd.array([30, None], dtype="Int64"),
            "sex": pd.Categorical(["M", None]),
            "a_thickness": np.array([2.5, 3], dtype=np.float32),
        },
        index=pd.Index([2**60 + 1, 2**60], name="subject"),
    )
    records = read_frame(frame, STUDY.replace(covariates=("sex",)), "x")
    assert records.features.a_thickness.to_dict() == {str(2**60): 3, str(2**60 + 1): 2.5}
    assert_array_equal(records.target, [np.nan, 30])
    assert records.covariates.sex.isna().tolist() == [True, False]


@given(
    st.lists(st.floats(0, 50, exclude_min=True) | st.just(np.nan), min_size=2, max_size=20),
    st.sampled_from([(",", "."), ("\t", "."), (";", "."), (";", ",")]),
)
@pytest.mark.slow
def test_a_frame_and_its_file_read_alike(tmp_path_factory, values, marks):
    frame = pd.DataFrame({"a_thickness": values, "age": 30.5, "subject": range(len(values))})
    path = tmp_path_factory.mktemp("site") / "t.csv"
    frame[::-1].to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    from_file, from_frame = read_site(path, STUDY), read_frame(frame, STUDY, "t")
    assert_frame_equal(from_file.features, from_frame.features, check_exact=True)
    assert_series_equal(from_file.target, from_frame.target)
    assert_array_equal(from_file.features.a_thickness[frame.subject.astype(str)], values)
