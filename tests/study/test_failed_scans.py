"""A failed scan is named at its site and left out, and nobody else is."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import multibrain

from benchmarks.failed_scans import FAILURES, NO_BRAIN, among_the_young, flagged
from multibrain_client.data.failed_scans import is_blank, unlike_the_rest
from multibrain_client.reading import read_frame, read_site
from multibrain_core.errors import InputError
from multibrain_core.images.write import save_map
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import Cohort, generate
from multibrain_simulations.volumes import Brains


def volumes(seed, people=40, regions=8):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(4000, 400, (people, regions))).add_prefix("volume_")
    subjects = [f"s{seed}-{number:02}" for number in range(people)]
    return table.assign(subject=subjects, age=rng.uniform(20, 80, people))


STUDY = Study(target="age", features="volume_*")
FEATURES = slice("volume_0", "volume_7")


@pytest.mark.parametrize("fail", [*FAILURES.values(), lambda scan: [3e16, *scan[1:]]])
def test_a_failed_row_is_left_out_whatever_its_label(fail):
    table = volumes(0)
    expected = read_frame(table.drop(3), STUDY, "a")
    table.loc[3, FEATURES] = fail(table.loc[3, FEATURES].to_numpy(float))
    for frame in table, table.drop(columns="age"):
        found = read_frame(frame, STUDY, "a")
        pd.testing.assert_frame_equal(found.features, expected.features)
        assert found.dropped["failed scan"] == 1
        assert "'s0-03'" in found.notes[-1]


@pytest.mark.parametrize("stripped", [True, False])
@pytest.mark.parametrize("fail", [*FAILURES.values(), *NO_BRAIN.values()])
def test_a_failed_image_is_left_out(fail, stripped, tmp_path):
    brains, site = Brains((14, 16, 12), stripped=stripped), tmp_path / "site00"
    brains.write(tmp_path, [12])
    images = list(brains.images(0, brains.people(0, 12)))
    save_map(fail(images.pop(2)), brains.geometry, site / "maps", "site00-0002")
    found = read_site(site, Study(target="age", features="images"))
    np.testing.assert_allclose(found.scans.read(0, brains.geometry.size), images, rtol=1e-6)
    assert "site00-0002" not in found.target
    assert "'site00-0002'" in found.notes[-1]


def test_an_image_of_severe_atrophy_stays(tmp_path):
    brains, site = Brains((14, 16, 12)), tmp_path / "site00"
    brains.write(tmp_path, [12])
    image = next(brains.images(0, brains.people(0, 12))) * np.where(brains.planted, 0.2, 0.55)
    save_map(image, brains.geometry, site / "maps", "site00-0000")
    assert len(read_site(site, Study(target="age", features="images")).target) == 12


def test_unusual_people_stay():
    rng = np.random.default_rng(0)
    thickness = rng.normal(2.5, 0.08, (60, 30))
    thickness[0] *= 1.35  # A small child among adults.
    thickness[1] *= 0.5  # Advanced dementia, as ANTs measures it.
    lesions = rng.lognormal(0, 1.5, (200, 2)) * (rng.random((200, 2)) < 0.6)
    ventricles = rng.lognormal(9, 0.5, (100, 1)) * rng.lognormal(0, 0.1, (100, 4))
    ventricles[0] = 20 * np.median(ventricles)  # Hydrocephalus.
    for values in thickness, lesions, ventricles, rng.standard_normal((12, 4)):
        assert not (is_blank(values) | unlike_the_rest(values)[0]).any()


@pytest.mark.slow
def test_nobody_is_flagged_among_children_and_people_with_dementia(data):
    assert flagged("antsxnet_lifespan")[:2] == (1170, 0)
    assert flagged("abide_thickness") == (1035, 0, 0)
    assert among_the_young("cdr > 0", 30)[:2] == (99, 0)


def test_a_scan_that_may_be_a_patients_is_predicted_but_not_learned_from():
    table = volumes(0)
    table.loc[3, FEATURES] *= 0.45
    found = read_frame(table, STUDY, "a")
    assert (len(found.target), found.target.count(), found.predicted_only) == (40, 39, {"s0-03"})
    assert "may have failed: 's0-03'." in found.notes[-1]
    assert read_frame(table, STUDY.replace(same_units=("*",)), "a").target.count() == 40


def test_a_group_of_such_patients_is_learned_from():
    table = volumes(0)
    table.loc[:3, FEATURES] *= 0.45
    found = read_frame(table, STUDY, "a")
    assert found.target.count() == 40
    assert found.notes[-1].startswith("Kept")


def test_many_unlike_scans_are_asked_about_and_both_remedies_work(tmp_path):
    table = volumes(0)
    table.loc[:5, FEATURES] /= 1000
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="6 of 40 scans") as asked:
        read_site(tmp_path, STUDY)
    vouch = re.search(r"same_units = \[.*?\]", str(asked.value))[0]
    for remedy, people in (vouch, 40), (f"exclude = {table.subject[:6].tolist()}", 34):
        (tmp_path / "site.toml").write_text(remedy)
        assert len(read_site(tmp_path, STUDY).target) == people


def test_a_named_scanner_is_judged_by_itself():
    table = volumes(0, people=60).assign(scanner=["small"] * 10 + ["large"] * 50)
    table.loc[:9, FEATURES] *= 3
    assert len(read_frame(table, STUDY, "a").target) == 60


def test_a_person_whose_first_visit_failed_keeps_the_later_one():
    table = pd.concat([volumes(0).assign(session=1), volumes(0).assign(session=2, age=90.0)])
    table.iloc[0, :8] = 0
    found = read_frame(table, STUDY.replace(covariates=("age",), target="", visit="all"), "a")
    assert (len(found.target), len(found.visits.target)) == (40, 79)
    assert found.covariates.age["s0-00"] == 90 != found.covariates.age["s0-01"]


@pytest.mark.slow
def test_the_commands_name_it_and_give_the_result_without_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = {name: volumes(seed) for seed, name in enumerate("abc")}
    Cohort(tables | {"a": tables["a"][1:]}, {}).write(tmp_path / "clean")
    tables["a"].loc[0, FEATURES] = 0
    Cohort(tables, {}).write(tmp_path / "data")
    (tmp_path / "s.toml").write_text('target = "age"\nfeatures = "volume_*"\nmethods = "pooled"')
    for name in "clean", "data":
        multibrain("simulate", "s.toml", name, "--out", f"{name}-out")
    scores = [pd.read_csv(f"{name}-out/tables/scores.csv").mae for name in ("clean", "data")]
    np.testing.assert_allclose(*scores)
    assert "a,source,failed scan" in (tmp_path / "data-out/tables/flow.csv").read_text()
    for said in (
        multibrain("check", "s.toml", "data/a"),
        multibrain("predict", "data-out/models/pooled.npz", "data/a", "--out", "p.csv"),
        (tmp_path / "data-out/sites/a/notes.txt").read_text(),
    ):
        assert "failed scans, being blank: 's0-00'" in said


def test_a_thickness_of_zero_everywhere_is_named_too(tmp_path):
    table = generate([30], regions=4).tables["site00"]
    table.loc[0, table.filter(like="thickness").columns] = 0
    Cohort({"a": table}, {}).write(tmp_path)
    (tmp_path / "s.toml").write_text('target = "age"\nfeatures = "*_thickness"')
    assert "'site00-0000'" in multibrain("check", tmp_path / "s.toml", tmp_path / "a")
