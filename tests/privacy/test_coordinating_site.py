"""A coordinator that is also a site subtracts its own share. The rules must hold for the rest."""

from collections import Counter

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, make_sites, run
from site_driver import prepare

from benchmarks.recording import record
from multibrain_core.errors import InputError
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION, VECTORS_PER_PERSON
from multibrain_core.privacy.refusal import Refusal, RefusedError
from multibrain_core.protocol.messages import Scaled
from multibrain_core.statistics.base import Stage
from multibrain_core.statistics.gradients.selector import SelectorGradient
from multibrain_core.statistics.preparation.basis import Sketch
from multibrain_core.statistics.releases import Sizes
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_server.planning import groups
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate

SIZES = {"lead": 90, "a": 100, "b": 95, "c": 40, "d": 30, "e": 45}


def unknown(release):
    return [part for part in release.parts if part.site != "lead"]


def people_behind_matrices(recording):
    behind = (sum(part.people for part in unknown(each)) for each in recording.of(SecondMoments))
    return min(filter(None, behind)) / recording.space.dimensions


@pytest.mark.slow
def test_no_matrix_of_too_few_people_is_left_after_subtraction(tmp_path):
    tables, found = generate(SIZES, regions=60).tables, {}
    for named in ("lead", None):
        study = age_study(methods="pooled", coordinator=named)
        recording = record(study, make_sites(study, tables, tmp_path / str(named)))
        found[named] = people_behind_matrices(recording)
    assert found[None] < PEOPLE_PER_DIMENSION <= found["lead"]


@pytest.mark.slow
@pytest.mark.parametrize("study", [age_study, diagnosis_study])
@pytest.mark.parametrize("sizes", [SIZES, {"lead": 150, "a": 70}, {"lead": 150}], ids=len)
def test_every_method_runs_within_the_others_allowances(study, sizes, tmp_path):
    tables = generate(sizes | {"target": 30}, regions=60).tables
    tables["target"] = tables["target"].drop(columns=["age", "diagnosis"])
    study = study(methods="all", coordinator="lead")
    recording = record(study, make_sites(study, tables, tmp_path))
    results = recording.outcome.results
    assert results.sites["lead"].role == "source"
    assert [method.failure for method in results.methods.values() if method.failure] == []

    checks = [each for each in recording.releases if each.statistic.kind.endswith("-residuals")]
    assert checks
    assert all(len(unknown(check)) in (0, len(check.parts)) for check in checks)

    spent = Counter()
    for release in recording.releases:
        vectors = release.statistic.vectors(Sizes.of(recording.space))
        for part in (others := unknown(release)):
            if part not in release.roster.target_sites:
                spent[release.statistic.stage, part] += vectors / sum(p.people for p in others)
    for (stage, _), vectors in spent.items():
        cap = 1 / PEOPLE_PER_DIMENSION if stage is Stage.REDUCING else VECTORS_PER_PERSON
        assert vectors <= cap + 1e-9


@pytest.mark.slow
def test_a_small_coordinating_site_starves_no_basis(tmp_path):
    tables = generate(SIZES | {"lead": 12}, regions=60).tables
    results = run(age_study(coordinator="lead"), tables, tmp_path).results
    del tables["lead"]
    assert results.sites["lead"].role == "source"
    assert [method.failure for method in results.methods.values() if method.failure] == []
    assert results.components == run(age_study(methods="mean"), tables, tmp_path).results.components


@pytest.mark.slow
def test_one_with_a_few_patients_is_only_predicted_and_stays_so(tmp_path):
    tables = generate(SIZES).tables
    tables["lead"]["diagnosis"] = ["patient"] * 3 + ["control"] * 87
    study = diagnosis_study(methods="pooled", coordinator="lead")
    first, again = (federate(study, make_sites(study, tables, tmp_path)) for _ in range(2))
    assert first.results.sites["lead"].role == again.results.sites["lead"].role == "coordinator"
    del tables["lead"]
    without = run(diagnosis_study(methods="pooled"), tables, tmp_path)
    assert first.results.methods["pooled"].brier == pytest.approx(without.scores("pooled").brier)
    assert "in no group" in (tmp_path / "sites/lead/notes.txt").read_text()


@pytest.mark.slow
def test_earlier_groups_are_not_changed_unasked(tmp_path):
    tables, study = generate(SIZES).tables, age_study(methods="mean")
    federate(study, make_sites(study, tables, tmp_path))
    study = study.replace(coordinator="lead")
    with pytest.raises(InputError, match="regroup = true"):
        federate(study, make_sites(study, tables, tmp_path))


def test_sites_refuse_groups_that_ignore_it(tmp_path, monkeypatch):
    def careless(others, site, people):
        return [(*grouping, Part(site=site, group=0, people=people)) for grouping in others]

    monkeypatch.setattr(groups, "with_coordinator", careless)
    with pytest.raises(RefusedError, match="could subtract its own site"):
        run(age_study(coordinator="lead"), generate(SIZES).tables, tmp_path)


@pytest.mark.slow
def test_sites_do_not_count_its_people_for_the_basis(tmp_path):
    tables = generate(SIZES, regions=200).tables
    sketch = Sketch(
        features=200, step=9, limit=1e5, size=sum(SIZES.values()) // PEOPLE_PER_DIMENSION
    )
    for named, answer in {None: None, "lead": Refusal.RANK}.items():
        study = age_study(coordinator=named)
        ready = prepare(study, tables, tmp_path / str(named), reduced=False)
        ready.aggregator.tell(Scaled(space=ready.space))
        assert ready.answers(sketch) == {answer}


def test_it_hides_no_target_site(tmp_path):
    tables = generate({"lead": 150, "target": 30}, regions=4).tables
    tables["target"] = tables["target"].drop(columns="age")
    gradient = SelectorGradient(selector=np.zeros((1, 5)), bound=1, log_odds=[0])
    for named, answer in {None: None, "lead": Refusal.COUNT}.items():
        ready = prepare(age_study(coordinator=named), tables, tmp_path / str(named))
        roster = Roster(groups=ready.plan.groups, target_sites=ready.plan.parts_of("target"))
        assert ready.answers(gradient, roster) == {answer}


def test_a_misspelled_name_does_not_switch_the_guard_off(tmp_path):
    with pytest.raises(InputError, match="'Lead', which is not among the sites"):
        run(age_study(coordinator="Lead"), generate(SIZES).tables, tmp_path)
