"""Rule 4: studies that differ slightly are refused, and ordinary work is not."""

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, diagnosis_study, make_sites

from multibrain_client.disclosure.history.ledger import (
    Closed,
    DiffersError,
    Ledger,
    Opened,
    Released,
)
from multibrain_core.errors import MultibrainError
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate

AGE = age_study(methods="pooled")


class Federation:
    """Sites that keep their ledgers from one study to the next."""

    def __init__(self, folder, tables):
        self.folder, self.tables, self.sites = folder, tables, []

    def run(self, study=AGE):
        self.sites = make_sites(study, self.tables, self.folder)
        return federate(study, self.sites).results

    def refusing(self):
        return [site.name for site in self.sites if isinstance(site.failure, DiffersError)]

    def accept(self):
        for ledger in (Ledger(site.state) for site in self.sites):
            if refused := ledger.awaiting():
                ledger.accept(refused)

    def ledger(self, name):
        return Ledger(next(site.state for site in self.sites if site.name == name))


@pytest.fixture
def cohort():
    return generate([60, 50, 70, 40, 45, 15, 12], regions=6).tables


@pytest.fixture
def federation(cohort, tmp_path):
    federation = Federation(tmp_path, {site: cohort[site] for site in list(cohort)[:6]})
    federation.first = federation.run()
    return federation


def mates(results, name):
    groups = results.sites[name].groups
    return [
        other for other, site in results.sites.items() if site.groups == groups and other != name
    ]


def test_ordinary_work_needs_no_override(federation):
    assert federation.run().methods == federation.first.methods
    for study in (
        age_study(methods=["pooled", "hierarchical"], seed=5),
        age_study(methods="pooled", covariates=["sex"]),
        diagnosis_study(methods="pooled", covariates=["age"]),
    ):
        sites = federation.run(study).sites
        assert [s.groups for s in sites.values()] == [
            s.groups for s in federation.first.sites.values()
        ]


def test_unlabelled_newcomers_at_a_source_need_no_override(federation, cohort):
    extra = cohort["site06"].assign(age=np.nan)
    federation.tables["site00"] = pd.concat([cohort["site00"], extra])
    assert federation.run().methods["pooled"].mae == federation.first.methods["pooled"].mae


def test_one_subject_more_is_refused_before_anything_leaves_and_runs_once_accepted(
    federation, cohort
):
    federation.tables["site01"] = pd.concat([cohort["site01"], cohort["site06"].head(1)])
    before = federation.ledger("site01").entries()
    with pytest.raises(DiffersError, match=r"1 more and 0 fewer.*one person's values"):
        federation.run()
    assert federation.refusing() == ["site01"]
    assert [e.entry for e in federation.ledger("site01").entries()[len(before) :]] == ["refused"]

    federation.accept()
    with pytest.raises(DiffersError, match="'site01' changed its people"):
        federation.run()
    assert federation.refusing() == mates(federation.first, "site01")
    federation.accept()
    assert federation.run().sites["site01"].people == 51


def test_a_second_target_that_one_subject_lacks_is_refused(federation):
    federation.tables["site02"].loc[5, "diagnosis"] = None
    with pytest.raises(DiffersError, match="0 more and 1 fewer"):
        federation.run(diagnosis_study(methods="pooled"))


@pytest.mark.parametrize("column", ["age", "region001_thickness"])
def test_one_corrected_value_is_refused(column, federation):
    federation.tables["site02"].loc[5, column] += 0.1
    with pytest.raises(DiffersError, match=column):
        federation.run()


def test_one_small_site_fewer_is_refused_by_its_group(federation):
    del federation.tables["site05"]
    with pytest.raises(DiffersError, match="'site05' left"):
        federation.run()
    assert federation.refusing() == mates(federation.first, "site05")


def test_one_small_site_more_waits_as_a_target_and_changes_no_total(federation, cohort):
    federation.tables["site06"] = cohort["site06"]
    results = federation.run()
    assert results.sites["site06"].role == "waiting"
    assert results.methods["pooled"].mae == federation.first.methods["pooled"].mae
    rounds = [e for e in federation.ledger("site06").entries() if isinstance(e, Released)]
    assert all(release.total_sites == 1 for entry in rounds for release in entry.releases)

    with pytest.raises(DiffersError, match="joined"):
        federation.run(AGE.replace(regroup=True))


def test_enough_later_people_form_a_further_group(federation):
    federation.tables["late"] = generate({"late": 80}, regions=6).tables["late"]
    assert federation.run().sites["late"].groups == (3,)


def test_a_further_group_behind_a_shared_basis_is_refused(tmp_path):
    tables = generate([60, 60, 60, 60], regions=30).tables
    federation = Federation(tmp_path, {site: tables[site] for site in list(tables)[:3]})
    federation.run()
    federation.tables = tables
    with pytest.raises(DiffersError, match="shared basis, 'site03' joined"):
        federation.run()


def test_the_ledger_records_each_release_and_no_subject(federation):
    ledger = federation.ledger("site05")
    entries = ledger.entries()
    assert [entry.people for entry in entries if isinstance(entry, Opened)] == [15]
    assert isinstance(entries[-1], Closed)
    releases = [r for entry in entries if isinstance(entry, Released) for r in entry.releases]
    (matrix,) = [release for release in releases if release.statistic == "second-moments"]
    assert (matrix.numbers, matrix.people, matrix.masked) == (1 + 8 + 8 * 8, 15, True)
    assert matrix.total_people > 15
    assert "site05-0" not in ledger.path.read_text()


def test_the_ledger_only_grows_and_survives_an_entry_cut_short(federation):
    path = federation.ledger("site00").path
    before = path.read_bytes()
    path.write_bytes(before + b'{"format":1,"ti')
    federation.run()
    assert path.read_bytes().startswith(before)
    assert sum(isinstance(e, Closed) for e in federation.ledger("site00").entries()) == 2


def test_a_damaged_ledger_stops_the_site(federation):
    path = federation.ledger("site00").path
    path.write_bytes(path.read_bytes().replace(b'"pinned"', b'"pinnd"', 1))
    with pytest.raises(MultibrainError, match="damaged"):
        federation.run()


def test_a_second_target_that_differs_in_one_person_is_refused(federation):
    for table in federation.tables.values():
        table["age_revised"] = table.age
    federation.tables["site02"].loc[5, "age_revised"] += 1
    with pytest.raises(DiffersError, match="differs from an earlier study's in 1 "):
        federation.run(AGE.replace(target="age_revised"))
