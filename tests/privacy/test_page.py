"""docs/privacy.md says what the code releases. A new statistic or method needs a row there."""

import re
from pathlib import Path

import pytest
from helpers import age_study, diagnosis_study
from imaging import Imaged, image_study, run_folders

from benchmarks.privacy.observed import Observed
from multibrain_core.privacy import policy
from multibrain_core.statistics.base import Reach
from multibrain_core.statistics.catalogue import STATISTICS
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import METHOD_NAMES
from multibrain_simulations.cohort import generate

PAGE = (Path(__file__).parents[2] / "docs" / "privacy.md").read_text(encoding="utf-8")
STUDIES = {"regression": age_study, "classification": diagnosis_study}
SETS = {
    "site": Reach.SITE,
    "group": Reach.GROUP,
    "sources": Reach.SOURCES,
    "everyone": Reach.EVERYONE,
}


def table(first_heading):
    """The rows of the tables whose first column has this heading."""
    blocks = re.findall(rf"^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    return [line[2:-2].split(" | ") for block in blocks for line in block.splitlines()]


def names(cell):
    return re.findall("`(.+?)`", cell)


COMMON = {name for cells in table("In any study") for name in names(cells[0])}
IMAGES = {name for cells in table("In a study of images") for name in names(cells[0])}
STATED = {
    name: SETS[cells[1]]
    for heading in (
        "In any study",
        "Under protected release",
        "In a study of images",
        "For a linear model",
        "For some methods",
    )
    for cells in table(heading)
    for name in names(cells[0])
}
BY_METHOD = {
    method: set(names(cells[1])) for cells in table("Method") for method in names(cells[0])
}


def released(study, sizes=(90, 90, 90), regions=6):
    """The kinds of statistic in a recorded study. None is readable more finely than is stated."""
    recording = Observed.of(study, generate(sizes, regions=regions).tables).recording
    assert set(study.methods) <= set(recording.outcome.models)
    plan = recording.plan
    for release in recording.releases:
        whole = [
            g for g in plan.groups if all(p in release.parts for p in plan.parts if p.group == g)
        ]
        fewest = [0, 1, len(plan.groups) - 1, len(plan.groups)][STATED[release.statistic.kind]]
        assert len(whole) >= fewest, release.statistic.kind
    return {release.statistic.kind for release in recording.releases}


def test_every_statistic_is_listed_with_the_smallest_set_that_the_gate_allows():
    assert {statistic.name(): statistic.reach for statistic in STATISTICS} == STATED


def test_every_method_is_listed():
    assert set(BY_METHOD) == set(METHOD_NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_a_method_releases_what_the_page_says(method):
    traits = METHODS[method]
    settings = {"methods": [method], "validation": {"labels": 10 * traits.needs_labels}}
    if method == "covariates":
        settings["covariates"] = ["sex"]
    studies = [study(**settings) for kind, study in STUDIES.items() if traits.only in (None, kind)]
    if traits.own_features:
        studies.append(studies[-1].replace(own_features=True))
    assert set().union(*map(released, studies)) - COMMON == BY_METHOD[method]


@pytest.mark.slow
def test_what_any_study_may_release_is_released_by_some():
    reduced = released(age_study(methods=["mean"], adjust_for=["sex"]), [45] * 6, regions=40)
    sketched = released(diagnosis_study(methods=["mean"]), [45] * 6, regions=100)
    assert reduced | sketched == COMMON


@pytest.mark.slow
def test_a_study_of_images_releases_what_the_page_says(tmp_path):
    study = image_study(methods=["combat"])
    results = run_folders(study, Imaged.of().write(tmp_path / "data")).results
    assert set(results.released) - COMMON - BY_METHOD["combat"] == IMAGES


def test_the_limits_are_the_policys():
    for phrase in (
        f"`min_subjects`, {policy.Policy().min_subjects} by default",
        f"n/{policy.PEOPLE_PER_DIMENSION} dimensions",
        f"n/{policy.PEOPLE_PER_DEGREE_OF_FREEDOM} degrees of freedom",
        f"{policy.VECTORS_PER_PERSON:g} vectors for each person behind them",
        f"{policy.VECTORS_PER_TARGET_PERSON:g} for each of its own people",
    ):
        assert phrase in " ".join(PAGE.split())
