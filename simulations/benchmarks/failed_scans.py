"""Whom the rule for failed scans flags in public data, and what one failure in 300 does to errors.

python -m benchmarks.failed_scans
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.studies import row, study_of
from multibrain_client.data.failed_scans import is_blank, is_gross
from multibrain_core.images.write import save_map
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate, read_sites, simulated_site
from multibrain_simulations.volumes import Brains

SIZES = [100, 100, 100]
TABLES = "abide_thickness fcon1000_thickness antsxnet_lifespan desikan_adults abide_connectivity"
FAILURES: dict[str, Callable[[Array], Array]] = {
    "all zero": lambda scan: 0 * scan,
    "a twentieth, as 0.14 mm is": lambda scan: 0.056 * scan,
    "10¹⁶ times too large": lambda scan: 1e16 * scan,
    "half of it a tenth": lambda scan: scan * np.repeat([0.1, 1], len(scan) // 2),
}


def flagged(name: str) -> tuple[int, int]:
    """How many scans a public table has, and how many of them count as failed at their sites."""
    frame = pd.read_csv(next(Path(os.environ["MULTIBRAIN_DATA"]).glob(f"{name}.csv*")))
    sites = (rows.filter(regex="thickness$|^fc_").to_numpy() for _, rows in frame.groupby("site"))
    return len(frame), sum(int(np.sum(is_blank(values) | is_gross(values))) for values in sites)


def losses(study: Study, data: Path) -> "pd.Series[float]":
    """Each method's held-out error on a folder of sites."""
    with TemporaryDirectory() as folder:
        sites = [simulated_site(each, Path(folder)) for each in read_sites(data, study)]
        methods = federate(study, sites).results.methods
    return pd.Series({name: each.loss for name, each in methods.items() if not each.failure})


def on_tables(data: Path) -> Iterator["pd.Series[float]"]:
    """The errors on clean tables, and then with each kind of failure."""
    cohort, study = generate(SIZES, regions=20), study_of("age", methods="all")
    table = cohort.tables["site00"]
    clean = table.filter(like="_thickness").iloc[0]
    for fail in (_as_it_is, *FAILURES.values()):
        table.loc[:0, clean.index] = fail(clean.to_numpy())
        cohort.write(data)
        yield losses(study, data)


def on_images(data: Path) -> Iterator["pd.Series[float]"]:
    """The same for images."""
    brains = Brains((14, 16, 12))
    study = study_of("age", features="images", methods="all")
    brains.write(data, SIZES)
    people = brains.people(0, SIZES[0])
    clean = next(brains.images(0, people))
    for fail in (_as_it_is, *FAILURES.values()):
        save_map(fail(clean), brains.geometry, data / "site00" / "maps", people.subject[0])
        yield losses(study, data)


def _as_it_is(scan: Array) -> Array:
    return scan


def main() -> None:
    """Print both tables."""
    row("Table", "Scans", "Flagged")
    for name in TABLES.split():
        row(name, *flagged(name))
    row("Data", "One scan", "Methods", "Largest change in error, %", "Of")
    for kind, studies in ("tables", on_tables), ("images", on_images):
        with TemporaryDirectory() as folder:
            clean, *others = studies(Path(folder))
        for failure, found in zip(FAILURES, others, strict=True):
            change = (100 * (found / clean - 1)).abs().fillna(np.inf)
            row(kind, failure, len(change), change.max(), change.idxmax())


if __name__ == "__main__":
    main()
