"""ABIDE age, with every other site on the Destrieux atlas and the rest on Desikan's.

python -m benchmarks.accuracy.atlases

Each held-out site has 10 labels. `kema` is set against models of those same labels alone.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from benchmarks.samples import sample_of
from benchmarks.studies import Tables, public, row, run, study_of
from multibrain_client.prediction.validating import Turns
from multibrain_core.data.sample import Sample, Target
from multibrain_core.methods.fitted import Fitted
from multibrain_core.models.base import Model
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

LABELS = 10
SEEDS = 5
PENALTIES = np.logspace(-1, 5, 13)


class Alone(Model):
    """A scikit-learn regression of a site's given labels, in the product's validation."""

    kind: str = "alone"
    estimator: Any
    log: bool = False

    def adapt(self, sample: Sample) -> Self:
        known = sample.only(sample.labelled)
        self.estimator.fit(known.x, np.log(known.y) if self.log else known.y)
        return self

    def predict(self, x: Array) -> Array:
        predictions = self.estimator.predict(x)[:, None]
        return np.exp(predictions) if self.log else predictions


BASELINES: dict[str, Callable[[], Alone]] = {
    "their mean": lambda: Alone(estimator=DummyRegressor()),
    "their median": lambda: Alone(estimator=DummyRegressor(strategy="median")),
    "ridge on them": lambda: Alone(estimator=RidgeCV(PENALTIES)),
    "ridge on their log": lambda: Alone(estimator=RidgeCV(PENALTIES), log=True),
}


def two_atlases() -> Tables:
    """ABIDE's tables, with the sites on alternate atlases."""
    folder = Path(os.environ["MULTIBRAIN_DATA"]) / "abide"
    halves = (folder / f"{side}.aparc.a2009s_table_thickness.tsv" for side in ("lh", "rh"))
    destrieux = pd.concat([pd.read_csv(half, sep="\t", index_col=0) for half in halves], axis=1)
    destrieux = destrieux.drop(columns=destrieux.filter(like="MeanThickness").columns)
    tables = public("abide")
    for site in list(tables)[1::2]:
        tables[site] = tables[site][["subject", "age"]].join(destrieux, on="subject")
    return tables


def errors_alone(model: Alone, table: pd.DataFrame, study: Study) -> Array:
    """Each subject's absolute error, from the labels that the study gives its own methods."""
    x = scale(table.filter(like="_thickness").to_numpy())
    sample = sample_of(site="", target=Target(), x=x, y=table["age"].to_numpy())
    fitted = Fitted.model_construct(model=model)
    predictions = Turns.of(table["subject"].tolist(), study).predict(
        fitted, sample, np.full(len(x), "")
    )
    return np.abs(predictions[:, 0] - sample.y)


def main() -> None:
    """Print each method's error when the sites' features differ."""
    tables = two_atlases()
    people = np.array([len(table) for table in tables.values()])
    errors: dict[str, list[list[float]]] = {name: [] for name in ("kema", "mean", *BASELINES)}
    coverage = []
    for seed in range(SEEDS):
        validation = {"labels": LABELS}
        study = study_of("age", own_features=True, methods="kema", validation=validation, seed=seed)
        results = run(study, tables).outcome.results.methods
        coverage.append(results["kema"].coverage or 0)
        for name in results:
            errors[name].append([results[name].sites[site].loss for site in tables])
        for name, model in BASELINES.items():
            errors[name].append([errors_alone(model(), t, study).mean() for t in tables.values()])

    ours = np.array(errors["kema"])
    row("model", "MAE, years", f"draws of {SEEDS} that kema wins", f"sites of {len(tables)}")
    for name, each in errors.items():
        gain = np.array(each) - ours
        wins = np.sum(gain @ people > 0), np.sum(gain.mean(axis=0) > 0)
        row(name, np.mean(each, axis=0) @ people / people.sum(), *wins)
    print(f"kema's 90% intervals cover {np.mean(coverage):.1%}.")


if __name__ == "__main__":
    main()
