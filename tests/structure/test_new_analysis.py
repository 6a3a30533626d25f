"""Follow the manual's "Adding an analysis" in a copy of the source, and use the result."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.spatial.distance import cdist

from multibrain_simulations.cohort import generate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PACKAGES = (
    "multibrain",
    "multibrain_core",
    "client/multibrain_client",
    "server/multibrain_server",
    "simulations/multibrain_simulations",
)
STUDY = 'analysis = "distances"\ntarget = "age"\nfeatures = ["*_thickness"]\n'
SIMULATE = "-m multibrain simulate {} people.csv --site-column site --out out"


def follow_the_manual(source):
    manual = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = manual.split("## Adding an analysis\n")[1].split("\n## ")[0]
    *files, (names, line) = re.findall(r"`(\S+/\S+\.\w+)`.*?```\w+\n(.*?)```", section, re.DOTALL)
    for name, content in files:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        with (source / name).open("x", encoding="utf-8") as new:
            new.write(content)
    assert len(line.splitlines()) == 1
    text = (source / names).read_text(encoding="utf-8")
    (source / names).write_text(text.replace("_NAMES = [\n", f"_NAMES = [\n{line}"), "utf-8")


def python(folder, *arguments):
    path = os.pathsep.join(str((folder / "source" / package).parent) for package in PACKAGES)
    environment = os.environ | {"PYTHONPATH": path}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def people():
    tables = generate([60] * 4, regions=4).tables
    return pd.concat(table.assign(site=site) for site, table in tables.items())


@pytest.fixture(scope="module")
def folder(people, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / "source" / package)
    follow_the_manual(folder / "source")
    people.to_csv(folder / "people.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    done = python(folder, *SIMULATE.format("study.toml").split())
    assert done.returncode == 0, done.stdout + done.stderr
    (folder / "terminal.txt").write_text(done.stdout)
    return folder


@pytest.fixture(scope="module")
def variances(people):
    return np.linalg.eigvalsh(people.filter(like="_thickness").corr())[::-1]


def test_its_results_are_those_of_the_pooled_data_and_hold_nothing_of_prediction(folder, variances):
    results = json.loads((folder / "out/results.json").read_bytes())
    np.testing.assert_allclose(results["variances"], variances, rtol=1e-6)
    np.testing.assert_allclose(pd.read_csv(folder / "out/tables/axes.csv").variance, variances)
    assert {"methods", "verdict"}.isdisjoint(results)
    assert "losses" not in results["released"]
    assert f"variance {variances[0]:.2f}" in (folder / "terminal.txt").read_text()


def test_its_results_open_as_its_own_type(folder):
    program = (
        "from multibrain_server.analyses import read_results;"
        "print(type(read_results(open('out/results.json').read())).__name__)"
    )
    assert python(folder, "-c", program).stdout == "DistanceResults\n"


def test_its_section_comes_before_those_of_any_study(folder, variances):
    page = BeautifulSoup((folder / "out/report.html").read_bytes(), "html.parser")
    sections = [section["id"] for section in page.select("section")]
    assert sections == ["axes", "demographics", "flow", "groups", "released"]
    assert f"{variances[0]:.2f}, {variances[1]:.2f}" in page.select_one("#axes").get_text()
    assert not re.search("predict|held.out", page.select_one("#flow").get_text())


def test_each_site_takes_its_step(folder, people):
    x = people.filter(like="_thickness").to_numpy()
    precision = np.linalg.inv(np.cov(x.T, bias=True))
    people = people.assign(distance=cdist(x, [x.mean(axis=0)], "mahalanobis", VI=precision))
    for site, own in people.groupby("site"):
        written = pd.read_csv(folder / "out/sites" / site / "distances.csv", index_col="subject")
        np.testing.assert_allclose(written.distance[own.subject], own.distance, rtol=1e-6)


def test_a_key_of_another_analysis_is_refused(folder):
    (folder / "mixed.toml").write_text(STUDY + 'methods = ["pooled"]\n')
    done = python(folder, *SIMULATE.format("mixed.toml").split())
    assert done.returncode != 0
    assert "'methods' is not for the analysis 'distances'" in " ".join(done.stderr.split())
