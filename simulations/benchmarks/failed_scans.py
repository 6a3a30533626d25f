"""Whom the rule for failed scans flags in public data, and what one failure in 300 does to errors.

python -m benchmarks.failed_scans
"""

import os
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.studies import row, study_of
from multibrain_client.data.failed_scans import is_blank, unlike_the_rest
from multibrain_core.images.write import save_map
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate, read_sites, simulated_site
from multibrain_simulations.volumes import Brains

SIZES = [100, 100, 100]
TABLES = "abide_thickness fcon1000_thickness antsxnet_lifespan desikan_adults abide_connectivity"

AGE = {"target": "age"}
DIAGNOSIS = {
    "target": "diagnosis",
    "classes": ["control", "patient"],
    "covariates": ["sex"],
    "validation": {"labels": 10},
}
"""For the methods that need classes, covariates or some labels at a new site."""

Changes = dict[str, Callable[[Array], Array]]
Found = tuple[str, "pd.Series[float]"]

CLEAN: Changes = {"as it is": lambda scan: scan}
FAILURES: Changes = {
    "all zero": lambda scan: 0 * scan,
    "a twentieth, as 0.14 mm is": lambda scan: 0.056 * scan,
    "10¹⁶ times too large": lambda scan: 1e16 * scan,
    "half of it a tenth": lambda scan: scan * np.repeat([0.1, 1], len(scan) // 2),
}
NO_BRAIN: Changes = {
    "shuffled": lambda scan: np.random.default_rng(0).permutation(scan),
    "uniform noise": lambda scan: np.random.default_rng(0).random(len(scan)),
}
"""These are for images."""
DOUBTFUL: Changes = {"half its size": lambda scan: scan / 2}


def public(name: str) -> pd.DataFrame:
    """A table in the folder that MULTIBRAIN_DATA names."""
    return pd.read_csv(_file(name))


def _file(name: str) -> Path:
    folder = Path(os.environ["MULTIBRAIN_DATA"])
    return next(folder.glob(f"{name}.csv*"), folder / f"{name}.csv")


def judged(rows: pd.DataFrame) -> Array:
    """Whether each of a site's scans counts as failed, and whether as doubtful."""
    values = rows.filter(regex="thickness$|^fc_").to_numpy()
    gross, doubtful = unlike_the_rest(values)
    return np.column_stack([is_blank(values) | gross, doubtful])


def flagged(name: str) -> tuple[int, ...]:
    """A public table's scans, and how many count as failed and as doubtful at their sites."""
    found = np.vstack([judged(rows) for _, rows in public(name).groupby("site")])
    return len(found), *found.sum(axis=0).tolist()


def among_the_young(who: str, others: int) -> tuple[int, ...]:
    """The same for some people of the lifespan table, each alone at a site of young adults."""
    frame = public("antsxnet_lifespan")
    young = frame.query("site == 'OASIS1' and 20 <= age < 30")
    sites = (
        pd.concat([young.sample(others, random_state=seed), frame.loc[[seed]]])
        for seed in frame.query(who).index
    )
    found = np.array([judged(rows)[-1] for rows in sites])
    return len(found), *found.sum(axis=0).tolist()


def losses(study: Study, data: Path) -> "pd.Series[float]":
    """Each method's held-out error on a folder of sites."""
    with TemporaryDirectory() as folder:
        sites = [simulated_site(each, Path(folder)) for each in read_sites(data, study)]
        methods = federate(study, sites).results.methods
    return pd.Series({name: each.loss for name, each in methods.items() if not each.failure})


def on_tables(data: Path, keys: dict[str, Any], changes: Changes) -> Iterator[Found]:
    """The errors of a study with these keys, after each change to one scan."""
    cohort, study = generate(SIZES, regions=20), study_of(methods="all", **keys)
    table = cohort.tables["site00"]
    clean = table.filter(like="_thickness").iloc[0]
    for name, fail in changes.items():
        table.loc[:0, clean.index] = fail(clean.to_numpy())
        cohort.write(data)
        yield name, losses(study, data)


def on_images(data: Path, keys: dict[str, Any], changes: Changes) -> Iterator[Found]:
    """The same for images."""
    brains = Brains((14, 16, 12))
    study = study_of(features="images", methods="all", **keys)
    brains.write(data, SIZES)
    people = brains.people(0, SIZES[0])
    clean = next(brains.images(0, people))
    for name, fail in changes.items():
        save_map(fail(clean), brains.geometry, data / "site00" / "maps", people.subject[0])
        yield name, losses(study, data)


def compare(
    kind: str, studies: Callable[..., Iterator[Found]], keys: dict[str, Any], changes: Changes
) -> None:
    """Print how far each change to one scan moves the methods' errors."""
    with TemporaryDirectory() as folder:
        (_, clean), *others = studies(Path(folder), keys, CLEAN | changes)
    for failure, found in others:
        moved = (100 * (found / clean - 1)).abs().fillna(np.inf)
        row(kind, keys["target"], failure, len(moved), moved.median(), moved.max(), moved.idxmax())


def main() -> None:
    """Print both tables."""
    row("Table", "Scans", "Left out", "In doubt")
    for name in TABLES.split():
        row(name, *flagged(name) if _file(name).exists() else ["not there"])
    for who, size in product(("cdr > 0", "age > 85", "age < 10"), (10, 100)):
        row(f"{who}, each among {size} young adults", *among_the_young(who, size))
    row("Data", "Target", "One scan", "Methods", "Median change in error, %", "Largest", "Of")
    compare("tables", on_tables, AGE, FAILURES | DOUBTFUL)
    compare("images", on_images, AGE, FAILURES | NO_BRAIN | DOUBTFUL)
    compare("tables", on_tables, DIAGNOSIS, {"all zero": FAILURES["all zero"]})
    compare("images", on_images, DIAGNOSIS, {"all zero": FAILURES["all zero"]})


if __name__ == "__main__":
    main()
