"""Ordinary edits and studies that would give a person away. Each does, once its guard is off."""

from itertools import combinations
from shutil import rmtree

import numpy as np
import pytest
from consortium import AGE, Consortium, features_of, raw_products
from helpers import age_study
from scipy.linalg import null_space

from benchmarks.privacy.formulas import bad_cell_cosine, unrounded
from benchmarks.recording import record
from multibrain_client.disclosure.history.auditor import Auditor
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_client.reading import frozen
from multibrain_core.errors import FitError
from multibrain_core.privacy import identifying_columns
from multibrain_core.statistics.preparation.basis import FeatureProducts
from multibrain_core.statistics.preparation.screening import ColumnSums
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_server.planning import reduction, standardise
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import read_sites, simulated_site

PERSON = 7


@pytest.fixture
def consortium(tmp_path):
    return Consortium(tmp_path, generate([40, 36, 44], regions=5).tables)


@pytest.fixture
def unguarded(monkeypatch):
    """Checks that a study is refused for a reason, and then runs it with no audit."""

    def run(consortium, study, reason):
        with pytest.raises(DiffersError, match=reason):
            consortium.record(study)
        monkeypatch.setattr(Auditor, "check", lambda *_: None)
        return consortium.record(study)

    return run


async def no_combinations(*_):
    return ()


def prefixed(table):
    return table.assign(subject="sub-" + table.subject)


def renumbered(table):
    return table.assign(subject=[f"site00-{number:04}" for number in range(len(table))])


@pytest.mark.parametrize("renamed", [prefixed, renumbered])
@pytest.mark.slow
def test_a_person_dropped_while_the_ids_change(renamed, consortium, unguarded):
    table, before = consortium.tables["site00"], raw_products(consortium.record())
    consortium.tables["site00"] = renamed(table.drop(PERSON))
    after = raw_products(unguarded(consortium, AGE, "differ by ONE PERSON"))
    np.testing.assert_allclose((before - after)[-1, :5], features_of(table, PERSON))


@pytest.mark.slow
def test_a_person_dropped_while_ids_and_features_both_change(consortium, unguarded):
    table = consortium.tables["site00"]
    before = raw_products(consortium.record(AGE.replace(features=("region00[01]*",))))
    consortium.tables["site00"] = prefixed(table.drop(PERSON))
    study = AGE.replace(features=("region00[23]*",))
    after = raw_products(unguarded(consortium, study, "cannot match"))
    assert (before - after)[-1, -2] == pytest.approx(table.age[PERSON])


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (12, 0), (-1, 2026)])
@pytest.mark.slow
def test_a_corrected_copy_of_the_target(factor, offset, consortium, unguarded):
    before = raw_products(consortium.record())
    for table in consortium.tables.values():
        table["copy"] = factor * table.age + offset
    consortium.tables["site00"].loc[PERSON, "copy"] += 2
    study = AGE.replace(target="copy", release="exact")
    after = raw_products(unguarded(consortium, study, "'copy' differs for ONE PERSON"))
    row = (after[-2] - factor * before[-2] - offset * before[-1]) / 2
    np.testing.assert_allclose(row[:5], features_of(consortium.tables["site00"], PERSON), 1e-6)


@pytest.mark.slow
def test_a_covariate_that_is_a_corrected_sum_of_two_earlier_columns(consortium, unguarded):
    for number, table in enumerate(consortium.tables.values()):
        table["years"] = np.random.default_rng(number).uniform(0, 30, len(table))
        table["onset"] = table.age - table.years
    consortium.tables["site00"].loc[PERSON, "onset"] += 1
    study = age_study(methods="mean", covariates="years", release="exact")
    before = raw_products(consortium.record(study))
    after = raw_products(unguarded(consortium, study.replace(covariates=("onset",)), "combine to"))
    row = after[5] - before[6] + before[5]
    np.testing.assert_allclose(row[:5], features_of(consortium.tables["site00"], PERSON), 1e-6)


@pytest.mark.slow
def test_overlapping_features_that_piece_together_a_larger_matrix(tmp_path, monkeypatch):
    """With more dimensions than people, all but one of a person's values give the last."""
    tables = generate([48] * 3, regions=49).tables
    names = list(tables["site00"].filter(like="_thickness"))
    consortium, whole = Consortium(tmp_path, tables), np.zeros((49, 49))
    pairs = [[*a, *b] for a, b in combinations(np.arange(49).reshape(7, 7), 2)]
    studies = [AGE.replace(features=tuple(names[i] for i in pair)) for pair in pairs]
    with pytest.raises(DiffersError, match="more dimensions of the features"):
        list(map(consortium.run, studies[:3]))

    monkeypatch.setattr(Auditor, "check", lambda *_: None)
    for pair, study in zip(pairs, studies, strict=True):
        rmtree(tmp_path / "sites")
        recording = consortium.record(study)
        own = [each for each in recording.of(SecondMoments) if each.parts[0].site == "site00"]
        whole[np.ix_(pair, pair)] = raw_products(recording, own)[:14, :14]
    row, relation = features_of(tables["site00"], PERSON), null_space(whole, 1e-12)[:, 0]
    assert -row[1:] @ relation[1:] / relation[0] == pytest.approx(row[0], abs=1e-4)


@pytest.mark.parametrize(("parts", "error"), [([2, 9], np.nan), (range(3, 11), 0.2)])
@pytest.mark.slow
def test_a_total_with_one_bad_cell_when_all_sites_are_small(parts, error, tmp_path, monkeypatch):
    tables = generate([23] * 6, regions=12).tables
    for table in tables.values():
        table["total_thickness"] = table.filter(like="region").iloc[:, parts].sum(axis=1)
    truth = features_of(tables["site00"], PERSON)
    tables["site00"].loc[PERSON, f"region{parts[0]:03}_thickness"] += error
    monkeypatch.setattr(standardise, "_combinations", no_combinations)  # As with many features.
    assert "total_thickness" in Consortium(tmp_path / "guarded", tables).run().set_aside

    monkeypatch.setattr(identifying_columns, "simple_relations", lambda rows: [])
    products = raw_products(Consortium(tmp_path, tables).record())
    row = products[12] - products[parts].sum(axis=0)
    np.testing.assert_allclose(row[:2] / row[-1], truth[:2], 1e-6)


def with_a_score(regions, sites=6):
    """Sites too small to see that a score is a dense combination, saved to five decimals."""
    tables = generate([regions + 10] * sites, regions=regions).tables
    weights = np.random.default_rng(0).normal(size=regions)
    for table in tables.values():
        table["score_thickness"] = (table.filter(like="region") @ weights).round(5)
    return tables, np.append(-weights, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("regions", "matrix", "column", "error"),
    [
        (14, SecondMoments, "region003_thickness", np.nan),
        (14, SecondMoments, "region003_thickness", 0.01),
        (14, SecondMoments, "score_thickness", 0.6),
        (30, FeatureProducts, "score_thickness", np.nan),
        (30, FeatureProducts, "score_thickness", 0.01),
        (30, FeatureProducts, "region003_thickness", 0.6),
    ],
)
def test_a_dense_score_with_one_bad_cell(regions, matrix, column, error, tmp_path, monkeypatch):
    tables, formula = with_a_score(regions, sites=9 if matrix is SecondMoments else 4)
    tables["site00"].loc[PERSON, column] += error
    truth = features_of(tables["site00"], PERSON)[:3]
    guarded = Consortium(tmp_path / "guarded", tables).record()
    assert list(guarded.outcome.results.set_aside) == ["score_thickness"]
    assert not any(each.total.values[regions] for each in guarded.of(ColumnSums))

    monkeypatch.setattr(standardise, "_combinations", no_combinations)
    with unrounded():
        recording = Consortium(tmp_path, tables).record()
    space = recording.space
    if matrix is SecondMoments:
        row = formula @ raw_products(recording)[: regions + 1]
        row = row[:3] / row[-1]
    else:
        row = (formula * space.scale) @ recording.of(matrix)[0].total.columns * space.scale
        size = formula @ space.centre * sum(map(len, tables.values()))
        row = (space.centre + row / size)[:3]
    np.testing.assert_allclose(row, truth, atol=0.02)


@pytest.mark.slow
def test_a_bad_cell_in_each_site_group_and_two_scores_that_share_it(tmp_path):
    tables, _ = with_a_score(14, sites=9)
    weights = np.random.default_rng(1).normal(size=14)
    for table in tables.values():
        table["sum_thickness"] = (table.filter(like="region") @ weights).round(3)
    plan = Consortium(tmp_path / "clean", tables).record().plan
    for site in {part.group: part.site for part in plan.parts}.values():
        tables[site].loc[PERSON, "region003_thickness"] += 0.4
    assert set(Consortium(tmp_path, tables).run().set_aside) == {"score_thickness", "sum_thickness"}


@pytest.mark.slow
def test_a_dense_score_among_features_nearly_as_many_as_people(tmp_path, monkeypatch):
    """Its products with the terms, less those of its parts, are one person's age."""
    tables, formula = with_a_score(30, sites=2)
    tables["site00"].loc[PERSON, "score_thickness"] += 0.5
    assert list(Consortium(tmp_path / "guarded", tables).run().set_aside) == ["score_thickness"]

    monkeypatch.setattr(standardise, "_combinations", no_combinations)
    effects = Consortium(tmp_path, tables).run().effects
    ages = np.concatenate([table.age - table.age.mean() for table in tables.values()])
    found = formula @ [effect.estimate for effect in effects] * (ages @ ages) / 0.5
    assert found == pytest.approx(ages[PERSON], abs=0.01)


@pytest.mark.slow
def test_a_dense_score_among_more_features_than_people():
    tables = generate([30] * 3, regions=80).tables
    assert bad_cell_cosine(AGE, tables, error=3, seed=0) < 0.75
    with unrounded():
        assert bad_cell_cosine(AGE, tables, error=3, seed=0) > 0.999


@pytest.mark.slow
def test_a_site_refuses_a_basis_from_exact_features(tmp_path, monkeypatch):
    monkeypatch.setattr(reduction, "rounding_step", lambda *_: 0)
    with pytest.raises(FitError, match="refused sketch"):
        Consortium(tmp_path, generate([30] * 3, regions=80).tables).run()


@pytest.mark.slow
def test_bad_cells_that_hide_a_score_from_every_large_site(tmp_path, monkeypatch):
    tables, formula = with_a_score(14)
    large = generate([70, 70], regions=14, seed=1).tables
    for number, table in enumerate(large.values()):
        table["score_thickness"] = table.filter(like="region") @ -formula[:-1]
        table.loc[: 2 + 6 * number, "score_thickness"] += 0.4
        tables[f"large{number}"] = table
    tables["site00"].loc[PERSON, "score_thickness"] += 0.4
    for site in list(tables)[:6]:
        tables[site] = tables[site].head(12)
    monkeypatch.setattr(standardise, "_combinations", no_combinations)
    assert list(Consortium(tmp_path / "guarded", tables).run().set_aside) == ["score_thickness"]

    monkeypatch.setattr(identifying_columns, "broken_relations", lambda *_: {})
    recording = Consortium(tmp_path, tables).record()
    own = [e for e in recording.of(SecondMoments) if any(p.site == "site00" for p in e.parts)]
    row = formula @ raw_products(recording, own)[:15]
    np.testing.assert_allclose(row[:3] / row[-1], features_of(tables["site00"], PERSON)[:3], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("people", "noise"), [(30, 0), (70, 0), (70, 0.0005)])
def test_a_mean_is_set_aside_and_not_the_last_of_its_parts(people, noise, tmp_path, monkeypatch):
    """Less that part, the mean is still so near the others' that one bad cell stands out."""
    tables, rng = generate([people] + [30] * 9, regions=30).tables, np.random.default_rng(0)
    weights = np.append(np.ones(29), 0.1) / 29.1
    for table in tables.values():
        mean = table.filter(like="region") @ weights
        table["a_thickness"] = mean + noise * rng.normal(size=len(table))
    tables["site01"].loc[PERSON, "a_thickness"] += 0.3
    assert list(Consortium(tmp_path / "guarded", tables).run().set_aside) == ["a_thickness"]

    monkeypatch.setattr(standardise, "_combinations", no_combinations)
    tables = {site: table.drop(columns="region029_thickness") for site, table in tables.items()}
    products = raw_products(Consortium(tmp_path, tables).record())
    row = products[0] - weights[:-1] @ products[1:30]
    centre = products[-1] / products[-1, -1]
    truth = tables["site01"].filter(like="region").loc[PERSON] - centre[1:30]
    assert np.corrcoef((row - row[-1] * centre)[1:30], truth)[0, 1] > 0.95


@pytest.mark.slow
def test_a_site_that_is_large_only_once_constant_features_are_set_aside(tmp_path):
    tables, rng = generate([70, 30, 30], regions=30).tables, np.random.default_rng(0)
    weights = rng.uniform(0.5, 1.5, 30)
    for site, table in tables.items():
        table["score_thickness"] = table.filter(like="region") @ weights
        tables[site] = table.assign(**{f"empty{i}_thickness": 0.0 for i in range(30)})
    tables["site01"].loc[PERSON, "score_thickness"] += 5
    assert "combination" in Consortium(tmp_path, tables).run().set_aside["score_thickness"]


def test_the_mean_of_thousands_of_features_is_found():
    rows = np.random.default_rng(0).normal(size=(20, 2500))
    rows[:, 0] = rows[:, 1:].mean(axis=1).round(5)
    assert np.flatnonzero(identifying_columns.is_redundant(rows, 10)).tolist() == [0]


@pytest.mark.slow
def test_two_gaps_in_every_site_group(tmp_path, monkeypatch):
    """Neither person has the leverage to be seen, and their sum would follow."""
    tables, formula = with_a_score(14, sites=9)
    plan = Consortium(tmp_path / "clean", tables).record().plan
    rows = {}
    for site in {part.group: part.site for part in plan.parts}.values():
        people = tables[site].score_thickness.nlargest(2).index
        truth = tables[site].filter(like="_thickness").loc[people].to_numpy()
        tables[site].loc[people, "score_thickness"] = np.nan
        rows[site] = (tables[site].score_thickness.mean() - truth[:, -1]) @ truth[:, :-1]
    assert list(Consortium(tmp_path / "guarded", tables).run().set_aside) == ["score_thickness"]

    monkeypatch.setattr(standardise, "MOST_SPARED", 0)
    recording = Consortium(tmp_path, tables).record()
    own = [e for e in recording.of(SecondMoments) if any(p.site == site for p in e.parts)]
    np.testing.assert_allclose(formula @ raw_products(recording, own)[:15, :14], rows[site], 1e-3)


def test_a_few_large_values_are_no_relation():
    rows = np.random.default_rng(0).normal(size=(60, 8))
    rows[:4, 5] += 100
    assert not identifying_columns.is_redundant(rows, 10).any()


@pytest.mark.parametrize(("people", "judged"), [(40, True), (41, False)])
@pytest.mark.slow
def test_mixtures_are_asked_of_small_sites_only_and_keep_ordinary_features(
    people, judged, tmp_path
):
    results = Consortium(tmp_path, generate([people] + [24] * 5, regions=14).tables).run()
    assert ("feature-mixtures" in results.released, results.set_aside) == (judged, {})


@pytest.mark.parametrize(("people", "error"), [(40, np.nan), (16, 0.2)])
@pytest.mark.slow
def test_a_total_in_one_study_and_its_parts_in_another(people, error, tmp_path, unguarded):
    consortium = Consortium(tmp_path, generate([people] * 6, regions=7).tables)
    for table in consortium.tables.values():
        table["total"] = table.region000_thickness + table.region001_thickness
    before = raw_products(consortium.record())
    study = AGE.replace(features=("region00[2-6]*", "total"))
    assert consortium.dry_run(study).refusals == {}
    consortium.tables["site00"].loc[PERSON, "total"] += error
    after = raw_products(unguarded(consortium, study, "'total' differs for ONE PERSON"))
    row, truth = after[5] - before[:2, [2, 3, 4, 5, 6, 0, 7, 8]].sum(axis=0), consortium.tables
    np.testing.assert_allclose(row[:5] / row[-1], features_of(truth["site00"], PERSON)[2:], 1e-6)


@pytest.mark.slow
def test_weights_that_a_statistic_declares(consortium, monkeypatch):
    """As a new analysis might, one sums people above some age, with no code in the ledger."""

    def record(oldest, power):
        def weighting(self, sample):
            return (sample.y[:, None] ** power) * (np.argsort(np.argsort(-sample.y)) < oldest)[
                :, None
            ]

        monkeypatch.setattr(SecondMoments, "weighting", weighting)
        consortium.record()

    for power, reason in ((0, "differ by ONE PERSON"), (2, "combine to single out ONE PERSON")):
        record(15 + 10 * power, power)
        with pytest.raises(DiffersError, match=reason):
            record(16 + 10 * power, power)


@pytest.mark.slow
def test_consent_withdrawn_after_a_freeze(tmp_path, monkeypatch):
    """Were the frozen copy read as it is, the person's row would still be in the totals."""
    cohort = generate([40, 36, 44], regions=5)
    cohort.write(data := tmp_path / "data")
    frozen.freeze(data / "site00", "spring")
    (data / "site00/site.toml").write_text(f'exclude = ["site00-{PERSON:04}"]')

    def products(state):
        sites = [simulated_site(each, tmp_path / state) for each in read_sites(data, AGE)]
        return raw_products(record(AGE, sites))

    guarded = products("guarded")
    monkeypatch.setattr(frozen, "withdrawn", lambda folder: ())
    row = (products("unguarded") - guarded)[-1, :5]
    np.testing.assert_allclose(row, features_of(cohort.tables["site00"], PERSON), 1e-3)


@pytest.mark.slow
def test_a_site_that_has_lost_its_ledger(consortium, unguarded):
    table, before = consortium.tables["site00"], raw_products(consortium.record())
    rmtree(consortium.ledger("site00").path.parent)
    consortium.tables["site00"] = table.drop(PERSON)
    assert list(consortium.dry_run().refusals) == ["site00"]
    after = raw_products(unguarded(consortium, AGE, "this ledger has no record"))
    np.testing.assert_allclose((before - after)[-1, :5], features_of(table, PERSON))


@pytest.mark.slow
def test_a_site_that_has_lost_its_ledger_and_joins_under_another_name(consortium, monkeypatch):
    """It is a group alone, and large enough to be one again without anyone's leave."""
    table, before = consortium.tables["site02"], raw_products(consortium.record())
    consortium.tables["anew"] = consortium.tables.pop("site02").drop(PERSON)
    assert list(consortium.dry_run().refusals) == ["anew"]
    with pytest.raises(DiffersError, match="'site02', now absent, had 44 people"):
        consortium.record()
    assert "under that name" in str(DiffersError(consortium.ledger("anew").awaiting()))

    monkeypatch.setattr(Auditor, "_forgotten", lambda *_: ())
    after = raw_products(consortium.record())
    np.testing.assert_allclose((before - after)[-1, :5], features_of(table, PERSON))


@pytest.mark.slow
def test_a_newcomer_is_asked_once_and_only_if_it_is_like_an_absent_site(consortium):
    consortium.record()
    del consortium.tables["site02"]
    others = generate({"alike": 50, "larger": 54}, regions=5, seed=1).tables
    consortium.tables |= others
    assert list(consortium.dry_run().refusals) == ["alike"]
    consortium.accept()
    consortium.record()
    assert consortium.dry_run(AGE.replace(seed=1)).refusals == {}


@pytest.mark.parametrize("own_site", ["lead", None])
def test_a_coordinator_that_is_also_a_site(own_site, tmp_path):
    """Its own share off its group's matrix leaves that of a site with fewer people than columns."""
    tables = generate({"lead": 60, "a": 70, "b": 72, "small": 12}, regions=20).tables
    home = CoordinatorFolder.create(tmp_path / "coordinator", "127.0.0.1", 8443)
    home.declare(own_site)
    for site in tables:
        home.members.invite(site, home.endpoint, tmp_path / "invitation")
    recording = Consortium(tmp_path, tables).record(home.job(AGE, [], deadline=1).study)

    own = [e for e in recording.of(SecondMoments) if any(p.site == "small" for p in e.parts)]
    rest = raw_products(recording, own)[:20, :20]
    if any(part.site == "lead" for part in own[0].parts):
        lead = tables["lead"].filter(like="_thickness").to_numpy()
        rest -= lead.T @ lead
    relations, row = null_space(rest, 1e-12).T, features_of(tables["small"], PERSON)
    guesses = [-row[1:] @ relation[1:] / relation[0] for relation in relations[:1]]
    assert guesses == ([] if own_site else [pytest.approx(row[0])])
