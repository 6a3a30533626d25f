"""Rule 4: ordinary work needs nobody, and a change asks once, of those whom it exposes."""

import numpy as np
import pandas as pd
import pytest
from consortium import AGE, Consortium
from helpers import age_study, diagnosis_study, multibrain

from benchmarks.privacy.recovery import Group
from multibrain_client.answering.site import Site
from multibrain_client.disclosure.history import auditor
from multibrain_client.disclosure.history.entries import Closed, Opened, Released
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_client.disclosure.history.ledger import History
from multibrain_client.reading import read_site
from multibrain_client.reading.frozen import data_folder, freeze
from multibrain_core.errors import MultibrainError
from multibrain_core.privacy.small_sets import few_combined
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_simulations.cohort import generate

DIAGNOSIS = diagnosis_study(methods="mean", release="exact")


@pytest.fixture
def cohort():
    return generate([60, 50, 70, 40, 45, 15, 12], regions=6).tables


@pytest.fixture
def federation(cohort, tmp_path):
    federation = Consortium(tmp_path, {site: cohort[site] for site in list(cohort)[:6]})
    federation.first = federation.run()
    return federation


def mates(results, name):
    groups = results.sites[name].groups
    return [other for other, s in results.sites.items() if s.groups == groups and other != name]


def groups(results):
    return {name: site.groups for name, site in results.sites.items()}


def newcomers(people, name="new"):
    return generate({name: people}, regions=6).tables[name]


@pytest.mark.slow
def test_ordinary_work_asks_nobody(federation):
    assert federation.run().methods == federation.first.methods
    for study in (
        age_study(methods=["pooled", "hierarchical"], seed=5),
        age_study(methods="pooled", covariates=["sex"]),
        DIAGNOSIS.replace(covariates=("age",)),
        AGE.replace(features=("region00[0-3]*",)),
    ):
        assert federation.dry_run(study).refusals == {}
        assert groups(federation.run(study)) == groups(federation.first)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: pd.concat([table, newcomers(12).assign(age=np.nan)]),
        lambda table: pd.concat([table, newcomers(30)]),
        lambda table: table.assign(subject="sub-" + table.subject),
        lambda table: table.assign(subject=np.roll(table.subject, 1)),
    ],
    ids=["unlabelled people", "enough people for rule 2", "prefixed IDs", "renumbered IDs"],
)
@pytest.mark.slow
def test_a_change_that_the_rules_allow_asks_nobody(change, federation):
    federation.tables["site00"] = change(federation.tables["site00"])
    assert groups(federation.run()) == groups(federation.first)


@pytest.mark.parametrize(("people", "told"), [(1, "ONE PERSON.*exact"), (15, "15 people.*nobody")])
@pytest.mark.slow
def test_a_few_more_people_ask_their_own_site_once(people, told, federation):
    federation.tables["site01"] = pd.concat([federation.tables["site01"], newcomers(people)])
    before = federation.ledger("site01").entries()
    with pytest.raises(DiffersError, match=told):
        federation.run()
    assert [e.entry for e in federation.ledger("site01").entries()[len(before) :]] == ["refused"]
    assert list(federation.accept()) == ["site01"]
    assert federation.run().sites["site01"].people == 50 + people
    federation.run(DIAGNOSIS)


@pytest.mark.parametrize("column", ["age", "region001_thickness"])
@pytest.mark.slow
def test_an_acceptance_holds_for_that_correction_alone(column, federation):
    table = federation.tables["site02"]
    table.loc[5, column] += 0.1
    with pytest.raises(DiffersError, match=f"{column}' differs for ONE PERSON"):
        federation.run()
    federation.accept()
    federation.run()
    federation.run(DIAGNOSIS.replace(covariates=("age",)))
    table.loc[5, column] += 0.1
    with pytest.raises(DiffersError):
        federation.run()


@pytest.mark.slow
def test_a_dry_run_lists_every_refusal_and_releases_nothing(federation):
    tables = federation.tables
    tables["site00"] = tables["site00"].iloc[1:]
    tables["site02"].loc[5, "age"] += 1
    before = {name: len(federation.ledger(name).entries()) for name in tables}
    refusals = federation.dry_run().refusals
    earlier = f", beside study {study_name(AGE)!r}"
    assert refusals == {
        "site00": ("its people differ by too few" + earlier,),
        "site02": ("some of its values differ" + earlier,),
    }
    for name, known in before.items():
        news = [entry.entry for entry in federation.ledger(name).entries()[known:]]
        assert news == (["refused"] if name in refusals else [])
    assert federation.accept().keys() == refusals.keys()
    federation.run()


@pytest.mark.slow
def test_one_site_answers_for_a_small_one_that_has_left(federation):
    del federation.tables["site05"]
    assert list(federation.dry_run().refusals) == mates(federation.first, "site05")[:1]
    ((exposure,),) = federation.accept().values()
    assert (exposure.names, exposure.people) == (("site05",), 15)
    federation.run()


@pytest.mark.parametrize("lacking", [["site05"], ["site02", "site05"]], ids=["a site", "a group"])
@pytest.mark.slow
def test_sites_that_lack_one_target_keep_their_groups(lacking, federation):
    for name in lacking:
        federation.tables[name]["diagnosis"] = None
    federation.dry_run(DIAGNOSIS)
    assert federation.accept().keys() <= set(lacking)
    assert federation.run(DIAGNOSIS).sites["site05"].role == "target"
    again = federation.run()
    assert (groups(again), again.methods) == (groups(federation.first), federation.first.methods)


@pytest.mark.slow
def test_a_small_new_site_waits_until_its_operator_lets_it_join_a_group(tmp_path):
    study, tables = age_study(methods="pooled"), generate([80, 80, 80, 45], regions=20).tables
    federation = Consortium(tmp_path, {site: tables[site] for site in list(tables)[:3]})
    first = federation.run(study)
    federation.tables = tables
    assert federation.dry_run(study).waiting == ("site03",)
    results = federation.run(study)
    assert results.sites["site03"].role == "waiting"
    assert results.methods["pooled"].mae == pytest.approx(first.methods["pooled"].mae)
    rounds = [e for e in federation.ledger("site03").entries() if isinstance(e, Released)]
    assert all(release.total_sites == 1 for entry in rounds for release in entry.releases)

    assert list(federation.accept()) == ["site03"]
    results = federation.run(study)
    assert (results.sites["site03"].groups, results.components) == ((0,), first.components)


@pytest.mark.slow
def test_enough_later_people_form_a_further_group(federation):
    federation.tables["late"] = newcomers(30)
    results = federation.run()
    assert (results.sites["late"].groups, results.reduction) == ((3,), "none")


@pytest.mark.slow
def test_a_further_group_behind_a_shared_basis_asks_that_site_alone(tmp_path):
    tables = generate([60, 60, 60, 60], regions=30).tables
    federation = Consortium(tmp_path, {site: tables[site] for site in list(tables)[:3]})
    federation.run()
    federation.tables = tables
    assert list(federation.dry_run().refusals) == ["site03"]
    federation.accept()
    assert federation.run().sites["site03"].groups == (3,)


@pytest.mark.slow
def test_regrouping_asks_the_sites_that_it_would_expose(federation):
    federation.tables["late"] = newcomers(12)
    study = AGE.replace(regroup=True)
    with pytest.raises(DiffersError, match="would differ by"):
        federation.run(study)
    federation.accept()
    assert federation.run(study).sites["late"].role == "source"


@pytest.mark.slow
def test_gradients_are_counted_across_studies_but_not_for_a_repeat(federation, monkeypatch):
    def drawn():
        return sum(each.vectors for each in History(federation.ledger("site00")).drawn.values())

    study, later = (age_study(methods=["selector"], seed=seed) for seed in (0, 1))
    first = federation.run(study)
    monkeypatch.setattr(auditor, "LASTING_VECTORS", allowance := 1.5 * drawn())
    assert federation.dry_run(later).refusals == {}
    methods = federation.run(later).methods
    assert "lasting allowance of gradients is spent" in methods["selector"].failure
    assert not methods["mean"].failure
    assert drawn() <= allowance
    assert federation.run(study).methods == first.methods

    assert federation.accept().keys() == federation.tables.keys()
    assert not federation.run(later).methods["selector"].failure
    federation.run(later.replace(seed=2))
    assert federation.run(later.replace(seed=3)).methods["selector"].failure


@pytest.mark.slow
def test_the_offer_of_more_gradients_outlasts_an_unfinished_study(federation, monkeypatch):
    monkeypatch.setattr(auditor, "LASTING_VECTORS", 0)
    federation.run(age_study(methods=["selector"]))
    federation.run()
    assert len(federation.ledger("site00").awaiting()) == 1
    monkeypatch.setattr(auditor.Auditor, "settle", lambda *_: None)
    federation.run()
    assert federation.accept().keys() == federation.tables.keys()
    assert federation.accept() == {}


@pytest.mark.slow
@pytest.mark.parametrize("covariates", [[], ["sex"]])
def test_running_out_is_no_evidence_against_scans(covariates, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(auditor, "LASTING_VECTORS", 0)
    tables = {site: t.assign(age=t.age + 30 * (t.sex == "F")) for site, t in cohort.items()}
    study = age_study(methods=["selector"], covariates=covariates)
    verdict = Consortium(tmp_path, tables).run(study).verdict
    assert verdict.beats_mean == bool(covariates)
    assert "No method that uses the scans finished" in verdict.sentence
    assert "do not show" not in verdict.sentence
    assert "add nothing" not in verdict.sentence


@pytest.mark.slow
def test_a_protected_selectors_gradients_are_counted(federation):
    federation.run(DIAGNOSIS.replace(release="protected"))
    assert not History(federation.ledger("site00")).drawn
    federation.run(DIAGNOSIS.replace(release="protected", methods=("selector",)))
    assert History(federation.ledger("site00")).drawn


@pytest.mark.slow
def test_an_analysis_that_needs_its_gradients_asks_for_them_first(federation, monkeypatch):
    federation.run(age_study(methods="combat"))
    monkeypatch.setattr(auditor, "LASTING_VECTORS", 0.5)
    study = age_study(analysis="brain-age", terms=["sex"], reference={"diagnosis": "control"})
    with pytest.raises(DiffersError, match="lasting allowance"):
        federation.run(study)


def test_gradients_far_past_the_lasting_allowance_give_rows():
    rng = np.random.default_rng(0)
    group = Group(rng.standard_normal((30, 10)), np.arange(30.0) % 2, dimensions=10)
    allowed, beyond = (
        np.sum(group.from_gradients(round(30 * vectors), True, 60).found.predictors > 0.98)
        for vectors in (auditor.LASTING_VECTORS, 8)
    )
    assert (allowed, beyond > 0) == (0, True)


def test_a_sites_few_women_are_no_finding_but_a_broken_identity_among_them_is():
    rng = np.random.default_rng(0)
    one, age, woman = np.ones(36), rng.uniform(8, 18, 36), 1.0 * (np.arange(36) < 7)
    patient = 1.0 * (np.arange(36) % 2)
    earlier = np.column_stack([one, woman, patient, woman * patient])
    assert not list(few_combined(np.column_stack([one, age, woman, woman * age]), [earlier], 10))

    recoded = woman * (1 - patient)
    recoded[0] = 0
    found = few_combined(np.column_stack([one, recoded]), [earlier], 10)
    assert {tuple(np.flatnonzero(within)) for within, _ in found} == {(0,)}


@pytest.mark.slow
@pytest.mark.parametrize("analysis", [name for name in ANALYSES if name != "prediction"])
def test_every_analysis_is_audited_by_its_terms(analysis, tmp_path):
    """Its totals are over the controls, of whom one is then found to be a patient."""
    federation = Consortium(tmp_path, generate([70, 60, 80], regions=4).tables)
    own = {"association": {"test": "age"}, "brain-age": {"target": "age", "terms": ["sex"]}}
    settings = {"target": "", "terms": ["age", "sex"], "reference": {"diagnosis": "control"}}
    study = age_study(analysis=analysis, **settings | own.get(analysis, {}))
    federation.run()
    assert federation.dry_run(study).refusals == {}
    federation.run(study)
    table = federation.tables["site01"]
    table.loc[table.diagnosis.eq("control").idxmax(), "diagnosis"] = "patient"
    with pytest.raises(DiffersError, match="ONE PERSON"):
        federation.run(study)


@pytest.mark.slow
def test_a_protected_label_decides_no_refusal(federation):
    study = DIAGNOSIS.replace(release="protected")
    federation.run(study)
    table = federation.tables["site02"]
    table.loc[5, "diagnosis"] = {"control": "patient", "patient": "control"}[table.diagnosis[5]]
    assert federation.dry_run(study).refusals == {}


@pytest.mark.slow
def test_the_ledger_records_each_release_and_no_subject(federation):
    ledger = federation.ledger("site05")
    entries = ledger.entries()
    assert [entry.people for entry in entries if isinstance(entry, Opened)] == [15]
    assert isinstance(entries[-1], Closed)
    releases = [r for entry in entries if isinstance(entry, Released) for r in entry.releases]
    (matrix,) = [release for release in releases if release.statistic == "second-moments"]
    assert (matrix.numbers, matrix.people, matrix.masked) == (1 + 8 + 8 * 8, 15, True)
    assert matrix.total_people > 15
    files = [path for path in ledger.path.parent.rglob("*") if path.is_file()]
    assert len(files) > 1
    assert not any(b"site05-0" in path.read_bytes() for path in files)


@pytest.mark.slow
def test_the_ledger_only_grows_and_survives_an_entry_cut_short(federation):
    path = federation.ledger("site00").path
    before = path.read_bytes()
    path.write_bytes(before + b'{"format":1,"ti')
    federation.run()
    assert path.read_bytes().startswith(before)
    assert sum(isinstance(e, Closed) for e in federation.ledger("site00").entries()) == 2


@pytest.mark.parametrize("file", ["ledger.jsonl", "footprints/*"])
@pytest.mark.slow
def test_a_damaged_ledger_stops_the_site(file, federation):
    path = next(federation.ledger("site00").path.parent.glob(file))
    path.write_bytes(path.read_bytes().replace(b'"format"', b'"formt"', 1))
    with pytest.raises(MultibrainError, match="damaged"):
        federation.run()


@pytest.mark.slow
def test_a_simulation_keeps_one_state_for_studies_with_their_own_output(tmp_path):
    cohort, state = generate([40, 40, 40], regions=4), tmp_path / "state"
    cohort.write(data := tmp_path / "data")
    (study := tmp_path / "age.toml").write_text(
        'target="age"\nfeatures="*_thickness"\nmethods="mean"'
    )

    def simulate(out, *more, status=0):
        folders = "--out", tmp_path / out, "--state", state
        return multibrain("simulate", study, data, *folders, *more, status=status)

    simulate("first")
    assert not list((tmp_path / "first").rglob("ledger.jsonl"))
    assert "No site would refuse" in simulate("second", "--dry-run")
    cohort.tables["site01"] = cohort.tables["site01"].iloc[1:]
    cohort.write(data)
    for more in (["--dry-run"], []):
        said = simulate("second", *more, status=2)
        assert "Site 'site01' would refuse: its people differ by too few, beside study 'age" in said
    assert not (tmp_path / "second").exists()
    assert "ONE PERSON" in multibrain("site", "accept", state / "sites/site01", "--yes")
    simulate("second")
    assert all((tmp_path / out / "report.html").exists() for out in ("first", "second"))
    log = multibrain("site", "log", state / "sites/site01")
    assert log.startswith("Began Study People Role Numbers released Accepted End")
    assert log.count(" finished ") == 2
    assert " yes finished " in log


def test_withdrawn_consent_applies_to_a_frozen_copy_at_once(tmp_path):
    generate([20], regions=4).write(tmp_path)
    freeze(folder := tmp_path / "site00", "spring")
    site = Site.in_folder(folder, "site00", folder / ".multibrain", tmp_path / "out")
    stamp = site.stamp()
    (folder / "site.toml").write_text('exclude = ["site00-0003"]')
    assert "site00-0003" in read_site(data_folder(folder), AGE).target
    assert "site00-0003" not in site.read(AGE).target
    assert site.stamp() != stamp
