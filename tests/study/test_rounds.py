from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import age_study, by_site, diagnosis_study, make_sites, run

from multibrain_core.federation.rounds import ask, together
from multibrain_core.methods.weighting import selector
from multibrain_core.models.linear import Linear
from multibrain_core.privacy.refusal import RefusedError
from multibrain_core.statistics.gradients.logistic import LogisticResiduals
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate


def test_coroutines_share_rounds_and_get_their_own_answers():
    async def count(name, rounds):
        return [await ask([f"{name}{n}"]) for n in range(rounds)]

    async def study():
        return await together([count("a", 1), together([count("b", 2), count("c", 0)])])

    coroutine = study()
    assert coroutine.send(None) == ["a0", "b0"]
    assert coroutine.send(["A0", "B0"]) == ["b1"]
    with pytest.raises(StopIteration) as finished:
        coroutine.send(["B1"])
    assert finished.value.value == [[["A0"]], [[["B0"], ["B1"]], []]]


@pytest.mark.slow
def test_the_abide_study_takes_few_rounds_and_hierarchical_wins(data, tmp_path):
    tables = by_site(data / "abide_thickness.csv")
    assert run(age_study(methods="pooled"), tables, tmp_path).results.rounds <= 8
    done = run(age_study(), tables, tmp_path)
    assert done.results.rounds <= 20
    assert done.scores("hierarchical").mae <= 0.85 * done.scores("pooled").mae
    assert 0.85 <= done.scores("hierarchical").coverage <= 0.95


async def diverges(sources):
    await sources.total(LogisticResiduals(coefficients=np.full((2, 1), np.nan)))


async def gives_nan(sources):
    weights = np.full((sources.dimensions, 1), np.nan)
    return Linear(weights=weights, intercept=np.zeros(1), noise_variance=1)


async def fails_at_the_site(sources):
    return Linear(weights=np.zeros((99, 1)), intercept=np.zeros(1), noise_variance=1)


@pytest.mark.parametrize("broken", [diverges, gives_nan, fails_at_the_site])
def test_a_failed_method_is_reported_and_the_others_finish(broken, tmp_path, monkeypatch):
    monkeypatch.setattr(selector, "METHOD", replace(selector.METHOD, fit=broken))
    done = run(age_study(methods=["selector", "pooled"]), generate([50] * 3).tables, tmp_path)
    assert done.scores("selector").failure
    assert set(done.outcome.models) == {"mean", "pooled"}
    assert done.results.verdict.method == "pooled"


@pytest.mark.slow
def test_a_site_that_keeps_nothing_in_memory_gives_the_same_results(tmp_path):
    """As on a stock SuperNode, which starts a process for each message."""
    study, tables = age_study(methods="pooled"), generate([40] * 4, regions=30).tables
    sites = make_sites(study, tables, tmp_path / "forgetful")
    for site in sites:
        site.answer = partial(lambda unused, *given: copy(unused).answer(*given), copy(site))
    assert federate(study, sites).results == run(study, tables, tmp_path).results


def test_files_that_change_during_a_study_stop_it(tmp_path):
    study = age_study(methods="pooled")
    sites = make_sites(study, generate([40] * 3).tables, tmp_path)
    sites[1].stamp = iter("aaabbbb").__next__
    with pytest.raises(RefusedError, match="files have changed"):
        federate(study, sites)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[120, 100], [150]], ids=["two sites", "one site"])
def test_few_sites_validate_within_sites_and_predict_an_unlabelled_one(sizes, tmp_path):
    tables = generate([*sizes, 30]).tables
    new = list(tables)[-1]
    truth = tables[new].pop("age")
    done = run(age_study(), tables, tmp_path)
    assert done.results.validation == "within sites"
    assert done.scores("mean").people == sum(sizes)
    errors = {
        method: np.abs(done.table(new, method, "predictions").prediction.to_numpy() - truth).mean()
        for method in done.results.methods
    }
    assert errors["hierarchical"] < errors["mean"]


@pytest.mark.slow
def test_labels_at_held_out_sites_lower_the_error(tmp_path):
    tables = generate([60] * 6, regions=8).tables
    errors = [
        run(
            age_study(methods=["pooled", "hierarchical"], validation={"labels": k}),
            tables,
            tmp_path,
        )
        for k in (0, 15)
    ]
    for method in ("pooled", "hierarchical"):
        assert errors[1].scores(method).people == 360
        assert errors[1].scores(method).mae < errors[0].scores(method).mae


@pytest.mark.slow
def test_no_one_is_scored_with_their_own_label(tmp_path):
    study = age_study(methods="pooled", validation={"labels": 30})
    tables = generate([40] * 3, regions=4).tables
    before = run(study, tables, tmp_path).table("site00", "pooled").prediction
    for row in (0, 17, 39):
        changed = tables["site00"].copy()
        changed.loc[row, "age"] += 5
        after = (
            run(study, tables | {"site00": changed}, tmp_path).table("site00", "pooled").prediction
        )
        assert after.iloc[row] == pytest.approx(before.iloc[row], abs=1e-9)


def test_adapting_in_turns_does_not_bias_the_auc(tmp_path):
    study = diagnosis_study(methods="mean", validation={"labels": 20})
    assert run(study, generate([50] * 4, regions=4).tables, tmp_path).scores("mean").auc == 0.5
