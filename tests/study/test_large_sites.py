"""What a site writes stays exact, and its pages short, however many people it has."""

import csv

import numpy as np
import pandas as pd
import pytest

from multibrain import run_study
from multibrain_client.analyses import normative
from multibrain_client.prediction import local_report
from multibrain_core.system.files import write_table
from multibrain_simulations.cohort import generate


def test_a_block_of_numbers_is_written_exactly(tmp_path):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(3, 200)) * 10.0 ** rng.integers(-300, 300, (3, 200))
    numbers[0, :4] = np.nan, np.inf, -np.inf, -1e-7
    write_table(
        tmp_path / "t.csv", ["id", *map(str, range(200))], [["=a"], ["b,\n"], ["é"]], numbers
    )
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    assert [row[0] for row in rows] == ["'=a", "b,\n", "é"]
    assert rows[0][1] == ""
    np.testing.assert_array_equal([[float(c or "nan") for c in row[1:]] for row in rows], numbers)


@pytest.mark.parametrize(
    ("settings", "table"),
    [
        ({"target": "age", "methods": ["mean"]}, "validation.csv"),
        ({"analysis": "normative", "terms": ["age"]}, "deviations.csv"),
    ],
)
@pytest.mark.slow
def test_a_page_stops_where_its_table_goes_on(tmp_path, monkeypatch, settings, table):
    for module in (local_report, normative):
        monkeypatch.setattr(module, "MOST_LINES", 7)
    run_study(
        generate([40] * 3, regions=4).tables, out=tmp_path, features="*_thickness", **settings
    )
    page = (tmp_path / "sites/site00/report.html").read_text()
    assert page.count("<td>site00-") == 7
    assert "the first 7 of 40" in page
    assert len(pd.read_csv(tmp_path / "sites/site00" / table)) == 40
