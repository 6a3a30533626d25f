import gzip

import numpy as np
import pandas as pd
import pytest

from multibrain_client.reading import read_split
from multibrain_client.reading.formats import spreadsheets
from multibrain_core.study.schema import Study

STUDY = Study(target="age", features="fc_*")


@pytest.fixture
def table():
    """Two sites that number their people alike, with gaps and a row twice."""
    rng = np.random.default_rng(0)
    values = np.where(rng.random((24, 30)) < 0.1, np.nan, rng.normal(size=(24, 30)))
    people = {"subject": [f"{n % 12:03}" for n in range(24)], "site": np.repeat([*"ab"], 12)}
    table = pd.DataFrame(people | {"age": 30}).join(pd.DataFrame(values).add_prefix("fc_"))
    return pd.concat([table, table[:1]]).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": {}},
        {"t.csv": {"na_rep": "#N/A"}},
        {"t.csv": {"sep": ";", "decimal": ","}},
        {"t.csv": {}, "copy.tsv": {"sep": "\t", "na_rep": "n/a"}},
    ],
)
def test_each_site_gets_its_own_numbers_however_they_are_read(table, files, tmp_path):
    for name, options in files.items():
        table.to_csv(tmp_path / name, index=False, **options)
    north, south = read_split(tmp_path, "site", STUDY)
    for records in north, south:
        own = table[table.site == records.site].drop_duplicates().set_index("subject")
        expected = own.filter(like="fc_").sort_index().sort_index(axis=1)
        pd.testing.assert_frame_equal(records.features, expected, check_exact=True)


def test_a_decimal_comma_in_another_column_makes_a_feature_doubtful(refusal):
    text = "subject\tage\ta_thickness\n1\t30,5\t1.234\n2\t41,5\t2.345\n"
    assert "may mark decimals or thousands" in refusal({"t.tsv": text})


def test_a_table_that_is_named_may_be_gzipped(table, tmp_path):
    for name in "t.csv", "t.csv.gz":
        table.to_csv(tmp_path / name, index=False)
    plain, packed = (read_split(tmp_path / name, "site", STUDY) for name in ("t.csv", "t.csv.gz"))
    pd.testing.assert_frame_equal(plain[0].features, packed[0].features)


def test_a_gzipped_table_is_refused_if_cut_short_or_too_large_unpacked(refusal, monkeypatch):
    packed, toml = gzip.compress(b"subject,age,a_thickness\n" * 100), 'tables = ["t.csv.gz"]'
    assert "cut short" in refusal({"t.csv.gz": packed[:-9]}, toml)
    monkeypatch.setattr(spreadsheets, "MOST_BYTES", 1000)
    assert "over the limit" in refusal({"t.csv.gz": packed}, toml)
