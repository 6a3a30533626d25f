"""A simulation on several cores."""

import os
import signal
import sys
import threading
from dataclasses import replace

import pytest
from helpers import age_study, make_sites

from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.privacy.refusal import Refusal, RefusedError
from multibrain_core.system.files import files_in
from multibrain_simulations.cohort import generate
from multibrain_simulations.parallel import forks
from multibrain_simulations.simulation import federate, simulate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")

STUDY = age_study(methods=["pooled", "site-models"])
TABLES = generate({"north": 90, "east": 80, "south": 70, "west": 75}, regions=8).tables


@pytest.fixture
def forking(monkeypatch):
    """Three processes, and a check that each fork is gone afterwards."""
    children, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: children.append(fork()) or children[-1])
    monkeypatch.setattr(forks, "processes", lambda: 3)
    yield children
    for child in children:
        with pytest.raises(ChildProcessError):
            os.waitpid(child, os.WNOHANG)


@pytest.mark.slow
def test_forks_write_the_same_output(tmp_path, request):
    def output(folder):
        simulate(STUDY, [read_frame(rows, STUDY, site) for site, rows in TABLES.items()], folder)
        files = files_in(folder).items()
        return {name: path.read_bytes() for name, path in files if ".multibrain" not in name.parts}

    alone = output(tmp_path / "alone")
    children = request.getfixturevalue("forking")
    assert output(tmp_path / "forked") == alone
    assert len(children) == 3
    assert len(list(tmp_path.glob("forked/sites/*/.multibrain/ledger.jsonl"))) == len(TABLES)


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("error", [InputError("No age."), RefusedError(Refusal.OUTSIDE, "odd")])
def test_a_sites_error_arrives_from_any_process(forking, tmp_path, number, error):
    def read(study):
        raise error

    sites = make_sites(STUDY, TABLES, tmp_path)
    sites[number] = replace(sites[number], read=read)
    with pytest.raises(type(error)) as caught:
        federate(STUDY, sites)
    assert str(caught.value) == str(error)
    assert getattr(caught.value, "code", None) == getattr(error, "code", None)


def test_an_error_in_a_fork_keeps_its_traceback(forking):
    def divide(number):
        return 1 / number

    with forks.in_fork(divide) as start:
        with pytest.raises(ZeroDivisionError, match="in divide"):
            start(0)()
        assert start(4)() == 0.25


def test_a_fork_leaves_ctrl_c_to_its_parent_and_its_death_is_told(forking):
    with forks.in_fork(lambda number: os.kill(os.getpid(), number)) as start:
        assert start(signal.SIGINT)() is None
        with pytest.raises(MultibrainError, match="was killed"):
            start(signal.SIGKILL)()


def test_ctrl_c_ends_a_busy_fork(forking):
    def interrupted():
        with forks.in_fork(lambda _: signal.pause()) as start:
            start(None)
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        interrupted()


def test_nothing_is_forked_beside_a_thread(monkeypatch):
    monkeypatch.setattr(forks, "MOST_PROCESSES", 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    found = []
    (thread := threading.Thread(target=lambda: found.append(forks.processes()))).start()
    thread.join()
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    assert [*found, forks.processes()] == [1, 2]
