"""Brain age on public data: false findings, agreement with pooled rows, and protection's cost.

python -m benchmarks.brain_age SITES [dementia] [random] [older]

SITES is the folder of sites that `multibrain fetch ixi-oasis` wrote.
"""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import RidgeCV

from benchmarks.studies import Tables, row
from multibrain import FinishedStudy, InputError, run_study

SPLITS, SEEDS = 40, 10


def study(tables: Tables, patient: str, **settings: Any) -> FinishedStudy:
    """The manual's study."""
    return run_study(
        tables,
        analysis="brain-age",
        target="age",
        features=["*_thickness"],
        reference={"diagnosis": "control"},
        terms=["diagnosis", "spline(age)", "sex"],
        levels={"diagnosis": ["control", patient]},
        **settings,
    )


def first_effect(y: "pd.Series[float]", columns: list[Any]) -> tuple[float, float]:
    """The first column's least-squares coefficient, and its standard error."""
    design = np.column_stack(columns).astype(float)
    coefficients, squares, *_ = np.linalg.lstsq(design, y)
    variance = squares[0] / (len(y) - design.shape[1])
    return coefficients[0], np.sqrt(variance * np.linalg.inv(design.T @ design)[0, 0])


def pooled(tables: Tables, groups: Mapping[str, int]) -> tuple[float, float, float]:
    """The effect, its error and the controls' MAE, by scikit-learn on rows in one place."""
    rows = pd.concat([own.assign(site=site) for site, own in tables.items()], ignore_index=True)
    x, control = rows.filter(like="_thickness"), rows.diagnosis == "control"
    x, group, error = (x - x.mean()) / x.std(), rows.site.map(groups), -rows.age
    for held in (group == each for each in group.unique()):
        ridge = RidgeCV(np.logspace(-1, 4, 21)).fit(x[control & ~held], rows.age[control & ~held])
        error[held] += ridge.predict(x[held])
    cubic = [(rows.age / 50 - 1) ** power for power in (2, 3)]
    sites = pd.get_dummies(rows.site)
    columns = [~control, *cubic, rows.sex == "M", sites, sites.mul(rows.age, axis=0)]
    return *first_effect(error, columns), error[control].abs().mean()


def measured(done: FinishedStudy, tables: Tables) -> list[float]:
    """The same three from a study, and the effect on gaps.csv at 60 and over at OASIS-1."""
    (found,) = done.tables["associations"].itertuples()
    rows = done.tables["gaps"].merge(pd.concat(tables.values()), on="subject")
    controls, old = rows.query("diagnosis == 'control'"), rows.query("site == 'OASIS1' & age >= 60")
    columns = [old.diagnosis != "control", old.age, old.sex == "M", np.ones(len(old))]
    error = (controls.prediction - controls.age).abs().mean()
    return np.array(
        [found.estimate, found.se, error, first_effect(old.gap, columns)[0], found.p]
    ).tolist()


def dementia(tables: Tables) -> None:
    """Dementia at OASIS-1: on pooled rows, with exact release, and protected."""
    row("fit", "gap", "se", "controls' MAE", "gap at 60+", "significant", "SD of gap over seeds")
    exact = study(tables, "dementia", release="exact")
    row(
        "pooled rows",
        *pooled(tables, {s: each.groups[0] for s, each in exact.results.sites.items()}),
    )
    row("exact", *measured(exact, tables))
    found = np.array([measured(study(tables, "dementia", seed=s), tables) for s in range(SEEDS)])
    significant = f"{np.sum(found[:, -1] < 0.05)} of {SEEDS}"
    row("protected", *found[:, :-1].mean(axis=0), significant, found[:, 0].std(ddof=1))


def splits(tables: Tables, older: bool) -> None:
    """Healthy people, of whom a random half are called patients, or OASIS-1's older ones."""
    row("release", "significant", "mean gap", "SD of z", "largest gap")
    healthy = {site: own[own.diagnosis == "control"] for site, own in tables.items()}
    count = SEEDS if older else SPLITS
    for release in ("exact", "protected"):
        found = []
        for seed in range(count):
            rng, split = np.random.default_rng(seed), {}
            for site, own in healthy.items():
                chance = expit((own.age - 65) / 10) * (site == "OASIS1") if older else 0.5
                ill = rng.random(len(own)) < chance
                split[site] = own.assign(diagnosis=np.where(ill, "patient", "control"))
            with suppress(InputError):  # The patients may be too few to show through the noise.
                done = study(split, "patient", release=release, seed=seed)
                found.append(done.tables["associations"])
        rows = pd.concat(found)
        significant, gaps = f"{np.sum(rows.p < 0.05)} of {len(rows)}", rows.estimate
        row(release, significant, gaps.mean(), rows.statistic.std(), gaps.abs().max())


def main(sites: str, *parts: str) -> None:
    """Run the named parts, or all."""
    tables = {p.parent.name: pd.read_csv(p) for p in sorted(Path(sites).glob("*/subjects.csv"))}
    for part in parts or ("dementia", "random", "older"):
        if part == "dementia":
            dementia(tables)
        else:
            splits(tables, older=part == "older")


if __name__ == "__main__":
    main(*sys.argv[1:])
