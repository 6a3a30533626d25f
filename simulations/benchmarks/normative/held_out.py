"""Hold each large site out, calibrate it on 25 of its controls, and score the others.

python -m benchmarks.normative.held_out [PYTHON_WITH_PCNTOOLKIT] [--sets NAME ...] [--every N]
"""

import json
import os
import subprocess
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.studies import row
from multibrain_client.analyses.normative.scoring import Scorer
from multibrain_client.reading import read_frame
from multibrain_core.analyses.normative import NormativeFile
from multibrain_core.study.column_names import canonical_column
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_simulations.simulation import federate, simulated_site

SETS = ("fcon1000_thickness", "antsxnet_lifespan", "desikan_adults")
FEWEST, CALIBRATING = 50, 25
STUDY: dict[str, Any] = {
    "analysis": "normative",
    "features": "*_thickness",
    "terms": ["spline(age)", "sex"],
}


def table(name: str) -> pd.DataFrame:
    """A public set's complete rows. People without a diagnosis are volunteers, and so controls."""
    frame = pd.read_csv(Path(os.environ["MULTIBRAIN_DATA"]) / f"{name}.csv")
    features = frame.filter(like="_thickness")
    frame = frame[(features > 0).all(axis=1) & frame.age.notna() & frame.sex.notna()].copy()
    frame = frame.assign(sex=frame.sex.replace({0: "F", 1: "M"}), diagnosis=frame.get("diagnosis"))
    return frame.fillna({"diagnosis": "control"})


def fit(rows: pd.DataFrame, **settings: Any) -> NormativeFile:
    """The model of a whole simulated study. It runs in this process, whose time is measured."""
    study = Study(**STUDY, **settings)
    records = [read_frame(own, study, str(site)) for site, own in rows.groupby("site")]
    with TemporaryDirectory() as folder:
        sites = [simulated_site(each, Path(folder)) for each in records]
        model = federate(study, sites, fork=False).models["normative"]
    assert isinstance(model, NormativeFile)
    return model


def scorer(model: NormativeFile, rows: pd.DataFrame) -> Scorer:
    """A clinic with these rows, calibrated on them unless the model already is."""
    return Scorer.of(model, read_frame(rows, model.study, "clinic", everyone=True)).calibrated()


def score(
    model: NormativeFile, controls: pd.DataFrame, rows: pd.DataFrame
) -> tuple[Array, "pd.Series[float]"]:
    """The rows' z scores and each feature's log loss, after a calibration on `controls`."""
    clinic = scorer(scorer(model, controls).file, rows)
    scores = list(clinic.scores())
    densities = np.vstack([each.predictive.log_density(each.batch.x) for each in scores])
    return np.vstack([each.z for each in scores]), pd.Series(-densities.mean(axis=0), clinic.names)


def split(rows: pd.DataFrame, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A site's controls as those to calibrate on, and the rest."""
    shuffled = rows.sample(frac=1, random_state=seed)
    return shuffled[:CALIBRATING], shuffled[CALIBRATING:]


class Split(NamedTuple):
    """A data set's controls, with one site held out."""

    name: str
    site: str
    sources: pd.DataFrame
    controls: pd.DataFrame
    rest: pd.DataFrame

    def pooled(self, every: int) -> pd.DataFrame:
        """The peer's rows. It fits each feature by itself, so it can be given only some."""
        rows = pd.concat([self.sources, self.controls, self.rest])
        columns = ["site", "age", "sex", *_features(rows)[::every]]
        return rows[columns].assign(scored=np.arange(len(rows))[::-1] < len(self.rest))

    def ours(self, every: int) -> list[float]:
        """The z scores' shape and the seconds of all features, and the loss of the peer's."""
        start = process_time()
        z, losses = score(fit(self.sources), self.controls, self.rest)
        seconds, loss = process_time() - start, losses[_features(self.rest)[::every]].mean()
        shape = np.median(np.abs(z.mean(axis=0))), np.median(z.std(axis=0, ddof=1))
        return [*shape, float(np.mean(np.abs(z) > 1.96)), loss, seconds]


def _features(rows: pd.DataFrame) -> list[str]:
    return rows.filter(like="_thickness").columns.tolist()


def _splits(name: str) -> Iterator[Split]:
    frame = table(name).query("diagnosis == 'control'")
    frame = frame.rename(columns={each: canonical_column(each) for each in _features(frame)})
    for site, own in frame.groupby("site"):
        if len(own) >= FEWEST:
            yield Split(name, str(site), frame[frame.site != site], *split(own))


def _peer(python: str, splits: list[Split], every: int) -> Iterator[list[float]]:
    """Each split's losses and seconds. The seconds are scaled up to all features."""
    with TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.csv" for number in range(len(splits))]
        for each, path in zip(splits, paths, strict=True):
            each.pooled(every).to_csv(path, index=False)
        command = [python, "-Wignore", str(Path(__file__).with_name("pcntoolkit_blr.py")), *paths]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as peer:
            for each, line in zip(splits, peer.stdout or (), strict=True):
                names = _features(each.rest)
                factors = [1, len(names) / len(names[::every])]
                yield np.multiply([*json.loads(line).values()], factors).ravel().tolist()


def held_out(name: str, python: str | None, every: int) -> None:
    """A line for each site, and one of their means."""
    splits, lines = list(_splits(name)), []
    peers = _peer(python, splits, every) if python else ([] for _ in splits)
    for each, peer in zip(splits, peers, strict=True):
        lines.append([*each.ours(every), *peer])
        row(name, each.site, len(each.rest), *lines[-1])
    row(name, "mean", "", *np.mean(lines, axis=0))


def change() -> None:
    """The change scores of OASIS-2's controls, under the norm of FCON1000."""
    visits = table("oasis2_visits").rename(columns={"visit": "session"})
    model = fit(table("fcon1000_thickness"))
    z = np.vstack([each.change for each in scorer(model, visits).scores()])
    z = z[~np.isnan(z).all(axis=1)]
    print(
        f"{len(z)} changes at OASIS-2: mean {z.mean():.3f}, standard deviation {z.std():.3f}, "
        f"{np.mean(np.abs(z) > 1.96):.1%} beyond 1.96"
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--every", type=int, default=1, help="compare on every Nth feature")
    given = parser.parse_args()
    peers = ("plain BLR", "seconds", "warped BLR", "seconds") if given.python else ()
    row("set", "site", "scored", "abs. mean", "SD", "beyond 1.96", "log loss", "seconds", *peers)
    for each in given.sets:
        held_out(each, given.python, given.every)
    change()
