"""Processes that are killed, stay away or are interrupted."""

import os
import signal

import pandas as pd
import pytest

from benchmarks.deployment.faults import difference, trial
from multibrain_core.protocol.enrolment import study_id
from multibrain_simulations.deployment.loopback import MULTIBRAIN, Processes

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell's background job ignores SIGINT, and so would the processes that it starts."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize(("seed", "victim"), [(7, "site"), (1, "serve")])
def test_a_kill_ends_in_the_undisturbed_result(tmp_path, survivors, real_noise, seed, victim):
    """These seeds kill in early rounds, so that even a fast machine has not finished."""
    found = trial(seed, tmp_path)
    assert found.victim.startswith(victim)
    assert found.starts > 1
    assert found.difference <= 1e-8
    assert found.spent == pytest.approx(1)
    assert not survivors()


def test_a_site_that_stays_away_is_named_and_the_study_resumes(consortium, local, link, tmp_path):
    for name, folder in consortium.folders.items():
        local.enrol(name, folder)
    local.approve(consortium.study)
    local.start_site("north")
    local.start_site("east")
    local.until(lambda: len(link.connected()) == 2)
    out = tmp_path / "out"

    local.coordinator("run", consortium.path, "--out", out, "--deadline", 1)
    assert local.finish("run") == 1
    assert "No connection from 'south' within 1 seconds" in local.log("run")
    assert not out.exists()

    local.coordinator("run", consortium.path, "--out", out)
    local.until(lambda: local.log("run").count("Waiting for 'south' to connect") == 2)
    local.running["run"].send_signal(signal.SIGINT)
    assert local.finish("run") != 0
    assert [local.home.jobs.progress(job).state for job in local.home.jobs.all()] == ["stopped"]

    local.start_site("south")
    local.coordinator("run", consortium.path, "--out", out)
    assert local.finish("run") == 0, local.log("run")
    outputs = {name: home.output(study_id(consortium.study)) for name, home in local.sites.items()}
    assert difference(consortium.simulated, out, outputs) <= 1e-8


@pytest.fixture
def shell(tmp_path):
    with Processes(tmp_path / "logs") as processes:
        (tmp_path / "scratch").mkdir()
        processes.environment["TMPDIR"] = str(tmp_path / "scratch")
        yield processes


def test_a_deployed_simulation_of_one_table(consortium, shell, survivors, tmp_path):
    frames = {
        name: pd.read_csv(f / "subjects.csv", dtype=str) for name, f in consortium.folders.items()
    }
    table, out = tmp_path / "all.csv", tmp_path / "out"
    pd.concat(frames, names=["centre"]).reset_index("centre").to_csv(table, index=False)
    options = "--site-column", "centre", "--out", out, "--deploy"
    shell.start("simulate", *MULTIBRAIN, "simulate", consortium.path, table, *options)
    assert shell.finish("simulate") == 0, shell.log("simulate")
    outputs = {name: out / "sites" / name for name in frames}
    assert difference(consortium.simulated, out, outputs) <= 1e-8
    assert not survivors()
    assert not any((tmp_path / "scratch").iterdir())


def test_ctrl_c_leaves_nothing_of_a_deployed_simulation(consortium, shell, survivors, tmp_path):
    options = "--out", tmp_path / "out", "--deploy"
    shell.start("simulate", *MULTIBRAIN, "simulate", consortium.path, consortium.data, *options)
    shell.until(lambda: len(survivors()) >= 3 + len(consortium.folders))
    os.killpg(shell.running["simulate"].pid, signal.SIGINT)
    assert shell.finish("simulate") != 0
    assert "Traceback" not in shell.log("simulate")
    assert not survivors()
    assert not any((tmp_path / "scratch").iterdir())
    assert not (tmp_path / "out").exists()


def test_the_comparison_sees_a_changed_prediction(consortium, tmp_path):
    outputs = {"east": tmp_path / "changed"}
    outputs["east"].mkdir()
    for name, shift in (("validation.csv", 0), ("predictions.csv", 1e-6)):
        table = pd.read_csv(consortium.simulated / "sites" / "east" / name)
        table.assign(prediction=table.prediction + shift).to_csv(
            outputs["east"] / name, index=False
        )
    found = difference(consortium.simulated, consortium.simulated, outputs)
    assert found == pytest.approx(1e-6, rel=0.01)
