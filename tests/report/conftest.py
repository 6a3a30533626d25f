"""Three small studies that between them reach every part of the report."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from helpers import age_study, diagnosis_study, run

from multibrain_server.output import write_outcome
from multibrain_server.results import Outcome
from multibrain_simulations.cohort import generate


@dataclass
class Written:
    outcome: Outcome
    folder: Path
    frames: dict | None = None
    sites: Path | None = None
    """The folder of the sites' own output."""

    def __post_init__(self):
        write_outcome(self.outcome, self.folder)
        self.results = self.outcome.results
        self.page = BeautifulSoup((self.folder / "report.html").read_bytes(), "html.parser")

    def text(self, selector):
        return words(self.page.select_one(selector))

    def shown(self, section, index=0):
        """A table of the page, as {row: {column: text}}."""
        header, *rows = self.page.select(f"#{section} table")[index].select("tr")
        _, *columns = map(words, header.select("th"))
        cells = ([words(cell) for cell in row.select("th, td")] for row in rows)
        return {name: dict(zip(columns, rest, strict=False)) for name, *rest in cells}

    def csv(self, name):
        with (self.folder / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def changed(self, folder, **changes):
        results = self.results.replace(**changes)
        return Written(Outcome(results, self.outcome.models), folder)


def words(element):
    return " ".join(element.get_text().split())


def written(study, frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    finished = run(study, frames, folder)
    return Written(finished.outcome, folder / "out", frames, finished.folder / "sites")


@pytest.fixture(scope="session")
def ages(tmp_path_factory):
    """Regression at 20 sites, with no covariates."""
    frames = generate([25] * 20, regions=24).tables
    return written(age_study(methods=["pooled"]), frames, tmp_path_factory)


@pytest.fixture(scope="session")
def clinics(tmp_path_factory):
    """Two classes. One site has patients only, one has three, one no labels and one five people."""
    sizes = {"a": 150, "b": 140, "c": 130, "d": 70, "ward": 240, "rare": 60, "new": 30, "tiny": 5}
    frames = generate(sizes, regions=10).tables
    frames["ward"] = frames["ward"].query("diagnosis == 'patient'")
    patients = frames["rare"].query("diagnosis == 'patient'")
    frames["rare"] = frames["rare"].drop(patients.index[3:])
    frames["new"] = frames["new"].drop(columns="diagnosis")
    frames["a"].loc[:11, "diagnosis"] = np.nan
    frames["b"].loc[:1, "diagnosis"] = np.nan
    frames = {site: frame.assign(flat_thickness=2.5) for site, frame in frames.items()}
    study = diagnosis_study(methods=["pooled"], covariates=["age", "sex"], seed=417)
    return written(study, frames, tmp_path_factory)


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """Three classes at three sites, all named in what could pass for markup or a formula."""
    classes = ("<i>well", "$a$", "=2+2")
    sizes = {"<b>x</b>": 150, "$x$ & 北京": 150, "=1+1": 150}
    names = {"region000_thickness": r"$\x$<u>_thickness", "region001_thickness": "@x_thickness"}
    cohort = generate(sizes, regions=5, classes=classes)
    frames = {
        site: frame.rename(columns=names).assign(subject=range(len(frame)))
        for site, frame in cohort.tables.items()
    }
    title = '<script>alert("{{ 1 }}")</script>'
    study = diagnosis_study(classes=classes, methods=["pooled", "combat"], title=title)
    return written(study, frames, tmp_path_factory)


@pytest.fixture(params=["ages", "clinics", "awkward"])
def report(request):
    return request.getfixturevalue(request.param)
