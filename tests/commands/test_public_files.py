"""Whole studies on public files as their makers wrote them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ABIDE_SITE_FILE, multibrain

from benchmarks.deployment.faults import difference

pytestmark = pytest.mark.slow

AGE = 'target = "age"\nfeatures = ["*_thickness"]\nmethods = ["pooled"]\n'
AUTISM = """
target = "diagnosis"
classes = ["control", "autism"]
features = ["*_thickness"]
covariates = ["age", "sex"]
methods = ["pooled"]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(study, data, out, *options):
    Path("study.toml").write_text(study)
    multibrain("simulate", "study.toml", data, "--out", out, *options)
    return json.loads(Path(out, "results.json").read_bytes())


def test_untouched_abide_gives_the_joined_tables_result(data):
    shutil.copytree(data / "abide", "abide", copy_function=shutil.copyfile)
    Path("abide").chmod(0o700)
    Path("abide/site.toml").write_text(ABIDE_SITE_FILE.format("."))
    by_site = "--site-column", "site"
    results = simulate(AUTISM, "abide", "untouched", *by_site)
    simulate(AUTISM, data / "abide_thickness.csv", "joined", *by_site)
    assert (len(results["sites"]), results["methods"]["pooled"]["people"]) == (20, 1035)
    outputs = {folder.name: folder for folder in Path("untouched/sites").iterdir()}
    assert difference(Path("joined"), Path("untouched"), outputs) == 0


def test_enigma_and_freesurfer_sites_run_as_one_study(data):
    """Every other ENIGMA site keeps its table, and the rest get their rows of FreeSurfer's."""
    people = pd.read_csv(data / "abide/Phenotypic_V1_0b_preprocessed1.csv")
    people = people.rename(columns={"AGE_AT_SCAN": "age"})
    enigma = {path.parent.name.upper(): path for path in sorted(data.glob("abide_enigma/*/*"))[::2]}
    freesurfer = {
        path.name: pd.read_csv(path, sep="\t", index_col=0)
        for path in data.glob("abide/?h.aparc_table_thickness.tsv")
    }
    sizes = {}
    for site, own in people.groupby("SITE_ID"):
        (folder := Path("sites", site)).mkdir(parents=True)
        if site in enigma:
            subjects = pd.read_csv(shutil.copy(enigma[site], folder)).SubjID
            numbers = subjects.str.extract(r"(\d+)$")[0].astype(int)
            ages = own.set_index("SUB_ID").age[numbers].set_axis(subjects)
        else:
            ages = own.query("FILE_ID != 'no_filename'").set_index("FILE_ID").age
            for name, table in freesurfer.items():
                table.loc[ages.index].to_csv(folder / name, sep="\t")
        ages.to_csv(folder / "ages.csv")
        sizes[site] = len(ages)

    results = simulate(AGE, "sites", "out")

    assert (len(enigma), len(sizes), results["features"], results["set_aside"]) == (9, 20, 68, {})
    assert {site: found["people"] for site, found in results["sites"].items()} == sizes
    assert results["verdict"]["beats_mean"]
    assert results["methods"]["pooled"]["r"] > 0.4


def test_untouched_fcon1000_runs_with_all_its_volumes(data):
    table = data / "fcon1000/fcon1000.csv"
    columns = pd.read_csv(table, index_col=0).drop(columns=["age", "sex", "site"])
    study = AGE.replace("*_thickness", "*") + 'covariates = ["sex"]\n'
    results = simulate(study, table, "out", "--site-column", "site")
    # A pattern skips the two mean thicknesses, and eTIV is there under two names.
    assert results["features"] + len(results["set_aside"]) == len(columns.columns) - 3
    assert {"5th_ventricle", "left_wm_hypointensities"} <= set(results["set_aside"])
    assert "combination" in results["set_aside"]["rhcortexvol"]
    assert sum(name.endswith("_thickness") for name in results["set_aside"]) <= 3
    assert results["sites"]["Pittsburgh"]["role"] == "too small"
    assert results["verdict"]["beats_mean"]
