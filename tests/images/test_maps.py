"""A prediction has maps only if the scans predict."""

import numpy as np
import pytest
from imaging import Imaged, image_study, run_folders

pytestmark = pytest.mark.slow

DIAGNOSIS = {"target": "diagnosis", "classes": ["control", "patient"]}


def shuffled(column):
    cohort, rng = Imaged.of(), np.random.default_rng(0)
    for people in cohort.people.values():
        people[column] = rng.permutation(people[column].to_numpy())
    return cohort


def assert_no_map(out):
    assert sorted(path.name for path in out.glob("maps/*")) == ["mask.nii", "mean.nii"]
    page = (out / "report.html").read_text()
    assert "There is no map." in page
    assert "data:image/png" not in page


def test_shuffled_diagnoses_give_no_map(tmp_path):
    study = image_study(**DIAGNOSIS, methods=["pooled", "bayesian-cca"])
    assert_no_map(run_folders(study, shuffled("diagnosis").write(tmp_path / "data")).folder)


def test_a_model_that_predicts_by_its_covariates_alone_has_no_map(tmp_path):
    cohort, rng = shuffled("age"), np.random.default_rng(1)
    for people in cohort.people.values():
        people["score"] = people.age + rng.normal(0, 4, len(people))
    done = run_folders(image_study(covariates=["score"]), cohort.write(tmp_path / "data"))
    assert done.results.methods["pooled"].r > 0.7
    assert_no_map(done.folder)


def test_a_real_pattern_comes_before_the_scores_and_the_hashes(tmp_path):
    out = run_folders(image_study(), Imaged.of().write(tmp_path / "data")).folder
    page = (out / "report.html").read_text()
    places = [page.index(each) for each in ("data:image/png", 'id="comparison"', 'class="hash"')]
    assert places == sorted(places)
    assert (out / "maps/pooled-pattern.png").is_file()
