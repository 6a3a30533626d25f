"""Each method against `pooled` at a target site, on the kind of shift that it was made for.

python -m benchmarks.generated.shifts [METHOD ...]
"""

import sys
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from benchmarks.studies import Tables, row, run, study_of
from multibrain_core.values import Array
from multibrain_simulations.cohort import Shifts, generate

SEEDS = 20
SIZES = (150, 150, 150, 150, 150, 150, 100)
"""The last site is the new one."""


def tables_of(sites: Iterable[tuple[Array, Array]]) -> Tables:
    """Tables from each site's features and target, which is called age."""
    tables = {}
    for number, (x, y) in enumerate(sites):
        names = [f"region{column:03}_thickness" for column in range(x.shape[1])]
        subjects = [f"{number}-{person:04}" for person in range(len(y))]
        tables[f"site{number:02}"] = pd.DataFrame(x, columns=names).assign(subject=subjects, age=y)
    return tables


def scanner_effects(seed: int) -> Tables:
    """Scanners differ in every region's offset and scale, and scan like populations."""
    return generate(SIZES, Shifts(scanner_offset=2, scanner_scale=2), seed=seed).tables


def covariate_shift(seed: int) -> Tables:
    """Shimodaira's cubic in the first of five features, whose mean and spread differ at the end."""
    rng = np.random.default_rng(seed)
    xs = [rng.normal(0.5, 0.5, (people, 5)) for people in SIZES]
    xs[-1][:, 0] = rng.normal(0, 0.3, SIZES[-1])
    return tables_of((x, x[:, 0] ** 3 - x[:, 0] + rng.normal(0, 0.3, len(x))) for x in xs)


def contamination(seed: int) -> Tables:
    """Three in ten of the sources' people lie elsewhere and follow another relation."""
    rng = np.random.default_rng(seed)
    usual, other, away = (each / np.linalg.norm(each) for each in rng.normal(size=(3, 10)))
    sites: list[tuple[Array, Array]] = []
    for people in SIZES:
        stray = rng.random(people) < (0.3 if len(sites) < len(SIZES) - 1 else 0)
        x = rng.normal(size=(people, 10)) + 3 * np.outer(stray, away)
        sites.append((x, np.where(stray, x @ other, x @ usual) + rng.normal(0, 0.4, people)))
    return tables_of(sites)


def shared_direction(seed: int) -> Tables:
    """Each scanner shifts all 20 features alike, as the target partly does. The new one most."""
    rng = np.random.default_rng(seed)
    direction = np.full(20, 20**-0.5)
    effect = 0.6 * direction + 0.8 * rng.normal(0, 20**-0.5, 20)
    offsets = np.append(np.linspace(-1.5, 1.5, len(SIZES) - 1), rng.choice([-6, 6]))
    sites = []
    for people, offset in zip(SIZES, offsets, strict=True):
        y = rng.normal(size=people)
        sites.append(
            (rng.normal(size=(people, 20)) + np.outer(2 * y, effect) + offset * direction, y)
        )
    return tables_of(sites)


CASES: dict[str, Callable[[int], Tables]] = {
    "combat": scanner_effects,
    "importance-weighting": covariate_shift,
    "mixture-regression": contamination,
    "pls-stack": shared_direction,
}


def errors(method: str, tables: Tables) -> tuple[float, float]:
    """The mean absolute error of `pooled` and of the method at the last site, unlabelled."""
    new = list(tables)[-1]
    study = study_of("age", methods=["pooled", method], same_units="*")
    predicted = run(study, tables | {new: tables[new].drop(columns="age")}).predictions
    truth = predicted["subject"].map(tables[new].set_index("subject")["age"])
    each = (predicted["prediction"] - truth).abs().groupby(predicted["method"]).mean()
    return each["pooled"], each[method]


def main() -> None:
    """Print each method's error beside `pooled`'s, over the seeds of its case."""
    row("method", "shift", "pooled", "method", "ratio", f"wins of {SEEDS}")
    for method in sys.argv[1:] or CASES:
        case = CASES[method]
        pooled, ours = np.transpose([errors(method, case(seed)) for seed in range(SEEDS)])
        shift = case.__name__.replace("_", " ")
        ratio = ours.mean() / pooled.mean()
        row(method, shift, pooled.mean(), ours.mean(), ratio, np.sum(ours < pooled))


if __name__ == "__main__":
    main()
