"""Run small studies in tests."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
from typer.testing import CliRunner

from multibrain.cli import app
from multibrain_client.reading import read_frame
from multibrain_core.study.schema import Study
from multibrain_core.system.files import folder_name
from multibrain_server.results import Outcome
from multibrain_simulations.simulation import federate, simulated_site

CLASSES = ("control", "patient")

ABIDE_SITE_FILE = """
tables = ['{0}/Phenotypic_*.csv', '{0}/?h.aparc_table_thickness.tsv']
missing = [-9999]
[columns]
subject = "FILE_ID"
site = "SITE_ID"
diagnosis = "DX_GROUP"
age = "AGE_AT_SCAN"
ados_severity = "ADOS_GOTHAM_SEVERITY"
[values.diagnosis]
autism = 1
control = 2
[values.sex]
M = 1
F = 2
"""
"""For the untouched files of ABIDE, in the folder {0}."""


def age_study(**settings):
    """With exact release, since most tests compare numbers with an independent computation."""
    return Study(**{"target": "age", "features": ["*_thickness"], "release": "exact"} | settings)


def diagnosis_study(**settings):
    return age_study(**{"target": "diagnosis", "classes": CLASSES} | settings)


def by_site(path):
    """A public table as one frame a site, with the site's mean for a thickness of 0."""
    frame = pd.read_csv(path)
    regions = frame.filter(like="thickness").replace(0, float("nan"))
    frame[regions.columns] = regions.fillna(regions.groupby(frame.site).transform("mean"))
    return {site: rows.drop(columns="site") for site, rows in frame.groupby("site")}


def make_sites(study, tables, folder, policy=None):
    records = [read_frame(table, study, site) for site, table in tables.items()]
    records = [replace(each, policy=policy or each.policy) for each in records]
    return [simulated_site(each, folder) for each in records]


@dataclass
class Finished:
    outcome: Outcome
    folder: Path

    @property
    def results(self):
        return self.outcome.results

    def scores(self, method):
        return self.results.methods[method]

    def model(self, method):
        return self.outcome.models[method].fitted.model

    def table(self, site, method, name="validation"):
        """A site's validation.csv or predictions.csv for one method, indexed by subject."""
        path = self.folder / "sites" / folder_name(site) / f"{name}.csv"
        frame = pd.read_csv(path, dtype={"subject": str})
        return frame[frame.method == method].drop(columns="method").set_index("subject")


def run(study, tables, folder, policy=None):
    """A whole study through Flower on {site: frame}, with its output in a new part of `folder`."""
    folder = Path(mkdtemp(dir=folder))
    return Finished(federate(study, make_sites(study, tables, folder, policy)), folder)


def multibrain(*arguments, status=0, typed=None):
    """Run the command, check its exit status, and return what it said on one line."""
    result = CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())
