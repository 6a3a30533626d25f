import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from multibrain_core.study.schema import Study
from multibrain_core.study.toml import read_settings
from multibrain_simulations.cohort import generate
from multibrain_simulations.deployment.loopback import Loopback, serving_here
from multibrain_simulations.simulation import read_sites, simulate

SITES = {"north": 90, "east": 80, "south": 70}


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    """Nothing goes to a proxy that the machine happens to have."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def consortium(tmp_path):
    """Three site folders, a study file, and that study's simulation."""
    path, data = tmp_path / "study.toml", tmp_path / "data"
    path.write_text('target = "age"\nfeatures = ["*_thickness"]\nmethods = ["pooled"]\n')
    cohort = generate(SITES, regions=8)
    cohort.tables["east"].loc[:9, "age"] = None
    cohort.write(data)
    study, simulated = read_settings(path, Study), tmp_path / "simulated"
    simulate(study, read_sites(data, study), simulated)
    folders = {name: data / name for name in SITES}
    return SimpleNamespace(path=path, study=study, data=data, folders=folders, simulated=simulated)


@pytest.fixture
def local(tmp_path):
    with Loopback(tmp_path / "deployed") as federation:
        yield federation


@pytest.fixture
def link(local):
    """The SuperLink of `local`, served in this process."""
    with serving_here(local.home) as served:
        yield served


@pytest.fixture
def survivors(tmp_path, monkeypatch):
    """Lists the processes that this test has started, however indirectly, and that still live."""
    if not Path("/proc/self/fd").exists():
        pytest.skip("needs /proc")
    marker = tmp_path / "marker"
    marker.mkdir()
    monkeypatch.chdir(marker)

    def alive():
        places = Path("/proc").glob("[0-9]*")
        ours = {int(place.name) for place in places if _works_in(place, marker.resolve())}
        return ours - {os.getpid()}

    def listing(patience=0):
        give_up = time.monotonic() + patience
        while alive() and time.monotonic() < give_up:
            time.sleep(0.1)
        return alive()

    return listing


def _works_in(process, folder):
    try:
        return (process / "cwd").readlink() == folder
    except OSError:
        return False
