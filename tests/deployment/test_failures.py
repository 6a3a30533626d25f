"""Whatever fails, a study ends with its cause, and the advice that comes with it works."""

import errno
import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from flwr.supercore.corestate import in_memory_corestate
from helpers import multibrain

from benchmarks.deployment import echo
from benchmarks.deployment.faults import difference
from multibrain_client.answering.site import Site
from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.node import Daemon
from multibrain_core.errors import FitError, InputError, MultibrainError
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.system import files
from multibrain_server.exchange.flower_link import FlowerLink, SiteRefusedError
from multibrain_server.service import conduct, following, worker
from multibrain_server.service.state.jobs import Job
from multibrain_server.service.status import describe

pytestmark = pytest.mark.slow


@contextmanager
def daemons(local, app=None):
    """The enrolled sites' daemons as threads, which end once their sites are removed."""

    def attend(home):
        with suppress(InputError):
            Daemon(home, app or ApprovingSite(home).client_app()).run()

    threads = [threading.Thread(target=attend, args=[h], daemon=True) for h in local.sites.values()]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for name in local.sites:
            local.home.members.remove(name)
        for thread in threads:
            thread.join(30)


@contextmanager
def no_room(folder, monkeypatch):
    """No file below the folder can be opened for writing."""
    real = os.open

    def refusing(path, flags, *more, **named):
        if flags & os.O_ACCMODE and Path(path).is_relative_to(folder):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, flags, *more, **named)

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "open", refusing)
        yield


@pytest.fixture
def run(consortium, local, link, tmp_path):
    """Runs the study with three connected sites, and checks its result."""
    for name, folder in consortium.folders.items():
        local.enrol(name, folder)
    local.approve(consortium.study)

    def run(watch=lambda step, number: None):
        job = Job(study=consortium.study, sites=tuple(local.sites), deadline=60)
        following.run(local.home, job, tmp_path / "out", watch)
        outputs = {name: home.output(job.id) for name, home in local.sites.items()}
        assert difference(consortium.simulated, tmp_path / "out", outputs) <= 1e-8

    with daemons(local):
        yield run


def test_failures_at_the_coordinator(run, local, monkeypatch, tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="another --out"):
        run()
    assert not local.home.jobs.all()
    (tmp_path / "out").unlink()

    for error, words in (MemoryError, "too little memory"), (SystemExit, "unexpected"):
        with monkeypatch.context() as patch:
            patch.setattr(conduct, "run_study", lambda *_, error=error: throw(error))
            with pytest.raises(MultibrainError, match=words):
                run()

    filling, failed = no_room(local.home.folder, monkeypatch), threading.Event()

    def fill(*_):
        filling.__enter__()
        try:
            files.write_private(local.home.folder / "any", b"")
        finally:
            failed.set()

    with monkeypatch.context() as patch:
        patch.setattr(following, "DISK_SECONDS", 0.3)
        patch.setattr(worker, "conduct", fill)
        try:
            with pytest.raises(MultibrainError, match=r"At the coordinator.*No space left"):
                run()
            assert "No study can finish" in " ".join(describe(local.home))
        finally:
            assert failed.wait(30)
            filling.__exit__(None, None, None)
    run()


def test_failures_at_a_site(run, consortium, local, monkeypatch):
    home = local.sites["east"]
    with no_room(home.folder, monkeypatch), pytest.raises(MultibrainError, match=r"'east'.*full"):
        run()

    with monkeypatch.context() as patch:
        patch.setattr(Site, "_open", lambda *_: throw(MemoryError))
        with pytest.raises(MultibrainError, match="ran out of memory"):
            run()

    backup = (ledger := home.state / "ledger.jsonl").read_bytes()
    ledger.write_bytes(b"nonsense\n" + backup)
    with pytest.raises(MultibrainError, match=r"(?s)'east'.*ledger is damaged.*from a backup"):
        run()
    ledger.write_bytes(backup)
    run()

    (notes := home.output(study_id(consortium.study)) / "notes.txt").write_text("mine")
    table = home.folder / "subjects.csv"
    rows = table.read_text().splitlines()
    table.write_text("\n".join(rows[:-1]))
    with pytest.raises(MultibrainError, match="`multibrain site accept`"):
        run()
    multibrain("site", "accept", home.folder, "--yes")
    table.write_text("\n".join(rows))
    run()
    assert (notes.parent / "replaced-1/notes.txt").read_text() == "mine"


def throw(error):
    raise error


@pytest.mark.parametrize(
    "error",
    [FitError("No column is left."), SiteRefusedError("east", Refusal.COUNT)],
)
def test_no_rerun_is_advised_where_it_would_fail_again(error):
    assert conduct.explain(error) == str(error)


def test_the_manuals_unit_does_not_restart_a_removed_site(local, link):
    local.enrol("north", local.folder / "north")
    local.home.members.remove("north")
    local.until(lambda: not link._nodes)
    assert "it was removed" in multibrain("site", "start", local.folder / "north", status=2)
    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
    assert "RestartPreventExitStatus=2" in manual


def test_a_slow_uplink_outlasts_flowers_push_session(local, link, monkeypatch):
    """0.3 Mbit/s, with the clock sped up. Pieces share the line, a packet at a time."""
    faster, line, client = 60, threading.Lock(), Route.client
    session = in_memory_corestate.OBJECT_PUSH_SESSION_TTL_SECONDS
    monkeypatch.setattr(in_memory_corestate, "OBJECT_PUSH_SESSION_TTL_SECONDS", session / faster)

    def crawl(request: httpx.Request):
        for _ in range(len(request.content) // 2**16):
            with line:
                time.sleep(2**16 * 8 / 0.3e6 / faster)
            time.sleep(0.001)

    def slow_client(route):
        (slow := client(route)).event_hooks["request"].append(crawl)
        return slow

    monkeypatch.setattr(Route, "client", slow_client)
    local.enrol("north", local.folder / "north")
    with daemons(local, echo.client), link.grid() as grid:
        local.until(link.connected)
        flower = FlowerLink(grid, deadline=20)
        (reply,) = flower.exchange(dict.fromkeys(flower.nodes(), b"10500000"), {}).values()
    assert len(reply) > 10_500_000
