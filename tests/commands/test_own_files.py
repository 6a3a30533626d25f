"""No command replaces or removes a file that it did not write."""

import errno
import shutil
from pathlib import Path

import pytest
from helpers import multibrain

from multibrain_core.errors import InputError, StorageError
from multibrain_core.system.files import files_in, write_whole
from multibrain_core.system.output.manifest import Destination
from multibrain_simulations import simulation
from multibrain_simulations.cohort import generate
from multibrain_simulations.demo import write_demo

STUDY = 'target = "age"\nfeatures = ["*_thickness"]\nmethods = ["combat"]\n'
SIMULATE = "simulate", "study.toml", "data", "--out", "out"
PREDICT = "predict", "out/models/combat.npz", "data/site00", "--out"


def contents(folder):
    return {str(name): path.read_bytes() for name, path in files_in(Path(folder)).items()}


def publish(destination, **files):
    with destination.staging() as stage:
        for name, text in files.items():
            write_whole(stage / name, text.encode())


def shown(folder):
    return {name: text.decode() for name, text in contents(folder).items() if name[0] != "."}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    generate([40, 40, 40], regions=3).write(folder / "data")
    (folder / "study.toml").write_text(STUDY + 'export = ["harmonised"]')
    multibrain("simulate", folder / "study.toml", folder / "data", "--out", folder / "out")
    return folder


@pytest.fixture
def here(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_writer_replaces_and_removes_only_its_own_unchanged_files(tmp_path):
    first, second = Destination(tmp_path, "first"), Destination(tmp_path, "second")
    publish(first, a="1", b="1", edited="1")
    publish(second, c="1")
    (tmp_path / "edited").write_text("mine")
    for name in "c", "edited":
        with pytest.raises(InputError, match=f"overwrite your '{name}'"):
            publish(first, a="2", **{name: "2"})
    assert shown(tmp_path) == {"a": "1", "b": "1", "c": "1", "edited": "mine"}
    publish(first, a="2", c="1")
    publish(first, a="3")
    assert shown(tmp_path) == {"a": "3", "c": "1", "edited": "mine"}


def test_a_daemon_moves_its_operators_file_aside(tmp_path):
    site = Destination(tmp_path, "site", attended=False)
    for text in "mine", "mine too":
        (tmp_path / "notes").write_text(text)
        publish(site, notes="new")
    expected = {"notes": "new", "replaced-1/notes": "mine", "replaced-2/notes": "mine too"}
    assert shown(tmp_path) == expected


def test_a_failure_half_way_leaves_no_file_disowned(tmp_path, monkeypatch):
    destination, replace = Destination(tmp_path, "study"), Path.replace
    publish(destination, a="1", b="1")
    calls = []

    def failing(path, target):
        calls.extend([target] if target.parent == tmp_path and target.name in "ab" else [])
        if len(calls) == 2:
            raise OSError(errno.EROFS, "Read-only file system")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        with pytest.raises(StorageError, match="Read-only"):
            publish(destination, a="2", b="2")
    assert sorted(shown(tmp_path).values()) == ["1", "2"]
    publish(destination, a="3")
    assert shown(tmp_path) == {"a": "3"}


def test_a_damaged_manifest_deletes_nothing(tmp_path):
    publish(Destination(tmp_path, "study"), a="1")
    (tmp_path / ".written-study.json").write_text("{")
    publish(Destination(tmp_path, "study"), b="1")
    assert shown(tmp_path) == {"a": "1", "b": "1"}


@pytest.mark.parametrize(
    "name", ["tables/demographics.csv", "figures/roc.svg", "models/combat.npz", "tables"]
)
def test_a_users_file_is_refused_before_the_study_starts(name, here, monkeypatch):
    shutil.rmtree("out")
    write_whole(here / "out" / name, b"mine")
    monkeypatch.setattr(simulation, "simulated_site", None)
    assert f"overwrite your '{name}'" in multibrain(*SIMULATE, status=2)
    assert contents("out") == {name: b"mine"}


@pytest.mark.slow
def test_a_rerun_keeps_saved_models_and_an_edited_table_until_it_is_moved(here):
    saved = "out/sites/site00/adapted/mine.npz", "out/models/pooled.npz"
    for path in saved:
        multibrain(*PREDICT, "p.csv", "--save-adapted", path)
    Path("out/sites/site01/validation.csv").write_text("mine")
    Path("study.toml").write_text(STUDY)
    assert "site01/validation.csv" in multibrain(*SIMULATE, status=2)
    Path("out/sites/site01/validation.csv").rename("out/sites/site01/mine.csv")
    multibrain(*SIMULATE)
    assert all(Path(path).exists() for path in (*saved, "out/sites/site01/mine.csv"))
    assert not list(here.rglob("harmonised.csv"))


@pytest.mark.parametrize(
    "command",
    [
        (*PREDICT, "data/site01/subjects.csv"),
        (*PREDICT, "out/sites/site00/predictions.csv"),
        (*PREDICT, "p.csv", "--save-adapted", "out/models/mean.npz"),
        ("export", "out/models/combat.npz", "data/site01", "--out", "theirs"),
        ("check", "study.toml", "data/site00", "--page", "out/report.html"),
    ],
)
def test_offline_commands_replace_nobody_elses_file(command, here):
    write_whole(here / "theirs/harmonised.csv", b"subject,x\n1,2\n")
    before = contents(here)
    assert "could overwrite" in multibrain(*command, status=2)
    assert contents(here) == before


def test_an_invitation_replaces_only_an_invitation(here):
    multibrain("coordinator", "init", "localhost", "--state", "state")
    invite = "coordinator", "invite", "north", "--state", "state", "--out"
    assert "no invitation" in multibrain(*invite, "study.toml", status=2)
    for _ in range(2):
        multibrain(*invite, "north.invitation")


def test_the_demo_keeps_an_edit_of_its_data(tmp_path):
    write_demo(tmp_path)
    (tmp_path / "data/east/subjects.csv").write_text("mine")
    with pytest.raises(InputError, match=r"east/subjects\.csv"):
        write_demo(tmp_path)


@pytest.mark.slow
def test_output_from_before_manifests_is_moved_aside_and_nothing_is_lost(here):
    multibrain(*PREDICT, "p.csv", "--save-adapted", "out/sites/site00/adapted/mine.npz")
    for manifest in here.rglob(".written-*"):
        manifest.unlink()
    for name in "tables/scores.csv", "tables/own.csv", "figures/own.svg":
        Path("out", name).write_text("mine")
    before = {name: text for name, text in contents("out").items() if ".multibrain" not in name}
    Path("study.toml").write_text(STUDY.replace("combat", "pooled"))
    multibrain(*SIMULATE)
    stayed = {"tables/own.csv", "figures/own.svg", "sites/site00/adapted/mine.npz"}
    assert contents("out/replaced-1") == {n: text for n, text in before.items() if n not in stayed}
    assert all(contents("out")[name] == before[name] for name in stayed)

    earlier = Path("p.csv").read_bytes()
    multibrain("predict", "out/models/pooled.npz", "data/site00", "--out", "p.csv")
    assert Path("replaced-1/p.csv").read_bytes() == earlier != Path("p.csv").read_bytes()
