from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, by_site, diagnosis_study, run
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeCV
from worlds import AGE, World, brier, error, fitted, predicted, stacked

from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.errors import FitError
from multibrain_core.statistics.sums.spread import TargetSpread


def test_the_spread_is_the_mean_absolute_deviation_unless_it_is_about_a_few():
    y = np.arange(41.0, 61)
    site = sample_of("", AGE, np.zeros((20, 1)), y)
    assert TargetSpread().compute(site).sums[0] == pytest.approx(20 * 5 / AGE.scale)
    one_differs = replace(site, y=np.where(y == 60, 60, 50.0))
    assert not TargetSpread().compute(one_differs).sums.any()


@pytest.mark.slow
@pytest.mark.parametrize("labels", [0, 10])
def test_simulation_based_calibration_of_intervals(labels):
    places = []
    for seed in range(40):
        world = World(seed)
        model = fitted([world.ages(60) for _ in range(3 + seed % 6)])
        for site in (world.ages(50) for _ in range(2)):
            quantiles = predicted(model, site, labels)[labels:]
            places.append(np.mean(site.y[labels:, None] < quantiles, axis=0))
    median, lower, upper = np.mean(places, axis=0)
    assert median == pytest.approx(0.5, abs=0.06)
    assert [lower, upper] == pytest.approx([0.05, 0.95], abs=0.025)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.slow
def test_simulation_based_calibration_of_probabilities(count):
    said, happened = [], []
    for seed in range(25):
        world = World(seed, signal=1.2)
        model = fitted([world.classes(100, count=count) for _ in range(5)])
        for site in (world.classes(60, count=count) for _ in range(2)):
            said.append(predicted(model, site).ravel())
            happened.append(site.outcomes.ravel())
    said, happened = np.concatenate(said), np.concatenate(happened)
    edges = [0, 0.2, 0.4, 0.6, 0.8, 1]
    gaps = stats.binned_statistic(said, happened - said, bins=edges).statistic
    assert np.abs(gaps).max() < 0.06


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset", "between", "most"), [(0, 0, 1.03), (0, 12, 1.0), (1, 2, 0.95), (0.5, 12, 1.03)]
)
def test_a_few_sites_do_as_well_as_pooled_ridge(offset, between, most):
    errors = []
    for seed in range(24):
        world = World(seed, offset=offset, between=between)
        sources, site = [world.ages(70) for _ in range(2 + seed % 4)], world.ages(70)
        ridge = RidgeCV(np.logspace(-1, 3, 9)).fit(*stacked(sources)).predict(site.x)
        ours = predicted(fitted(sources), site)
        errors.append([error(ours, site.y), error(ridge[:, None], site.y)])
    ours, pooled = np.mean(errors, axis=0)
    assert ours < most * pooled


def test_it_can_leave_the_range_of_the_sources():
    world = World(2, signal=3, offset=0.1)
    sources = [world.ages(80, mean) for mean in (45, 50, 55, 60)]
    site = world.ages(60, mean=100)
    median = np.median(predicted(fitted(sources), site)[:, 0])
    assert median > stacked(sources)[1].max()
    assert median == pytest.approx(np.median(site.y), abs=6)


@pytest.mark.parametrize("kind", ["ages", "classes"])
def test_a_wild_offset_is_put_down_to_the_scanner(kind):
    world = World(3)
    model = fitted([getattr(world, kind)(80) for _ in range(6)])
    site = getattr(world, kind)(80)
    shifted = replace(site, x=site.x + 200 * world.patterns[0])
    if kind == "classes":
        assert brier(predicted(model, shifted), site.y) < 0.22
        return
    assert np.corrcoef(predicted(model, shifted)[:, 0], site.y)[0, 1] > 0.6
    for sample in (site, shifted):
        remarks = model.adapt(sample.with_labels([])).remarks(sample)
        assert ("Check its processing" in str(remarks)) == (sample is shifted)


@pytest.mark.parametrize(("curve", "scale"), [(np.array, "plain"), (np.exp, "log")])
def test_the_ridge_member_takes_the_scale_that_the_scans_follow(curve, scale):
    world = World(4, signal=3)
    sources = [world.ages(100) for _ in range(5)]
    model = fitted([replace(site, y=curve(site.y / 15)) for site in sources])
    assert model.summary()["ridge_scale"] == scale


def test_the_coding_of_the_target_changes_nothing():
    world = World(5)
    *sources, site = [world.ages(60) for _ in range(5)]
    other = Target(centre=91, scale=3, positive=True)
    recoded = fitted([replace(source, target=other) for source in sources])
    assert predicted(recoded, site, 4) == pytest.approx(predicted(fitted(sources), site, 4))


@pytest.mark.parametrize("sources", [1, 2])
@pytest.mark.parametrize("features", [1, 2])
def test_the_smallest_federations_with_a_negative_target(sources, features):
    world = World(6, features=4, offset=0)
    world.patterns = np.full((1, features), 2.0)
    *sites, site = (
        replace(each, y=each.y - 75, target=Target())
        for each in (world.ages(60, 70) for _ in range(sources + 1))
    )
    model = fitted(sites)
    alone = np.vstack([predicted(model, site.only(np.array([row]))) for row in range(20)])
    for predictions in (alone, model.predict(site.x[:20]), predicted(model, site)[:20]):
        assert error(predictions, site.y[:20]) < 0.7 * np.abs(site.y[:20] + 5).mean()
        assert np.all(np.diff(predictions[:, [1, 0, 2]]) > 0)


def test_a_covariate_is_not_drowned_by_features():
    world = World(7, features=60, signal=0.01)

    def with_covariate(site):
        covariate = (site.y - 70) / 7 + world.rng.normal(0, 0.5, len(site))
        return replace(site, x=np.column_stack([site.x, covariate]))

    *sources, site = [with_covariate(world.ages(n, 70)) for n in (50, 50, 50, 500)]
    errors = [error(predicted(fitted(sources, count), site), site.y) for count in (1, 0)]
    assert errors[0] < 0.9 * errors[1]


def test_a_constant_target_is_refused():
    site = World(8).ages(40)
    with pytest.raises(FitError, match="the same for everyone"):
        fitted([replace(site, y=np.full(40, 30.0))])


@pytest.mark.parametrize(
    ("rates", "confounded"),
    [
        ([[1, 0], [0, 1], [1, 0], [0, 1]], True),
        ([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]] * 2, True),
        ([[1, 0], [0, 1], [0.1, 0.9], [0.9, 0.1], [0.14, 0.86]], False),
    ],
)
def test_sources_that_lack_classes_or_withhold_their_counts(rates, confounded):
    accuracies = []
    for seed in range(5):
        world, count = World(seed, offset=0.2, signal=2), len(rates[0])
        site = world.classes(100, count=count)
        model = fitted([world.classes(50, each, count) for each in rates])
        adapted = model.adapt(site.with_labels([]))
        accuracies.append(np.mean(adapted.predict(site.x).argmax(axis=1) == site.y))
        assert ("nearly decided the class" in adapted.remarks(site)[0]) == confounded
    assert np.mean(accuracies) > 0.75


@pytest.mark.parametrize("rate", [0.05, 0.5, 1])
@pytest.mark.slow
def test_class_rates_at_a_new_site(rate):
    briers, covered = [], []
    for seed in range(20):
        world = World(seed, offset=0.7)
        sources = [world.classes(people) for people in (45, 60, 130, 220)]
        model, pooled = fitted(sources), LogisticRegression().fit(*stacked(sources))
        everyone = world.classes(80, [1 - 0.75 * rate, 0.75 * rate])
        named = np.arange(80) < 20
        site, blind = everyone.only(~named), everyone.with_labels([])
        stated = replace(blind.only(~named), expected_rates=(1 - rate, rate))
        referenced = replace(blind, reference=np.where(named, 0, np.nan))
        probabilities = [model.adapt(each).predict(site.x) for each in (stated, referenced)]
        briers.append([brier(p, site.y) for p in (*probabilities, pooled.predict_proba(site.x))])
        low, high = model.adapt(blind.only(~named)).rate_interval()[1]
        covered.append(low <= rate <= high)
    stated, referenced, pooled = np.mean(briers, axis=0)
    assert max(stated, referenced) < pooled
    assert np.mean(covered) >= 0.8


@pytest.mark.parametrize(("signal", "undecided"), [(0.4, True), (4, False)])
def test_it_says_when_the_prior_decided(signal, undecided):
    world = World(10, signal=signal)
    model = fitted([world.classes(100) for _ in range(5)])
    site = world.classes(80, [0.5, 0.5]).with_labels([])
    assert ("the prior decided" in model.adapt(site).remarks(site)[-1]) == undecided


@pytest.mark.slow
@pytest.mark.parametrize(("name", "ratio"), [("abide", 0.85), ("fcon1000", 0.75)])
def test_age_in_public_data_beats_pooled(data, tmp_path, name, ratio):
    tables = by_site(data / f"{name}_thickness.csv")
    finished = run(age_study(methods=["pooled", "hierarchical"]), tables, tmp_path)
    assert finished.scores("hierarchical").mae <= ratio * finished.scores("pooled").mae
    assert 0.85 <= finished.scores("hierarchical").coverage <= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("name", "years"), [("abide", 3.35), ("fcon1000", 6.05)])
def test_leaving_out_each_public_site_with_more_and_more_labels(data, name, years):
    frame = pd.read_csv(data / f"{name}_thickness.csv").sample(frac=1, random_state=0)
    x = stats.zscore(frame.filter(like="_thickness").to_numpy())
    everyone = sample_of("", AGE, x, frame.age.to_numpy())
    counts = frame.site.value_counts()
    sites = [everyone.only((frame.site == site).to_numpy()) for site in counts.index[counts >= 10]]
    errors = []
    for site in sites:
        model = fitted([other for other in sites if other is not site])
        errors.append(np.abs([predicted(model, site, k)[:, 0] - site.y for k in (0, 5, 20)]))
    assert np.hstack(errors)[0].mean() <= years
    none, five, twenty = np.hstack([each[:, 20:] for each in errors]).mean(axis=1)
    assert none > five > twenty


@pytest.mark.slow
def test_a_weak_diagnosis_does_no_harm(data, tmp_path):
    study = diagnosis_study(classes=["control", "autism"], methods=["hierarchical"])
    finished = run(study, by_site(data / "abide_thickness.csv"), tmp_path)
    assert finished.scores("hierarchical").brier < finished.scores("mean").brier
