"""Prototypes stand for enough people, and leave nobody to be found by subtraction."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import diagnosis_study, make_sites, run
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.recording import record
from benchmarks.samples import sample_of
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_core.data.sample import Target
from multibrain_core.privacy.policy import OPEN, Policy
from multibrain_core.statistics.sums.prototypes import (
    PrototypeDistances,
    Prototypes,
    partition,
    released_cells,
)
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate

MINIMUM = Policy().min_subjects
STUDY = diagnosis_study(methods="discriminative-clusters")


def site(counts, seed=0):
    """`counts` are the people of each scanner, class and sex, which all show in the features."""
    strata = np.repeat(np.arange(8), counts)
    scanner, y, sex = strata // 4, strata // 2 % 2, strata % 2
    features = np.random.default_rng(seed).normal(size=(len(y), 4)) + 3 * strata[:, None]
    x = np.column_stack([features, sex])
    sample = sample_of(
        "a", Target(classes=("c", "p")), x, y.astype(float), discrete=(4,), columns=x
    )
    return replace(sample, group=0 * y, scanner=scanner), strata


counts = st.lists(st.integers(0, 45), min_size=8, max_size=8).filter(any)


@given(counts)
def test_cells_partition_each_large_stratum_and_none_is_small(counts):
    sample, strata = site(counts)
    cells = [cell for stratum in partition(sample) for cell in stratum]
    assert all(MINIMUM <= len(cell) < 2 * MINIMUM for cell in cells)
    assert all(len(set(strata[cell])) == 1 for cell in cells)
    expected = np.flatnonzero(np.array(counts)[strata] >= MINIMUM)
    assert sorted(person for cell in cells for person in cell) == expected.tolist()


@given(counts)
def test_what_is_left_of_a_stratum_is_all_of_it_or_enough(counts):
    sample, strata = site(counts)
    released = [person for cell in released_cells(sample) for person in cell]
    left = np.bincount(np.delete(strata, released), minlength=8)
    assert np.all(left >= np.minimum(counts, MINIMUM))
    assert np.all(left < 2 * MINIMUM)


def test_a_lone_patient_is_not_the_site_total_less_its_prototypes():
    sample, _ = site([50, 0, 1, 0, 0, 0, 0, 0])
    people, labels, means = Prototypes().compute(sample)
    assert people.tolist() == [MINIMUM] * 4
    assert not labels.any()
    left = sample.x.sum(axis=0) - people @ means
    patient, kept_back = sample.x[-1], sample.x[partition(sample)[0][-1]]
    np.testing.assert_allclose(left, patient + kept_back.sum(axis=0))


def test_cells_hold_similar_people_whatever_the_units_or_the_basis():
    sample, _ = site([40, 0, 0, 0, 0, 0, 0, 0])
    cluster = np.random.default_rng(0).permutation(40) % 4
    sample = replace(sample, columns=sample.columns + 20 * cluster[:, None])
    (cells,) = partition(sample)
    assert [len(set(cluster[cell])) for cell in cells] == [1] * 4
    other = replace(sample, columns=sample.columns[:, ::-1] * [1, 7, 0.1, 2, 3] + 5, x=2 * sample.x)
    np.testing.assert_array_equal(partition(other)[0], cells)


def test_open_prototypes_are_the_subjects():
    sample = replace(site([3, 0, 1, 2, 0, 0, 0, 4])[0], policy=OPEN)
    np.testing.assert_array_equal(Prototypes().compute(sample).means, sample.x)


def test_distances_are_between_the_means_of_cells():
    sample, _ = site([25, 0, 12, 3, 0, 0, 0, 0])
    own = np.random.default_rng(1).normal(5, 3, size=(len(sample), 6))
    labels, distances = PrototypeDistances().compute(sample := replace(sample, own=own))
    rows = np.hstack([own / own.std(axis=0), sample.x])
    means = np.array([rows[c].mean(axis=0) for cells in partition(sample) for c in cells])
    assert labels.tolist() == [0, 0, 1]
    np.testing.assert_allclose(distances, np.sum((means[:, None] - means) ** 2, axis=2), atol=1e-12)


@pytest.fixture
def tables():
    return generate([90, 80, 70, 30], regions=6).tables


@pytest.mark.slow
def test_all_folds_and_both_methods_share_one_release_a_site(tables, tmp_path):
    methods = ["discriminative-clusters", "kernel-matching"]
    study = diagnosis_study(methods=methods, adjust_for="age", validation={"labels": 5})
    recording = record(study, make_sites(study, tables, tmp_path))
    releases = [each for each in recording.releases if isinstance(each.statistic, Prototypes)]
    assert sorted(release.roster.site for release in releases) == sorted(tables)
    assert not any(result.failure for result in recording.outcome.results.methods.values())


@pytest.mark.slow
def test_points_and_their_spread_add_up_to_the_sources(tables, tmp_path):
    points = run(STUDY, tables, tmp_path).model("discriminative-clusters").points
    x = np.vstack([table.filter(like="_thickness") for table in tables.values()])
    assert points.people.min() >= MINIMUM
    assert points.people.sum() == len(x)
    assert len(points.people) > 3 * 2
    np.testing.assert_allclose(points.covariance, np.corrcoef(x.T), atol=1e-10)


@pytest.mark.slow
def test_the_ledger_admits_a_rerun_and_refuses_other_cells(tables, tmp_path):
    for _ in range(2):
        federate(STUDY, make_sites(STUDY, tables, tmp_path))
    fewer = STUDY.replace(features=("region00[0-4]_thickness",))
    with pytest.raises(DiffersError, match=r"differ by \d people"):
        federate(fewer, make_sites(fewer, tables, tmp_path))
