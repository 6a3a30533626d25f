"""ComBat's agreement with neuroCombat, and its speed beside neuroHarmonize on wide data.

MULTIBRAIN_DATA=FOLDER python -m benchmarks.speed.combat
"""

from contextlib import redirect_stdout
from time import process_time

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat
from neuroHarmonize import harmonizationLearn

from benchmarks.studies import public, row
from multibrain_core.data.observations import Observations
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.values import Array, Indices

PEOPLE, FEATURES, SITES = 200, 100_000, 4


def harmonise(features: list[Array], ages: list[Array], males: list[Array]) -> list[Array]:
    """A study's arithmetic at all sites, from raw columns to raw columns, without its messages."""
    age, width = np.concatenate(ages), features[0].shape[1]
    sites = [np.column_stack(own) for own in zip(features, ages, males, strict=True)]
    centre = np.sum([rows.sum(axis=0) for rows in sites], axis=0) / len(age)
    for rows in sites:
        rows -= centre
    spread = np.sqrt(sum(np.einsum("ij,ij->j", rows, rows) for rows in sites) / len(age))
    for rows in sites:
        rows /= spread

    totals = []
    for rows in sites:
        person, everyone = np.arange(len(rows)), np.ones(len(rows), bool)
        x, design = np.hsplit(rows, [width])
        scans = Observations(design, x, everyone[:, None], person, 0 * person, everyone).totals(x)
        totals.append((scans.design[0], scans.products[0], scans.squares[0]))
    reference = Reference.of(len(age), *(np.sum(each, 0) for each in zip(*totals, strict=True)))

    harmonised = [reference.harmonise(rows, reference.effect(rows)) for rows in sites]
    for rows in harmonised:
        rows *= spread[:width]
        rows += centre[:width]
    return harmonised


def _timed(features: Array, age: Array, male: Array, site: Indices) -> tuple[Array, float]:
    """Rows are in the order of their sites."""
    cuts, start = np.flatnonzero(np.diff(site)) + 1, process_time()
    harmonised = harmonise(*(np.split(each, cuts) for each in (features, age, male)))
    seconds = process_time() - start
    return np.vstack(harmonised), seconds


def agreement() -> None:
    """Print the largest difference from neuroCombat on FCON1000."""
    frame = pd.concat({site: table for site, table in public("fcon1000").items() if len(table) > 3})
    features = frame.filter(regex="_thickness$").to_numpy()
    site = pd.factorize(frame.index.get_level_values(0))[0]
    age, male = frame["age"].to_numpy(), frame["sex"].to_numpy()
    covariates = pd.DataFrame({"site": site, "age": age, "male": male})
    with redirect_stdout(None):
        theirs = neuroCombat(features.T, covariates, "site", ["male"], ["age"])["data"].T
    largest = np.abs(_timed(features, age, male, site)[0] - theirs).max()
    print(f"FCON1000 with age and sex: at most {largest:.0e} mm from neuroCombat.\n")


def speed() -> None:
    """Print the time to harmonise wide data, beside neuroHarmonize's."""
    rng = np.random.default_rng(0)
    site = np.arange(PEOPLE) * SITES // PEOPLE
    age, male = rng.uniform(20, 80, PEOPLE), rng.integers(2, size=PEOPLE).astype(float)
    offsets, scales = (
        rng.normal(2.5, 0.1, (SITES, FEATURES)),
        rng.uniform(0.1, 0.2, (SITES, FEATURES)),
    )
    features = (
        offsets[site] + scales[site] * rng.normal(size=(PEOPLE, FEATURES)) - 0.005 * age[:, None]
    )
    ours, our_seconds = _timed(features, age, male, site)
    start = process_time()
    _, theirs = harmonizationLearn(features, pd.DataFrame({"SITE": site, "age": age, "male": male}))
    seconds = our_seconds, process_time() - start
    row("subjects × features", "MULTIBRAIN, s", "neuroHarmonize, s", "ratio", "largest difference")
    size, largest = f"{PEOPLE} × {FEATURES:,}", f"{np.abs(ours - theirs).max():.0e}"
    row(size, *seconds, seconds[1] / seconds[0], largest)


if __name__ == "__main__":
    agreement()
    speed()
