"""The commands, as a user runs them."""

import json
import shutil
import subprocess
import sys
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from helpers import multibrain
from sklearn.metrics import roc_auc_score

from multibrain import __version__
from multibrain_simulations.cohort import Cohort, generate
from multibrain_simulations.consortium import consortium

STUDY = 'target = "age"\nfeatures = ["*_thickness"]\nmethods = ["pooled"]\n'


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, multibrain("demo", "--out", folder)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate([50, 60, 40, 45], regions=5).write(tmp_path / "data")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path


SIMULATE = "simulate", "study.toml", "data", "--out", "out"


def edit(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


def test_help_loads_neither_flower_nor_the_numeric_stack():
    command = [sys.executable, "-X", "importtime", "-m", "multibrain", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"flwr", "numpy", "pandas", "scipy"}


@pytest.mark.slow
def test_a_terminal_that_knows_only_ascii_gets_the_result(here, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (here / "study.toml").write_text(f'{STUDY}title = "Zürich"', encoding="utf-8")
    command = [sys.executable, "-m", "multibrain", *SIMULATE]
    assert b"Z?rich" in subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.slow
def test_the_demo_runs_a_clinical_study_and_says_that_it_is_generated(demo):
    folder, said = demo
    assert "generated" in said
    assert "generated" in (folder / "report.html").read_text()
    assert "Noise protects each person's diagnosis (ε = 5)" in said
    assert "simulation's noise only shows" in said
    assert "6.0 at south" in said
    assert "lake-0049" in (folder / "sites/lake/report.html").read_text()
    results = json.loads((folder / "results.json").read_text())
    assert not [name for name, method in results["methods"].items() if method["failure"]]
    assert results["methods"]["hierarchical"]["auc"] > 0.8
    assert results["sites"]["north"]["scanners"] == 2

    first = consortium().tables["north"].query("session == 1").set_index("subject").diagnosis
    for name, expected in ("validation", first != "MCI"), ("predictions", first == "MCI"):
        table = pd.read_csv(folder / f"sites/north/{name}.csv").query("method == 'pooled'")
        assert table.subject.tolist() == first.index[expected].tolist()


def test_the_fifth_hospital_predicts_offline_and_evaluates_once_labels_arrive(demo, tmp_path):
    folder, _ = demo
    model, out = folder / "models/hierarchical.npz", tmp_path / "lake.csv"
    assert "Adapted hierarchical" in multibrain(
        "predict", model, folder / "data/lake", "--out", out
    )
    predicted = pd.read_csv(out, index_col="subject")
    assert len(predicted) == 56
    predicted = predicted[predicted.session == 1]
    assert not np.allclose(predicted.p_alzheimers, predicted.unadapted_alzheimers)
    assert "no subject has a label" in multibrain("evaluate", model, folder / "data/lake", status=2)

    lake = consortium().tables["lake"]
    Cohort({"lake": lake}, {}).write(tmp_path)
    said = multibrain("evaluate", model, tmp_path / "lake")
    digest = sha256(model.read_bytes()).hexdigest()
    assert digest in said
    assert digest in (folder / "results.json").read_text()
    truth = lake.query("session == 1 and diagnosis != 'MCI'").set_index("subject").diagnosis
    auc = roc_auc_score(truth == "alzheimers", predicted.p_alzheimers[truth.index])
    assert f"AUC {auc:.2f}" in said


@pytest.mark.slow
def test_selector_says_that_it_cannot_adapt_offline(demo, tmp_path):
    folder, _ = demo
    study, exact = tmp_path / "study.toml", 'release = "exact"\nmethods = "selector"'
    study.write_text((folder / "study.toml").read_text().replace("primary", "#") + exact)
    said = multibrain("simulate", study, folder / "data", "--out", tmp_path / "out")
    assert "Everyone at hill is in class alzheimers" in said
    shutil.copytree(folder / "data/lake", tmp_path / "elsewhere")
    model = tmp_path / "out/models/selector.npz"
    said = multibrain("predict", model, tmp_path / "elsewhere", "--out", tmp_path / "out.csv")
    assert "selector, scanner 'a': no weights were fitted for this site" in said
    assert "must join a study as a target" in said


def test_the_demo_does_not_overwrite_a_users_files(here):
    assert "would overwrite" in multibrain("demo", "--out", here, status=2)
    assert (here / "study.toml").read_text() == STUDY


@pytest.mark.slow
def test_one_table_gives_the_same_results_as_folders(here):
    multibrain(*SIMULATE)
    sites = sorted((here / "data").iterdir())
    table = pd.concat(pd.read_csv(site / "subjects.csv").assign(centre=site.name) for site in sites)
    table.to_csv("all.csv", index=False)
    multibrain("simulate", "study.toml", "all.csv", "--site-column", "centre", "--out", "other")
    assert (here / "other/results.json").read_text() == (here / "out/results.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.drop(columns="region001_thickness"), ["region001_thickness", "add it"]),
        (lambda t: t.assign(age=t.age * 12), ["'age'", "units"]),
        (lambda t: t.assign(age=t.age.mask(t.index == 3, -9999)), ["'age'", "missing"]),
    ],
)
def test_unusable_input_names_the_place_and_leaves_earlier_output(change, words, here):
    multibrain("simulate", "study.toml", "data", "--out", "out", "--policy", "open")
    before = snapshot(here / "out")
    edit("data/site02/subjects.csv", change)
    said = multibrain(*SIMULATE, status=2)
    for word in ["site02", "subjects.csv", *words]:
        assert word in said
    assert snapshot(here / "out") == before


@pytest.mark.parametrize(
    ("line", "word"),
    [('covariats = ["sex"]', "covariats"), ('primary = "svm"', "svm"), ("seed = -1", "seed")],
)
def test_a_bad_study_file_names_the_key(line, word, here):
    (here / "study.toml").write_text(STUDY + line)
    assert word in multibrain(*SIMULATE, status=2)
    assert not (here / "out").exists()


@pytest.mark.slow
def test_names_stay_text_and_never_become_paths(here):
    tables = generate({"../x": 40, "=1+1": 40, "<b>": 40, "..": 40}, regions=4).tables
    pd.concat(t.assign(site=site) for site, t in tables.items()).to_csv("all.csv", index=False)
    before = set(snapshot(here))
    multibrain("simulate", "study.toml", "all.csv", "--site-column", "site", "--out", "deep/out")
    assert all(path.is_relative_to(here / "deep/out") for path in set(snapshot(here)) - before)
    written = [pd.read_csv(path) for path in here.glob("deep/out/sites/*/validation.csv")]
    assert len(written) == 4
    assert "'=1+1-0000" in set(pd.concat(written).subject)


@pytest.mark.slow
def test_a_later_study_leaves_no_model_of_an_earlier_one(here):
    multibrain(*SIMULATE)
    (here / "study.toml").write_text(STUDY.replace("pooled", "mean"))
    multibrain(*SIMULATE)
    assert {path.name for path in (here / "out").rglob("*.npz")} == {"mean.npz"}


def test_a_file_that_is_no_model_or_of_a_later_format_is_refused(here):
    predict = "data/site00", "--out", "p.csv"
    assert "cannot be read as" in multibrain("predict", "study.toml", *predict, status=2)
    np.savez("later.npz", format=2)
    assert "upgrade" in multibrain("predict", "later.npz", *predict, status=2)


@pytest.mark.slow
def test_predict_does_not_overwrite_its_input(here):
    multibrain(*SIMULATE)
    before, table = snapshot(here / "data"), "data/site00/subjects.csv"
    multibrain("predict", "out/models/pooled.npz", "data/site00", "--out", table, status=2)
    assert snapshot(here / "data") == before


@pytest.mark.slow
def test_the_ledger_refuses_a_changed_rerun_until_accepted_and_the_log_tells(here):
    multibrain(*SIMULATE)
    edit("data/site01/subjects.csv", lambda table: table.assign(age=table.age + (table.index == 0)))
    assert "'site01' would refuse" in multibrain(*SIMULATE, status=2)
    multibrain("site", "accept", "out/sites/site01", typed="n\n", status=1)
    multibrain(*SIMULATE, status=2)
    assert "ONE PERSON" in multibrain("site", "accept", "out/sites/site01", typed="y\n")
    multibrain(*SIMULATE)
    log = multibrain("site", "log", "out/sites/site01")
    for words in ["60 labelled people", "one matrix", "Refused the study", "operator accepted"]:
        assert words in log


@pytest.mark.slow
def test_frozen_data_ignore_edits_until_thawed(here):
    multibrain("site", "freeze", "spring", "data/site01")
    multibrain(*SIMULATE)
    edit("data/site01/subjects.csv", lambda table: table.head(55))
    assert "195 held-out people" in multibrain(*SIMULATE)
    assert "Kept the earlier copy" in multibrain("site", "freeze", "spring", "data/site01")
    multibrain("site", "thaw", "data/site01", "--delete", "spring")
    assert not list(here.glob("data/site01/.multibrain/**/*.csv"))
    assert "differ by 5 people" in multibrain(*SIMULATE, status=2)
    assert "cannot name" in multibrain("site", "freeze", "../x", "data/site01", status=2)


def test_check_shows_what_would_leave_and_changes_nothing(here):
    edit("data/site01/subjects.csv", lambda table: table.assign(**{"<b>_thickness": 0}))
    before = snapshot(here / "data")
    said = multibrain("check", "study.toml", "data/site01", "--page", "page.html")
    assert snapshot(here / "data") == before
    for words in ["60 of 60 people", "Set aside", "one matrix", "would not refuse"]:
        assert words in said
    assert "logistic" not in said
    assert "<b>" not in (here / "page.html").read_text()


@pytest.mark.parametrize("out", [".", "sites", "sites/site00"])
def test_output_never_mixes_with_the_data(out, here):
    (here / "data").rename("sites")
    before = snapshot(here)
    assert "would mix" in multibrain("simulate", "study.toml", "sites", "--out", out, status=2)
    assert snapshot(here) == before


@pytest.mark.slow
def test_only_an_earlier_output_is_passed_over_among_the_sites(here):
    (here / "data/site01/results.json").write_text("{}")
    for _ in range(2):
        assert "at 4 sites" in multibrain("simulate", "study.toml", "data", "--out", "data/out")


@pytest.mark.slow
def test_predict_refuses_a_nearly_empty_table_and_needs_no_column_that_was_set_aside(here):
    for site in (here / "data").iterdir():
        edit(site / "subjects.csv", lambda table: table.assign(tesla=3))
    (here / "study.toml").write_text(STUDY + 'covariates = ["tesla"]\nrelease = "exact"')
    multibrain(*SIMULATE)
    predict = "predict", "out/models/pooled.npz", "data/site00", "--out", "p.csv"
    edit("data/site00/subjects.csv", lambda table: table.drop(columns="tesla"))
    multibrain(*predict)
    blank = {f"region00{region}_thickness": np.nan for region in range(4)}
    edit("data/site00/subjects.csv", lambda table: table.assign(**blank))
    assert "4 of the study's 5 features" in multibrain(*predict, status=2)


def test_the_version_is_shown():
    assert __version__ in multibrain("--version")
