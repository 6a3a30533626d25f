import numpy as np
import pytest

from multibrain_simulations.cohort import MEAN_AGE, Shifts, generate
from multibrain_simulations.consortium import consortium

TRUTHS = {
    "scanner_offset": {"offset"},
    "scanner_scale": {"scale"},
    "population": {"mean_age"},
    "class_rates": {"class_rates"},
    "relation": {"ageing", "atrophy"},
}


@pytest.mark.parametrize("shift", TRUTHS)
def test_each_shift_alone_changes_only_its_own_truth(shift):
    first, second = map(vars, generate([20, 20], Shifts(**{shift: 0.5})).truth.values())
    assert {name for name in first if np.any(first[name] != second[name])} == TRUTHS[shift]


def test_the_tables_follow_the_truth():
    cohort = generate([20_000], regions=5)
    (table,), (truth,) = cohort.tables.values(), cohort.truth.values()
    design = np.column_stack([table.age - MEAN_AGE, table.diagnosis == "patient", np.ones(20_000)])
    slopes = np.linalg.lstsq(design, table.filter(like="_thickness"))[0]
    np.testing.assert_allclose(slopes[0], truth.scale * truth.ageing, atol=5e-4)
    np.testing.assert_allclose(slopes[1], truth.scale * truth.atrophy[1], atol=1e-2)
    assert table.age.mean() == pytest.approx(truth.mean_age, abs=0.2)


def test_the_consortium_is_untidy():
    tables = consortium().tables
    people = {site: table.subject.nunique() for site, table in tables.items()}
    assert people == {"north": 220, "east": 130, "south": 60, "hill": 45, "lake": 50}
    assert all(len(table) > people[site] for site, table in tables.items())
    assert tables["north"].scanner.nunique() == 2
    assert set(tables["hill"].diagnosis) == {"alzheimers"}
    ages = tables["north"].groupby("diagnosis").age.mean()
    assert ages["alzheimers"] > ages["control"] + 2
