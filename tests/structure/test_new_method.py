"""Follow the manual's "Adding a method" in a copy of the source, and use the result."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from multibrain_simulations.cohort import Cohort, generate

ROOT = Path(__file__).parents[2]
PACKAGES = (
    "multibrain",
    "multibrain_core",
    "client/multibrain_client",
    "server/multibrain_server",
    "simulations/multibrain_simulations",
)
STUDY = 'target = "age"\nfeatures = ["*_thickness"]\nmethods = ["nearest-site"]\n'


def follow_the_manual(source):
    manual = (ROOT / "docs/architecture.md").read_text()
    section = manual.split("## Adding a method\n")[1].split("\n## ")[0]
    method_file, list_file = re.findall(r"`(multibrain_core/\S+\.py)`", section)
    code, line = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    assert len(line.splitlines()) == 1
    (source / method_file).write_text(code)
    before, opening, after = (source / list_file).read_text().partition("_DECLARATIONS = {\n")
    (source / list_file).write_text(before + opening + line + after)


@pytest.mark.slow
def test_a_method_of_one_file_and_one_line_runs_alone_and_its_model_predicts(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / Path(package).name)
    follow_the_manual(source)

    def multibrain(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", "from multibrain.cli import app; app()", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(source)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    tables = generate([60] * 5, regions=4).tables
    new = tables.pop("site04").drop(columns="age")
    Cohort(tables, {}).write(tmp_path / "sites")
    Cohort({"new": new}, {}).write(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)

    multibrain("simulate", "study.toml", "sites", "--out", "out")
    assert "the mean of the most similar site" in (tmp_path / "out/report.html").read_text()

    multibrain("predict", "out/models/nearest-site.npz", "new", "--out", "predictions.csv")
    predictions = pd.read_csv(tmp_path / "predictions.csv").prediction.to_numpy()
    site_means = np.array([table.age.mean() for table in tables.values()])
    assert len(predictions) == len(new)
    np.testing.assert_allclose(np.abs(predictions[:, None] - site_means).min(axis=1), 0, atol=1e-4)
