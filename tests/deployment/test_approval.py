"""The deployed apps on an in-process Grid: consent, keys, names and versions."""

import os
from itertools import count

import pytest
from flwr.proto.node_pb2 import NodeInfo
from typer.testing import CliRunner

from multibrain.cli import app
from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.disclosure.history.entries import Released
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.enrolment import OFFER_TYPE, Offer, study_id
from multibrain_core.study.schema import Study
from multibrain_server.exchange.flower_link import FlowerLink, SiteRefusedError
from multibrain_server.pipeline import run_study
from multibrain_server.service.conduct import conduct
from multibrain_server.service.state.jobs import Job
from multibrain_simulations.deployment.loopback import approve_everywhere
from multibrain_simulations.grid import LocalGrid


class WaitsError(Exception):
    pass


class NamedGrid(LocalGrid):
    def __init__(self, homes):
        super().__init__(ApprovingSite(home).client_app() for home in homes.values())
        self.sites = dict(zip(self.get_node_ids(), homes, strict=True))

    def get_nodes(self):
        return [NodeInfo(node_id=node, name=name) for node, name in self.sites.items()]


@pytest.fixture
def homes(consortium):
    for name, folder in consortium.folders.items():
        SiteFolder(folder).settle(name)
    return {name: SiteFolder(folder) for name, folder in consortium.folders.items()}


def attempt(study, homes, on_round=lambda number: None):
    """Conduct a study, but raise in place of waiting for an approval."""

    def watch(step, number):
        if "to approve" in step:
            raise WaitsError(step)
        on_round(number)

    return conduct(NamedGrid(homes), Job(study=study, sites=tuple(sorted(homes))), watch)


def site(command, home, *options, answer=None):
    return CliRunner().invoke(app, ["site", command, str(home.folder), *options], input=answer)


def released(home):
    return [entry for entry in Ledger(home.state).entries() if isinstance(entry, Released)]


@pytest.mark.slow
def test_a_study_waits_for_every_operator_to_say_yes(consortium, homes):
    assert site("approve", homes["east"]).exit_code == 2
    with pytest.raises(WaitsError, match="'east', 'north', 'south'"):
        attempt(consortium.study, homes)
    assert site("approve", homes["north"], answer="y\n").exit_code == 0
    assert site("approve", homes["south"], "--yes").exit_code == 0
    assert site("approve", homes["east"], answer="n\n").exit_code == 1
    with pytest.raises(WaitsError, match="for 'east' to"):
        attempt(consortium.study, homes)
    assert not any(Ledger(home.state).entries() for home in homes.values())
    site("approve", homes["east"], "--yes")
    assert "pooled" in attempt(consortium.study, homes).models


@pytest.mark.parametrize(
    ("offered", "code"), [("nothing", Refusal.LOST), ("another study", Refusal.UNAPPROVED)]
)
@pytest.mark.slow
def test_a_coordinator_that_does_not_wait_gets_nothing(consortium, homes, offered, code):
    approve_everywhere(consortium.study, homes.values())
    grid = NamedGrid(homes)
    link = FlowerLink(grid, sites=grid.sites)
    if offered == "another study":
        offer(link, consortium.study, homes)
    with pytest.raises(SiteRefusedError) as raised:
        run_study(link, consortium.study.replace(seed=1), lambda *_: None)
    assert raised.value.code is code
    assert not any(Ledger(home.state).entries() for home in homes.values())


def offer(link, study, homes):
    keys = {name: home.secret.public_key for name, home in homes.items()}
    link.exchange(
        dict.fromkeys(link.sites, Offer(study=study, keys=keys).to_bytes()), {}, OFFER_TYPE
    )


@pytest.mark.slow
def test_a_plan_without_an_approved_site_gets_nothing(consortium, homes):
    approve_everywhere(consortium.study, homes.values())
    grid = NamedGrid(homes)
    offer(FlowerLink(grid, sites=grid.sites), consortium.study, homes)
    fewer = {node: name for node, name in grid.sites.items() if name != "south"}
    with pytest.raises(SiteRefusedError) as raised:
        run_study(FlowerLink(grid, sites=fewer), consortium.study, lambda *_: None)
    assert raised.value.code is Refusal.UNAPPROVED
    assert not any(map(released, homes.values()))


@pytest.mark.slow
def test_revoking_stops_a_study_under_way(consortium, homes):
    approve_everywhere(consortium.study, homes.values())

    def revoke(number):
        if number == 3:
            assert site("revoke", homes["east"]).exit_code == 0

    with pytest.raises(WaitsError, match="for 'east' to"):
        attempt(consortium.study, homes, revoke)
    assert [entry.round for entry in released(homes["east"])] == [2]
    assert site("revoke", homes["east"]).exit_code == 2


@pytest.mark.slow
def test_a_changed_masking_key_needs_a_new_approval(consortium, homes):
    approve_everywhere(consortium.study, homes.values())
    (homes["east"].state / "secret").unlink()
    with pytest.raises(WaitsError, match="'east', 'north', 'south'"):
        attempt(consortium.study, homes)
    shown = site("approve", homes["north"], "--yes").output.splitlines()
    assert [line.split()[0] for line in shown if line.endswith("CHANGED")] == ["'east'"]
    with pytest.raises(WaitsError, match="for 'east', 'south' to"):
        attempt(consortium.study, homes)


@pytest.mark.slow
def test_an_emptied_secret_is_not_used_as_a_key(consortium, homes):
    (homes["east"].state / "secret").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        homes["east"].site(study_id(consortium.study))


@pytest.mark.slow
def test_a_study_that_is_no_longer_offered_is_not_in_the_way(consortium, homes):
    approvals = homes["east"].approvals
    approvals.receive(Offer(study=consortium.study.replace(seed=1), keys={}))
    os.utime(next(homes["east"].state.glob("offered/*")), (0, 0))
    assert approvals.waiting().study.seed == 1
    approvals.receive(Offer(study=consortium.study, keys={}))
    assert approvals.waiting().study == consortium.study


@pytest.mark.slow
def test_with_two_studies_waiting_the_operator_names_one(consortium, homes, monkeypatch):
    monkeypatch.setattr("multibrain_client.daemon.approvals.CURRENT_SECONDS", 3600)
    other = consortium.study.replace(title="\x1b[2J")
    for study in (consortium.study, other):
        with pytest.raises(WaitsError):
            attempt(study, homes)
    unnamed = site("approve", homes["east"], "--yes")
    assert unnamed.exit_code == 2
    assert study_id(other) in unnamed.output
    options = "--yes", "--study", study_id(other)
    shown = CliRunner().invoke(
        app, ["site", "approve", str(homes["east"].folder), *options], color=True
    )
    assert "\x1b[2J" not in shown.output
    assert homes["east"].approvals.waiting().study == consortium.study


def test_a_studys_short_name_outlasts_a_release_that_adds_a_key():
    class Later(Study):
        added: int = 0

    study = Study(target="age", features="*_thickness")
    assert study_id(Later(**dict(study))) == study_id(study)
    assert study_id(Later(**dict(study), added=1)) != study_id(study)


@pytest.mark.slow
def test_mismatched_versions_are_named_before_any_work(consortium, homes, monkeypatch):
    approve_everywhere(consortium.study, homes.values())
    monkeypatch.setattr("multibrain_client.daemon.app.__version__", "0.0.1")
    with pytest.raises(MultibrainError, match=r"coordinator runs .* 'east' runs '0\.0\.1'"):
        attempt(consortium.study, homes)
    assert not any(Ledger(home.state).entries() for home in homes.values())


@pytest.mark.slow
def test_a_site_cannot_take_anothers_name(consortium, homes):
    homes["east"].settle("west")
    with pytest.raises(MultibrainError, match="registered as 'east' calls itself 'west'"):
        attempt(consortium.study, homes)

    approve_everywhere(consortium.study, homes.values())
    grid = NamedGrid(homes)
    link = FlowerLink(grid, sites=grid.sites)
    offer(link, consortium.study, {home.name: home for home in homes.values()})
    with pytest.raises(MultibrainError, match="Site 'east' calls itself 'west'"):
        run_study(link, consortium.study, lambda *_: None)


@pytest.mark.slow
def test_a_site_that_never_answers_is_named(consortium, homes, monkeypatch):
    grid, names = NamedGrid(homes), map(str, count(10**6))
    deliver = grid._deliver

    def swallow(message):
        return (
            next(names) if grid.sites[message.metadata.dst_node_id] == "south" else deliver(message)
        )

    monkeypatch.setattr(grid, "_deliver", swallow)
    job = Job(study=consortium.study, sites=tuple(homes), deadline=0.05)
    with pytest.raises(MultibrainError, match="No answer from 'south' within"):
        conduct(grid, job, lambda *_: None)


@pytest.mark.slow
def test_one_answer_approves_a_study_and_accepts_a_change(consortium, homes):
    approve_everywhere(consortium.study, homes.values())
    attempt(consortium.study, homes)
    for name in ("north", "south"):
        (homes[name].folder / "site.toml").write_text(f'exclude = ["{name}-0003"]')
    study = consortium.study.replace(title="Again")
    with pytest.raises(WaitsError):
        attempt(study, homes)
    assert "ONE PERSON" in site("approve", homes["north"], answer="y\n").output
    for name in ("east", "south"):
        site("approve", homes[name], "--yes")
    before = {name: released(home) for name, home in homes.items()}
    with pytest.raises(InputError, match=r"^Site 'south' would refuse: .* beside study 'age, "):
        attempt(study, homes)
    assert before == {name: released(home) for name, home in homes.items()}
    site("accept", homes["south"], answer="y\n")
    assert attempt(study, homes).results.sites["north"].people == 89


@pytest.mark.slow
def test_an_exact_study_gets_nothing_without_consent_to_that(consortium, homes):
    study = consortium.study.replace(
        target="diagnosis", classes=("control", "patient"), release="exact"
    )
    approve_everywhere(study, homes.values())
    east = homes["east"]
    # What is left is an approval as 0.1.0 stored it.
    (east.approvals.folder / "exact" / f"{study_id(study)}.json").unlink()
    with pytest.raises(WaitsError, match="for 'east' to"):
        attempt(study, homes)
    grid = NamedGrid(homes)
    offer(link := FlowerLink(grid, sites=grid.sites), study, homes)
    with pytest.raises(SiteRefusedError, match="'east'"):
        run_study(link, study, lambda *_: None)
    refused = site("approve", east, "--yes")
    assert refused.exit_code == 2
    assert "--exact" in refused.output
    assert not Ledger(east.state).entries()
    assert "EXACT RELEASE" in site("approve", east, "--yes", "--exact").output
    assert "pooled" in attempt(study, homes).models
