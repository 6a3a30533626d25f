"""What a released version stored opens in this one, and means the same."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from helpers import multibrain

from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_core.errors import InputError
from multibrain_core.protocol.enrolment import Offer, study_id
from multibrain_server.analyses import analysis_named, read_results
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_simulations.simulation import dry_run, read_sites

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/coordinator"))


def each(pattern):
    paths = sorted(HERE.glob(f"*/*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HERE)))


def holds(now, stored):
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@each("models/*.npz")
@pytest.mark.slow
def test_a_model_predicts_as_it_did(path, tmp_path):
    study = path.parents[1]
    if study.name == "harmonisation":
        multibrain("export", path, study / "new", "--out", tmp_path)
        (tmp_path / "harmonised.csv").rename(tmp_path / "now.csv")
    else:
        multibrain("predict", path, study / "new", "--out", tmp_path / "now.csv")
    then = pd.read_csv(study / "predicted" / f"{path.stem}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv")[list(then)], then, atol=1e-4)


@each("results.json")
@pytest.mark.slow
def test_results_open_whole(path):
    results = read_results(path.read_bytes())
    assert holds(json.loads(results.model_dump_json()), json.loads(path.read_bytes()))
    page = analysis_named(results.study.analysis).report.render(results).page
    assert all(site in page for site in results.sites)


@each("state/ledger.jsonl")
def test_a_ledger_opens_whole(path):
    entries = [json.loads(entry.model_dump_json()) for entry in Ledger(path.parent).entries()]
    assert holds(entries, list(map(json.loads, path.read_bytes().splitlines())))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_ledger_still_guards(release, tmp_path):
    path = release / "age/state/ledger.jsonl"
    study = read_results((path.parents[1] / "results.json").read_bytes()).study
    study = study.replace(methods=("pooled",))
    data = shutil.copytree(path.parents[1] / "data", tmp_path / "data")
    state, table = tmp_path / "state", data / "site00/subjects.csv"
    shutil.copytree(path.parent, state / "sites/site00/.multibrain")

    def refusal():
        with pytest.raises(InputError) as refused:
            dry_run(study, read_sites(data, study), state)
        return str(refused.value)

    # Only one site's ledger is stored, so the others seem to have lost theirs.
    assert "'site00'" not in refusal()
    people = pd.read_csv(table, dtype=str)
    renamed = "cannot match" if release.name == "0.1.0" else "differ by ONE PERSON"
    for changed, reason in (
        (people[:-1], "differ by ONE PERSON"),
        (people[:-1].assign(subject="sub-" + people.subject), renamed),
        (people.assign(age=["50", *people.age[1:]]), "'age' differs for ONE PERSON"),
    ):
        changed.to_csv(table, index=False)
        assert reason in refusal()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_site_and_its_coordinator_still_know_each_other(release, tmp_path):
    copy = shutil.copytree(release, tmp_path / "copy")
    coordinator, site = CoordinatorFolder.open(copy / "coordinator"), SiteFolder(copy / "site")
    route = Route.load(site.route)
    assert route.coordinator == coordinator.endpoint
    ((key, name),) = coordinator.members.keys().items()
    assert name == site.name
    assert load_pem_public_key(key.encode()) == route.node_key(site.secret).public_key()

    (job,) = coordinator.jobs.all()
    assert coordinator.jobs.progress(job).state == "finished"
    assert site.approvals.allows(Offer(study=job.study, keys={name: site.secret.public_key}))
    assert study_id(job.study) in multibrain("coordinator", "status", "--state", coordinator.folder)
