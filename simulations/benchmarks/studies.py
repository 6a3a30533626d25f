"""Run whole studies on data frames, for the benchmarks."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any, cast

import pandas as pd

from multibrain_client.reading import read_frame
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.results import Outcome
from multibrain_simulations.simulation import federate, simulated_site

Tables = dict[str, pd.DataFrame]


FILES = {
    "abide": "abide_thickness.csv",
    "fcon1000": "fcon1000_thickness.csv",
    "antsxnet": "antsxnet_lifespan.csv",
    "desikan": "desikan_adults.csv",
    "ixi": "desikan_adults.csv",
    "connectivity": "abide_connectivity.csv.gz",
}


def public(name: str) -> Tables:
    """One of FILES, a table a site, from the folder that MULTIBRAIN_DATA names."""
    frame = pd.read_csv(Path(os.environ["MULTIBRAIN_DATA"]) / FILES[name])
    if name == "ixi":
        frame = frame[frame["site"].str.startswith("IXI")]
    return {str(site): rows.drop(columns="site") for site, rows in frame.groupby("site")}


def study_of(target: str, **settings: Any) -> Study:
    """A study of a target from regional thickness, with exact release unless it is set."""
    usual = {"target": target, "features": ["*_thickness"], "release": "exact"}
    return Study.model_validate(usual | settings)


@dataclass(frozen=True)
class Timed:
    """A study's outcome and predictions, and the time that it took."""

    outcome: Outcome[PredictionResults]
    seconds: float
    """Of the processor, from the first round to the sites' written predictions."""
    predictions: pd.DataFrame
    """Of all sites' unlabelled people."""

    def model(self, method: str) -> ModelFile:
        return cast(ModelFile, self.outcome.models[method])

    def loss(self, method: str) -> float:
        return self.outcome.results.methods[method].loss


def run(study: Study, tables: Tables, policy: Policy | None = None) -> Timed:
    """Run and time a study in this process, with a table for each site."""
    records = (read_frame(table, study, site) for site, table in tables.items())
    with TemporaryDirectory() as folder:
        sites = [
            simulated_site(replace(r, policy=policy or r.policy), Path(folder)) for r in records
        ]
        start = process_time()
        outcome = federate(study, sites, fork=False)
        seconds = process_time() - start
        written = (pd.read_csv(site.output / "predictions.csv") for site in sites)
        return Timed(outcome, seconds, pd.concat(written, ignore_index=True))


def row(*cells: object) -> None:
    """Print one line of a Markdown table."""
    print(
        "|",
        " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
