"""Generated cohorts with known truth, in which each way that sites differ has its own switch.

A person has an age, a sex and a diagnosis. Their regional thickness is

    anatomy + scale_s · (ageing(age) + atrophy(diagnosis) + individual variation) + offset_s

where the scanner of site s gives the offset and the scale. None of it comes from real people.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from multibrain_core.system.files import folder_name, write_whole
from multibrain_core.values import Array

MEAN_AGE, AGE_SPREAD = 68.0, 8.0
THINNING = 0.007
"""Millimetres a year, in a typical region."""
ATROPHY = 0.14
"""Millimetres lost in the regions that a disease reaches."""
NOISE = 0.1
FACTORS = 3


@dataclass(frozen=True)
class Shifts:
    """How much sites differ. Zero switches a shift off, and 1 is a realistic amount."""

    scanner_offset: float = 0
    scanner_scale: float = 0
    population: float = 0
    """In the mean and the spread of age."""
    class_rates: float = 0
    relation: float = 0
    """The share of sites, the last ones, where age and disease affect other regions."""


REALISTIC = Shifts(scanner_offset=1, scanner_scale=1, population=1, class_rates=1)


@dataclass(frozen=True)
class Disease:
    """One disease in stages, where by default each class but the first is a disease of its own."""

    severity: tuple[float, ...]
    """For each class, the share of the full atrophy."""
    years_older: tuple[float, ...]
    rates: dict[str, tuple[float, ...]]
    """The class rates at some sites."""


@dataclass(frozen=True)
class SiteTruth:
    """The parameters from which one site's people were drawn."""

    offset: Array
    scale: Array
    mean_age: float
    class_rates: Array
    ageing: Array
    """Millimetres a year in each region."""
    atrophy: Array
    """(classes, regions), in millimetres."""


@dataclass(frozen=True)
class Cohort:
    """Generated tables, one a site, with the truth behind each."""

    tables: dict[str, pd.DataFrame]
    """For each site: subject, age, sex, diagnosis, and a column ending in _thickness a region."""
    truth: dict[str, SiteTruth]

    def write(self, folder: Path, hidden: dict[str, str] | None = None) -> None:
        """One folder a site. `hidden` names, for a site, a column that it lacks."""
        for site, table in self.tables.items():
            shown = table.drop(columns=(hidden or {}).get(site, []))
            write_whole(
                folder / folder_name(site) / "subjects.csv", shown.to_csv(index=False).encode()
            )


def generate(
    sizes: Sequence[int] | dict[str, int],
    shifts: Shifts = REALISTIC,
    regions: int = 20,
    classes: Sequence[str] = ("control", "patient"),
    seed: int = 0,
    disease: Disease | None = None,
) -> Cohort:
    """Generate regional thickness, age and diagnosis at sites that differ by `shifts`.

    Switching one shift changes nothing else: every draw is made whether it is used or not.
    """
    if not isinstance(sizes, dict):
        sizes = {f"site{index:02}": size for index, size in enumerate(sizes)}
    rng = np.random.default_rng([seed, 0])
    anatomy = rng.uniform(2.0, 3.2, regions)
    loadings = rng.normal(0, 0.04, (FACTORS, regions)) + np.eye(FACTORS, 1) * 0.05
    usual, other = (_relation(rng, regions, len(classes)) for _ in range(2))
    changed_from = len(sizes) - round(shifts.relation * len(sizes))

    tables, truths = {}, {}
    for index, (site, size) in enumerate(sizes.items()):
        rng = np.random.default_rng([seed, index + 1])
        ageing, atrophy = other if index >= changed_from else usual
        truth = SiteTruth(
            offset=shifts.scanner_offset * (rng.normal(0, 0.04) + rng.normal(0, 0.05, regions)),
            scale=np.exp(
                shifts.scanner_scale * (rng.normal(0, 0.1) + rng.normal(0, 0.05, regions))
            ),
            mean_age=MEAN_AGE + shifts.population * rng.normal(0, 6),
            class_rates=softmax(shifts.class_rates * rng.normal(0, 0.4, len(classes))),
            ageing=ageing,
            atrophy=atrophy,
        )
        if disease:
            rates = np.array(disease.rates.get(site, truth.class_rates))
            truth = replace(
                truth, class_rates=rates, atrophy=np.outer(disease.severity, atrophy[1])
            )
        spread = AGE_SPREAD * np.exp(shifts.population * rng.normal(-0.2, 0.3))
        age = np.maximum(truth.mean_age + spread * rng.standard_normal(size), 18)
        diagnosis = np.searchsorted(np.cumsum(truth.class_rates)[:-1], rng.random(size))
        age += np.array(disease.years_older)[diagnosis] if disease else 0
        variation = rng.standard_normal((size, FACTORS)) @ loadings
        variation += rng.normal(0, NOISE, (size, regions))
        change = np.outer(age - MEAN_AGE, ageing) + truth.atrophy[diagnosis] + variation
        thickness = anatomy + truth.scale * change + truth.offset
        people = {
            "subject": [f"{site}-{number:04}" for number in range(size)],
            "age": age.round(1),
            "sex": rng.choice(["F", "M"], size),
            "diagnosis": np.array(classes)[diagnosis],
        }
        names = [f"region{number:03}_thickness" for number in range(regions)]
        features = pd.DataFrame(thickness.round(4), columns=names)
        tables[site], truths[site] = pd.concat([pd.DataFrame(people), features], axis=1), truth
    return Cohort(tables, truths)


def _relation(rng: np.random.Generator, regions: int, classes: int) -> tuple[Array, Array]:
    """Ageing reaches regions unevenly, and each disease a fifth of them."""
    ageing = -THINNING * rng.normal(1, 1.2, regions)
    reached = [rng.permutation(regions) < max(regions // 5, 1) for _ in range(classes - 1)]
    return ageing, -ATROPHY * np.vstack([np.zeros(regions), *reached])
