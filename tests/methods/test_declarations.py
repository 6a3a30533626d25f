"""A method's declaration tells the truth about what it asks for and returns."""

import types
from collections import defaultdict
from dataclasses import replace

import pytest
from helpers import age_study, diagnosis_study, run

from multibrain_core.statistics.preparation.voxels import OverImages
from multibrain_core.study.method_specs import METHODS
from multibrain_simulations.cohort import generate

ALL = {"methods": "all", "covariates": ["sex"], "validation": {"labels": 9}}
STUDIES = [age_study(**ALL), diagnosis_study(**ALL), diagnosis_study(**ALL, own_features=True)]

pytestmark = pytest.mark.slow


@types.coroutine
def watched(fit, classes):
    """Run a fit, and note the class of each statistic that it asks for and of its model."""
    answers = None
    try:
        while True:
            questions = fit.send(answers)
            classes.update(type(question.statistic) for question in questions)
            answers = yield questions
    except StopIteration as finished:
        classes.add(type(finished.value))
        return finished.value


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """The statistics and models of each method, over studies that take all its paths."""
    used = defaultdict(set)
    specs = {
        name: replace(spec, fit=lambda s, name=name, fit=spec.fit: watched(fit(s), used[name]))
        for name, spec in METHODS.items()
    }
    tables = generate([130, 70, 120, 60], regions=8, seed=3).tables
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(METHODS), "__getitem__", lambda _, name: specs[name])
        for study in STUDIES:
            run(study, tables, tmp_path_factory.mktemp("study"))
    return used


@pytest.mark.parametrize("method", METHODS)
def test_a_method_uses_the_statistics_and_models_that_it_declares_and_no_others(method, used):
    spec = METHODS[method]
    # Statistics of voxels are gathered for a method before it is fitted, and no noisy one
    # is asked for under exact release.
    of_tables = {each for each in spec.statistics if not issubclass(each, OverImages)}
    assert used[method] == {each for each in of_tables if not each.noisy} | set(spec.models)
