"""The MMD test of site differences, against the exact statistic and under the null."""

import numpy as np
import pytest
from helpers import age_study, run
from scipy.spatial.distance import cdist
from site_driver import prepare

from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.statistics.reporting.embedding import EmbeddingDistance, MeanEmbedding
from multibrain_server.analyses.prediction.site_differences import draw_frequencies, judge
from multibrain_simulations.cohort import Shifts, generate


def differences(xs, count, sources):
    samples = [sample_of(site="", target=Target(), x=x, y=np.zeros(len(x))) for x in xs]
    frequencies = draw_frequencies(xs[0].shape[1], count, xs[0].shape[1])
    totals = [MeanEmbedding(frequencies=frequencies).compute(s) for s in samples[:sources]]
    people, sums = map(sum, zip(*totals, strict=True))
    statistic = EmbeddingDistance(frequencies=frequencies, centre=sums / people)
    return judge(list(map(statistic.compute, samples)), np.array(list(map(len, xs))), sources)


def exact_mmd(x, y):
    def mean_kernel(a, b):
        kernel = np.exp(-cdist(a, b, "sqeuclidean") / (2 * x.shape[1]))
        return kernel[~np.eye(len(a), dtype=bool)].mean() if a is b else kernel.mean()

    return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)


def test_the_statistic_approaches_the_exact_mmd_for_sources_and_targets():
    rng = np.random.default_rng(0)
    xs = [rng.normal(m, s, (n, 5)) for m, s, n in [(0, 1, 40), (0.7, 1, 25), (-0.5, 1.6, 30)]]
    exact = [exact_mmd(xs[0], xs[1]), exact_mmd(xs[1], xs[0]), exact_mmd(xs[2], np.vstack(xs[:2]))]
    errors = [
        np.abs(
            [found.mmd for found in differences(xs, count, sources=2)] / np.array(exact) - 1
        ).max()
        for count in (4, 600)
    ]
    assert errors[1] < 0.1 < errors[0]


def test_the_scores_are_the_sums_over_different_people():
    rng = np.random.default_rng(1)
    sample = sample_of(site="", target=Target(), x=rng.normal(size=(9, 3)), y=np.zeros(9))
    statistic = EmbeddingDistance(frequencies=rng.normal(size=(3, 4)), centre=rng.normal(size=8))
    rows = statistic.embed(sample) - statistic.centre
    apart = rows @ rows.T * (1 - np.eye(9))
    expected = np.sum(rows**2), apart.sum(), np.sum(apart**2), np.trace(apart @ apart @ apart)
    np.testing.assert_allclose(statistic.compute(sample), expected)


@pytest.mark.parametrize(
    ("sizes", "sources", "dimensions", "shared"),
    [([15, 40, 100, 30], 3, 20, 1), ([30, 50], 2, 2, 0), ([12, 25, 60, 20], 4, 60, 0)],
)
@pytest.mark.slow
def test_under_the_null_about_one_test_in_twenty_rejects(sizes, sources, dimensions, shared):
    rng, p = np.random.default_rng(2), []
    for _ in range(500):
        xs = [rng.normal(size=(n, dimensions)) + shared * rng.normal(size=(n, 1)) for n in sizes]
        xs = [x / np.hypot(1, shared) for x in xs]
        p += [found.p for found in differences(xs, sum(sizes[:sources]) // 8, sources)]
    assert 0.03 <= np.mean(np.array(p) < 0.05) <= 0.07


@pytest.mark.slow
def test_a_study_finds_the_shifted_sites_and_combat_removes_the_difference(tmp_path):
    tables = generate([200, 200, 200, 25, 40, 40], Shifts(), regions=10, seed=1).tables
    for site in ("site03", "site04"):
        tables[site][list(tables[site].filter(like="thickness"))] += 0.15
    for site in ("site04", "site05"):
        del tables[site]["age"]
    found = run(age_study(methods="combat"), tables, tmp_path).results.site_differences
    assert [site for site, test in found.before.items() if test.differs] == ["site03", "site04"]
    assert list(found.after) == list(tables)
    assert not any(test.differs for test in found.after.values())


def test_it_costs_no_round_and_a_lone_site_has_nothing_to_differ_from(tmp_path):
    tables, study = generate([100, 40], regions=5).tables, age_study(methods="pooled")
    del tables["site01"]["age"]
    pair = run(study, tables, tmp_path).results
    alone = run(study, {"site00": tables["site00"]}, tmp_path).results
    assert list(pair.site_differences.before) == ["site01"]
    assert not pair.site_differences.after
    assert alone.site_differences is None
    assert pair.rounds == alone.rounds


def test_an_embedding_is_released_only_over_everyone_and_in_few_numbers(tmp_path):
    tables = generate([40, 40, 40, 30], regions=3).tables
    del tables["site03"]["age"]
    ready = prepare(age_study(methods="mean"), tables, tmp_path)
    statistic = MeanEmbedding(frequencies=draw_frequencies(3, 20, 3))
    target = ready.plan.parts_of("site03")[0]
    assert ready.answers(statistic, Roster(groups=(0,))) == {Refusal.COUNT}
    assert ready.answers(statistic, Roster(groups=(), target_sites=[target])) == {Refusal.OUTSIDE}
    assert ready.answers(statistic) == {None}
    assert ready.answers(statistic) == {Refusal.RANK}
