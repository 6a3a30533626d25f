"""Harmonisation on public data: agreement, what is kept, and what protection costs.

MULTIBRAIN_DATA=FOLDER python -m benchmarks.harmonisation.public
"""

import os
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat

from benchmarks.studies import row
from multibrain_client.reading import read_frame
from multibrain_core.data.design import Design
from multibrain_core.methods.model_file import StoredModel
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_simulations.simulation import federate, simulated_site

TERMS = ["spline(age)", "sex"]
SEEDS = 5


def table(name: str) -> pd.DataFrame:
    """A public table in the order of its sites, without people who have a thickness of 0."""
    frame = pd.read_csv(Path(os.environ["MULTIBRAIN_DATA"]) / f"{name}.csv")
    frame = frame.drop(columns=frame.filter(like="Mean").columns)
    frame = frame[(frame.filter(like="_thickness") > 0).all(axis=1)]
    return frame[frame.groupby("site").site.transform("size") >= 10].sort_values("site")


def harmonised(frame: pd.DataFrame, **settings: Any) -> tuple[pd.DataFrame, StoredModel]:
    """A whole study's harmonised features, in the frame's rows, and its model."""
    usual = {"analysis": "harmonisation", "features": "*_thickness", "terms": TERMS}
    study, parts = Study.model_validate(usual | settings), dict(iter(frame.groupby("site")))
    with TemporaryDirectory() as folder:
        records = (read_frame(own, study, str(site)) for site, own in parts.items())
        sites = [simulated_site(each, Path(folder)) for each in records]
        model = federate(study, sites).models["harmonisation"]
        written = [pd.read_csv(site.output / "harmonised.csv") for site in sites]
    ours = pd.concat(
        each.set_axis(own.index) for each, own in zip(written, parts.values(), strict=True)
    )
    return ours.loc[frame.index].filter(like="_thickness"), model


def slopes(frame: pd.DataFrame, values: pd.DataFrame, column: Array, within: bool) -> Array:
    """Each feature's slope on a column, adjusted for sex and perhaps for sites."""
    others = pd.get_dummies(frame[["sex", "site"] if within else ["sex"]].astype(str), dtype=float)
    return np.asarray(np.linalg.lstsq(np.column_stack([column, others]), values)[0][0])


def fcon1000() -> None:
    """Print the difference from neuroCombat, and the age slope that is kept."""
    frame = table("fcon1000_thickness")
    ours, model = harmonised(frame)
    read, age = frame[ours.columns], frame.age.to_numpy()
    design = Design.of(model.study.parsed_terms, model.space, "", {})
    columns = pd.DataFrame(design.matrix({"age": age, "sex": frame.sex.to_numpy(float)}))
    covariates = columns.add_prefix("c").assign(site=frame.site.to_numpy())
    with redirect_stdout(None):
        theirs = neuroCombat(read.T.to_numpy(), covariates, "site", None, [*covariates][:-1])[
            "data"
        ].T
    print(f"FCON1000, {ours.shape}: at most {np.abs(ours - theirs).max(axis=None):.0e} mm apart.\n")
    row("Mean slope on age", "µm a year")
    row("As read, within sites", 1000 * slopes(frame, read, age, True).mean())
    row("As read, pooled", 1000 * slopes(frame, read, age, False).mean())
    row("Harmonised, pooled", 1000 * slopes(frame, ours, age, False).mean())
    blind = harmonised(frame, terms="sex")[0]
    row("Harmonised without age, pooled", 1000 * slopes(frame, blind, age, False).mean())


def travelling_heads() -> None:
    """Print how far apart one person's scans lie, and different people's."""
    whole = pd.read_csv(Path(os.environ["MULTIBRAIN_DATA"]) / "travelling_heads" / "onharmony.csv")
    measures = whole.filter(like="DKTatlas_ThickAvg")
    frame = whole[["subject", "age"]].join(measures.add_suffix("_thickness"))
    frame = frame.assign(session=whole.timepoint, scanner=whole.scanner_typeloc)
    apart = frame.assign(site=frame.scanner, subject=whole.session).drop(columns="session")
    stages = {
        "As read": frame,
        "Each scanner a site": harmonised(apart, terms="age")[0],
        'One site, `visit = "all"`': harmonised(frame.assign(site="one"), terms="age", visit="all")[
            0
        ],
    }
    shared = sorted(
        set.intersection(*(set(each.filter(like="_thickness").columns) for each in stages.values()))
    )
    print()
    row(f"{len(shared)} thicknesses", "SD within people, µm", "SD between people, µm")
    for name, values in stages.items():
        people = values[shared].groupby(frame.subject)
        row(name, 1000 * np.sqrt(people.var().mean()).mean(), 1000 * people.mean().std().mean())


def protection() -> None:
    """Print how far protected results lie from exact ones, over several draws of the noise."""
    print()
    row(
        "Data",
        "Diagnosis as",
        "Protected",
        "Left out",
        "As read",
        "Effect: exact",
        "protected",
        "left out",
    )
    for name, other in ("abide_thickness", "autism"), ("antsxnet_lifespan", "dementia"):
        frame = table(name).dropna(subset="diagnosis")
        blind, levels = harmonised(frame)[0], {"diagnosis": ["control", other]}
        uses: dict[str, dict[str, Any]] = {
            "reference": {"reference": {"diagnosis": "control"}},
            "term": {"terms": [*TERMS, "diagnosis"]},
        }
        for use, settings in uses.items():
            exact = harmonised(frame, levels=levels, release="exact", **settings)[0]
            noisy = [
                harmonised(frame, levels=levels, seed=seed, **settings)[0] for seed in range(SEEDS)
            ]
            distances = [_distance(each, exact) for each in (blind, frame)]
            effects = [
                np.mean([_effect(frame, each[exact.columns], other) for each in own])
                for own in ([exact], noisy, [blind])
            ]
            row(
                name, use, np.mean([_distance(each, exact) for each in noisy]), *distances, *effects
            )


def _distance(values: pd.DataFrame, exact: pd.DataFrame) -> float:
    """The root mean square difference in standard deviations, but for a shift that all share."""
    return float(np.sqrt(((values[exact.columns] - exact).var() / exact.var()).mean()))


def _effect(frame: pd.DataFrame, values: pd.DataFrame, level: str) -> float:
    """The mean effect of a diagnosis in µm, in a pooled model with sex and a cubic in age."""
    age = (frame.age - frame.age.mean()) / frame.age.std()
    design = np.column_stack(
        [frame.diagnosis == level, np.vander(age, 4), frame.sex == frame.sex.iloc[0]]
    )
    return float(1000 * np.linalg.lstsq(design, values)[0][0].mean())


if __name__ == "__main__":
    fcon1000()
    travelling_heads()
    protection()
