import numpy as np
import pandas as pd
import pytest
from helpers import age_study, diagnosis_study, run
from site_driver import prepare
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from multibrain_core.errors import InputError
from multibrain_core.privacy.policy import OPEN
from multibrain_simulations.cohort import generate

POOLED = age_study(methods="pooled")


def groups(plan):
    return sorted(
        sorted(part.people for part in plan.parts if part.group == group) for group in plan.groups
    )


@pytest.mark.parametrize(
    ("sizes", "regions", "expected"),
    [
        ([45, 60, 130, 220], 20, [[45, 60], [130], [220]]),
        ([200, 200, 12], 40, [[12, 200], [200]]),
        ([200, 200, 12], 2, [[12], [200], [200]]),
        ([300, 12, 12], 60, [[12, 100], [12, 100], [100]]),
        ([90, 61], 5, [[20, 30], [20, 30], [21, 30]]),
        ([90, 15], 5, [[15, 30], [30], [30]]),
        ([24], 1, [[12], [12]]),
    ],
)
def test_groups(sizes, regions, expected, tmp_path):
    assert (
        groups(prepare(POOLED, generate(sizes, regions=regions).tables, tmp_path).plan) == expected
    )


def test_under_the_open_policy_each_site_is_a_group(tmp_path):
    plan = prepare(POOLED, generate([30, 3, 12, 40]).tables, tmp_path, OPEN).plan
    assert groups(plan) == [[3], [12], [30], [40]]


def test_sites_of_one_class_are_spread_over_the_groups(tmp_path):
    tables = generate([50] * 6, regions=4).tables
    for index, table in enumerate(tables.values()):
        table["diagnosis"] = "patient" if index % 3 == 0 or index == 1 else "control"
    plan = prepare(diagnosis_study(methods="pooled"), tables, tmp_path).plan
    assert [counts[:2] for counts in plan.counts] == [(50, 50)] * 3


def test_a_class_at_one_site_only_is_validated_within_sites(tmp_path):
    tables = generate([160] * 3, regions=4).tables
    for site in ("site00", "site01"):
        tables[site]["diagnosis"] = "control"
    plan = prepare(diagnosis_study(methods="pooled"), tables, tmp_path).plan
    assert plan.within_sites
    assert min(counts[1] for counts in plan.counts) >= 10


def test_too_few_people_are_refused(tmp_path):
    with pytest.raises(InputError, match="too few labelled people"):
        run(POOLED, generate([15]).tables, tmp_path)


def test_the_exact_basis_is_the_pooled_principal_components(tmp_path):
    tables = generate([60, 70, 80], regions=40).tables
    basis = prepare(POOLED, tables, tmp_path).space.basis
    assert basis.shape == (40, 60 // 3 - 2)
    rows = scale(pd.concat(tables.values()).filter(like="_thickness"))
    peer = PCA(basis.shape[1], svd_solver="full").fit(rows).components_
    np.testing.assert_allclose(np.abs(peer @ basis), np.eye(len(peer)), atol=1e-7)


@pytest.mark.slow
def test_a_sketch_keeps_nearly_as_much_variance_and_repeats(tmp_path):
    tables = generate([60, 70, 80], regions=500).tables
    basis = prepare(POOLED, tables, tmp_path).space.basis
    rows = scale(pd.concat(tables.values()).filter(like="_thickness"))
    best = np.sum(np.linalg.svdvals(rows)[: basis.shape[1]] ** 2)
    assert np.sum((rows @ basis) ** 2) > 0.93 * best
    np.testing.assert_array_equal(prepare(POOLED, tables, tmp_path).space.basis, basis)


@pytest.fixture
def tables():
    return generate([60, 50, 70, 40], regions=6).tables


def test_a_column_of_zeros_at_one_site_is_reported_and_not_fitted(tables, tmp_path):
    tables["site02"]["region001_thickness"] = 0.0
    results = run(POOLED, tables, tmp_path).results
    assert "1 of the sites" in results.set_aside["region001_thickness"]
    assert results.features == 5


def test_a_feature_that_one_site_lacks_is_an_error_there(tables, tmp_path):
    del tables["site02"]["region001_thickness"]
    with pytest.raises(InputError, match=r"'site02'.*'region001_thickness'.*missing"):
        run(POOLED, tables, tmp_path)


@pytest.mark.parametrize(("column", "factor"), [("age", 12), ("region001_thickness", 1e-3)])
def test_other_units_stop_the_study_unless_it_vouches_for_them(column, factor, tables, tmp_path):
    tables["site02"][column] *= factor
    with pytest.raises(InputError, match=rf"'site02'.*'{column}'.*same_units"):
        run(POOLED, tables, tmp_path)
    assert run(POOLED.replace(same_units=(column,)), tables, tmp_path).results.features == 6


@pytest.mark.parametrize(
    ("usual", "odd"), [(("F", "M"), (0, 1)), ((0, 1), (1, 2)), (("F", "M"), ("donna", "uomo"))]
)
def test_two_codings_of_a_covariate_are_an_error(usual, odd, tables, tmp_path):
    for site, table in tables.items():
        table["sex"] = table.sex.map(
            dict(zip("FM", odd if site == "site02" else usual, strict=True))
        )
    with pytest.raises(InputError, match=r"'site02'.*'sex'.*found"):
        run(age_study(methods="pooled", covariates=["sex"]), tables, tmp_path)


@pytest.mark.slow
def test_a_missing_cell_gets_the_sites_mean_and_an_empty_row_is_left_out(tables, tmp_path):
    site, column = tables["site00"], "region001_thickness"
    site.loc[0, site.filter(like="_thickness").columns] = np.nan
    site.loc[1, column] = np.nan
    done = run(POOLED, tables, tmp_path)
    by_hand = site.drop(0).fillna({column: site[column].mean()})
    expected = run(POOLED, tables | {"site00": by_hand}, tmp_path)
    pd.testing.assert_frame_equal(
        done.table("site00", "pooled"), expected.table("site00", "pooled")
    )
    notes = (done.folder / "sites/site00/notes.txt").read_text()
    assert "1 subjects lack" in notes
    assert "1 missing values" in notes


@pytest.mark.parametrize("coding", [("F", "M"), (0, 1)])
@pytest.mark.slow
def test_sex_needs_no_declared_levels_at_small_sites(coding, tmp_path):
    tables = generate([16] * 8, regions=3).tables
    for table in tables.values():
        table["sex"] = table.sex.map(dict(zip("FM", coding, strict=True)))
    assert not run(
        age_study(methods="pooled", covariates=["sex"]), tables, tmp_path
    ).results.set_aside


def test_a_confound_that_is_empty_at_a_source_is_an_error(tables, tmp_path):
    tables["site01"]["age"] = np.nan
    with pytest.raises(InputError, match=r"'site01'.*'age'.*no labelled subject has a value"):
        run(diagnosis_study(methods="pooled", adjust_for=["age"]), tables, tmp_path)
