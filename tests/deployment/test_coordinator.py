"""The coordinator's commands, given what they cannot use."""

import socket

import pytest
from typer.testing import CliRunner

from multibrain.cli import app
from multibrain_core.system import locks
from multibrain_simulations.deployment.loopback import HOST


@pytest.fixture
def coordinator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words, state=tmp_path / "state"):
        return CliRunner().invoke(app, ["coordinator", *map(str, words), "--state", str(state)])

    return invoke


def test_init_comes_first_and_never_overwrites(coordinator, tmp_path):
    assert "coordinator init" in coordinator("status").output
    assert coordinator("init", "https://example.org:8443").exit_code == 2
    assert coordinator("init", "localhost").exit_code == 0
    key = (tmp_path / "state" / "key.pem").read_bytes()
    assert coordinator("init", "localhost").exit_code == 2
    assert (tmp_path / "state" / "key.pem").read_bytes() == key


def test_names_stay_names(coordinator, tmp_path):
    coordinator("init", "localhost")
    for name in ("", " padded", "two\nlines", "x" * 200):
        assert coordinator("invite", name).exit_code == 2
    assert coordinator("invite", "../Zürich 1").exit_code == 0
    assert coordinator("invite", "../zürich 1").exit_code == 2
    assert len(list(tmp_path.glob("*.invitation"))) == 1
    assert "../Zürich 1  invited" in coordinator("status").output
    assert coordinator("remove", "Bern").exit_code == 2
    assert coordinator("remove", "../Zürich 1").exit_code == 0
    assert "No sites yet" in coordinator("status").output


@pytest.mark.slow
def test_run_needs_known_sites_and_a_service(coordinator, consortium):
    coordinator("init", "localhost")
    run = "run", consortium.path, "--out", "out", "--deadline", 1
    assert "coordinator invite" in coordinator(*run).output
    coordinator("invite", "north")
    assert coordinator(*run, "--site", "nort").exit_code == 2
    unserved = coordinator(*run)
    assert unserved.exit_code == 1
    assert "serve` is not running" in unserved.output


def test_serve_names_a_taken_port_and_a_second_service(coordinator, local, monkeypatch):
    monkeypatch.setattr(locks, "HANDOVER_SECONDS", 0)
    with socket.create_server((HOST, local.home.endpoint.port)):
        assert "Cannot listen" in coordinator("serve", state=local.home.folder).output
        with locks.sole_use(local.home.lock, "This test"):
            assert "already running" in coordinator("serve", state=local.home.folder).output
