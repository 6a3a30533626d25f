"""Time the Python interfaces, or their peers, and print the seconds of each call as JSON.

python -m benchmarks.speed.calls ours|peer ANALYSIS|ESTIMATOR DATA...

The calls are made on each DATA in turn, so that an earlier one can pay for the imports.
"""

import json
import sys
import time
import tomllib
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.speed.peers import tables

ESTIMATORS = {
    "prediction": ("MultiSiteRegressor", "MultiSiteClassifier"),
    "harmonisation": ("MultiSiteHarmoniser",),
}

Calls = dict[str, Callable[[], object]]


def ours(name: str, people: pd.DataFrame, clinic: pd.DataFrame) -> Calls:
    """`run_study` with an analysis's usual study, or an estimator with its defaults."""
    import multibrain
    from benchmarks.speed.inputs import ANALYSES, THICKNESS

    if name in ANALYSES:
        settings = tomllib.loads(THICKNESS + ANALYSES[name])
        return {"run_study": partial(multibrain.run_study, people, **settings)}
    x, new, estimator = tables.features(people), tables.features(clinic), getattr(multibrain, name)
    if name == "MultiSiteHarmoniser":
        x, new = (x.assign(age=people.age), new.assign(age=clinic.age))
        use = (model := estimator(terms=["age"])).transform
    else:
        use = (model := estimator()).predict
    return {
        "fit": partial(model.fit, x, _target(name, people), sites=people.site),
        use.__name__: partial(use, new, sites="clinic"),
    }


def peer(name: str, people: pd.DataFrame, clinic: pd.DataFrame) -> Calls:
    """The same calls on pooled rows."""
    if name in tables.FITS:
        return {"run_study": partial(tables.FITS[name], people)}
    if name == "MultiSiteHarmoniser":
        standard, _ = tables.harmonisation(people)
        return {
            "fit": partial(tables.harmonisation, people),
            "transform": partial(tables.rescaled, standard, clinic),
        }
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    last = Ridge() if name == "MultiSiteRegressor" else LogisticRegression()
    model = make_pipeline(StandardScaler(), last)
    return {
        "fit": partial(model.fit, tables.features(people), _target(name, people)),
        "predict": partial(model.predict, tables.features(clinic)),
    }


def _target(estimator: str, people: pd.DataFrame) -> Any:
    return people.diagnosis if estimator == "MultiSiteClassifier" else people.age


def main(side: str, name: str, *folders: str) -> None:
    """Print the seconds of the calls on the last folder, in the last line."""
    warnings.simplefilter("ignore")
    seconds = {}
    for data in map(Path, folders):
        frames = tables.read(data), pd.read_csv(data.with_name("clinic") / "subjects.csv")
        for label, call in {"ours": ours, "peer": peer}[side](name, *frames).items():
            start = time.perf_counter()
            call()
            seconds[label] = time.perf_counter() - start
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
