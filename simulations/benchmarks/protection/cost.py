"""What protected release costs in accuracy (docs/privacy.md).

The scores here are exact: they come from the sites' own files, and not from the noisy totals.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.generated.clinical import clinical_study, hospitals
from benchmarks.studies import Tables, public, row, study_of
from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError
from multibrain_core.study.schema import Study
from multibrain_simulations.simulation import federate, simulated_site

DRAWS = 10
METHODS = ["pooled", "hierarchical"]


def tasks() -> Iterator[tuple[str, Study, Tables]]:
    """Each task's name, study and tables."""
    data, autism = Path(os.environ["MULTIBRAIN_DATA"]), ["control", "autism"]
    adjusted: dict[str, Any] = {"adjust_for": ["age", "sex"], "methods": METHODS}
    yield "demo", clinical_study(**adjusted, reference="control"), hospitals()
    lifespan = pd.read_csv(data / "antsxnet_lifespan.csv").dropna(subset="cdr")
    oasis = {"OASIS-1": lifespan.query("age >= 60").drop(columns="site")}
    yield (
        "OASIS-1, dementia",
        study_of("diagnosis", classes=["control", "dementia"], **adjusted),
        oasis,
    )
    yield "OASIS-1, MMSE", study_of("mmse", **adjusted), oasis
    yield "ABIDE thickness", study_of("diagnosis", classes=autism, **adjusted), public("abide")
    by_site = pd.read_csv(data / "abide_connectivity.csv.gz").groupby("site")
    study = study_of("diagnosis", classes=autism, features=["fc_*"], **adjusted)
    yield "ABIDE connectivity", study, {str(s): rows.drop(columns="site") for s, rows in by_site}


def held_out(study: Study, records: list[Any]) -> dict[str, tuple[float, float]]:
    """Each method's AUC or r within sites and scanners, and its Brier score or absolute error."""
    with TemporaryDirectory() as folder:
        sites = [simulated_site(each, Path(folder)) for each in records]
        federate(study, sites)
        frames = []
        for site, own in zip(sites, records, strict=True):
            frame = pd.read_csv(site.output / "validation.csv", dtype={"subject": str})
            scanner = frame["subject"].map(pd.Series(own.scanner, own.target.index))
            frames.append(
                frame.assign(y=frame["subject"].map(own.target), cell=site.name + scanner)
            )
    column = f"p_{study.classes[1]}" if study.classes else "prediction"
    scores = {}
    for method, rows in pd.concat(frames).astype({column: float}).groupby("method"):
        errors, cells = rows[column] - rows["y"], rows.groupby("cell")
        if study.classes:
            mixed = [cell for _, cell in cells if cell["y"].nunique() > 1]
            each = [roc_auc_score(cell["y"], cell[column]) for cell in mixed]
            scores[str(method)] = (
                np.average(each, weights=list(map(len, mixed))),
                np.mean(errors**2),
            )
        elif method != "mean":
            within = rows[[column, "y"]] - cells[[column, "y"]].transform("mean")
            scores[str(method)] = np.corrcoef(within.T)[0, 1], np.mean(np.abs(errors))
    return scores


def main(wanted: list[str]) -> None:
    """Print each method's scores with exact release, and their means over draws of the noise."""
    scores = "AUC or r: exact", "protected", "loss: exact", "protected"
    row("task", "method", *scores, "draws that finished")
    for name, study, tables in tasks():
        if not wanted or any(word in name for word in wanted):
            records = [read_frame(table, study, site) for site, table in tables.items()]
            exact = held_out(study, records)
            draws = []
            for seed in range(DRAWS):
                with suppress(InputError):  # Too little showed through the noise.
                    draws.append(held_out(study.replace(release="protected", seed=seed), records))
            for method in study.methods:
                ranking, loss = np.mean([each[method] for each in draws], axis=0)
                row(name, method, exact[method][0], ranking, exact[method][1], loss, len(draws))


if __name__ == "__main__":
    main(sys.argv[1:])
