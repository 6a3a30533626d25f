"""A generated Alzheimer's-like consortium, as untidy as real ones, with known truth.

Four hospitals have diagnoses. North has two scanners, Hill has patients only, a fifth of all
people were scanned twice, and the tables also hold mild cognitive impairment (MCI). A fifth
hospital, Lake, has no diagnoses yet.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from multibrain_simulations.cohort import REALISTIC, Cohort, Disease, Shifts, generate

CLASSES = ("control", "alzheimers", "MCI")
NEWCOMER = "lake"

SCANNERS = {"north/A": 130, "north/B": 90, "east": 130, "south": 60, "hill": 45, NEWCOMER: 50}
RATES = dict.fromkeys(SCANNERS, (0.5, 0.35, 0.15)) | {"hill": (0.0, 1.0, 0.0)}

DESIKAN = (
    "entorhinal", "middletemporal", "inferiortemporal", "temporalpole", "fusiform",
    "inferiorparietal", "precuneus", "parahippocampal", "bankssts", "superiortemporal",
    "supramarginal", "isthmuscingulate", "superiorparietal", "posteriorcingulate", "insula",
    "caudalmiddlefrontal", "rostralmiddlefrontal", "superiorfrontal", "lateralorbitofrontal",
    "medialorbitofrontal", "parsopercularis", "parsorbitalis", "parstriangularis", "frontalpole",
    "caudalanteriorcingulate", "rostralanteriorcingulate", "lateraloccipital", "lingual",
    "transversetemporal", "paracentral", "precentral", "postcentral", "cuneus", "pericalcarine",
)  # fmt: skip
"""FreeSurfer's cortical regions, with those first that the generated disease is to reach."""

RESCANNED = 0.2
RETEST_NOISE = 0.02
"""Millimetres. Far less than people differ by, so a second scan gives its owner away."""


def consortium(
    seed: int = 0,
    severity: float = 1,
    years_older: float = 5,
    rates: Mapping[str, tuple[float, ...]] = RATES,
    shifts: Shifts = REALISTIC,
    regions: int = 24,
    sizes: Mapping[str, int] = SCANNERS,
) -> Cohort:
    """Generate the consortium: a table a hospital, a row a scan, and each scanner's truth."""
    disease = Disease(
        severity=(0, severity, severity / 2),
        years_older=(0, years_older, years_older / 2),
        rates=dict(rates),
    )
    cohort = generate(dict(sizes), shifts, regions, CLASSES, seed, disease)
    rng = np.random.default_rng(seed)
    hospitals: dict[str, list[pd.DataFrame]] = {}
    for name, first in cohort.tables.items():
        hospital, _, scanner = name.partition("/")
        first["subject"] = first["subject"].str.replace("/", "-")
        first.insert(1, "session", 1)
        first.insert(2, "scanner", scanner or "A")
        hospitals.setdefault(hospital, []).extend([first, _rescan(first, rng)])
    tables = {
        hospital: pd.concat(scans).sort_values(["subject", "session"], ignore_index=True)
        for hospital, scans in hospitals.items()
    }
    return Cohort(tables, cohort.truth)


def on_the_cortex(cohort: Cohort) -> Cohort:
    """A cohort of 68 regions under the Desikan regions' names, so that reports can draw it."""
    order = np.argsort(next(iter(cohort.truth.values())).atrophy[1], kind="stable")
    regions = (f"{side}_{region}_thickness" for region in DESIKAN for side in ("lh", "rh"))
    names = dict(zip((f"region{n:03}_thickness" for n in order), regions, strict=True))
    tables = {site: table.rename(columns=names) for site, table in cohort.tables.items()}
    return Cohort(tables, cohort.truth)


def _rescan(first: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    second = first[rng.random(len(first)) < RESCANNED].assign(session=2)
    features = second.filter(like="_thickness")
    second[features.columns] = (features + rng.normal(0, RETEST_NOISE, features.shape)).round(4)
    return second.assign(age=(second["age"] + 0.5).round(1))
