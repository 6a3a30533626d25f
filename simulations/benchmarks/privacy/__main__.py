"""What a coordinator can learn about people from all that it receives (docs/privacy.md)."""

import sys
from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import pandas as pd
from scipy.stats import zscore

from benchmarks.privacy.formulas import bad_cell_cosine, unrounded
from benchmarks.privacy.guessing import Guesses, guess, withhold
from benchmarks.privacy.observed import Observed
from benchmarks.privacy.recovery import Group, from_series, from_study, vectors_a_person
from benchmarks.studies import Tables, public, row, run, study_of
from multibrain_core.privacy.policy import OPEN, PEOPLE_PER_DIMENSION, Policy
from multibrain_simulations.cohort import generate

AUTISM, DISEASE = ["control", "autism"], ["control", "patient"]
THREE_SITES = ("KKI", "USM", "UM_1")
SIZES = (40, 80, 130)
OUTSIDERS = 0.25
LIKENESS = ("features", "predictors", "features by chance", "predictors by chance")


def guesses() -> None:
    """Print how well membership and diagnosis can be guessed from a study's totals."""
    abide = public("abide")
    row("data", "policy", "from", "membership AUC", "diagnosis: members", "non-members")
    _guesses("ABIDE", abide, AUTISM, None, draws=3)
    _guesses("ABIDE", abide, AUTISM, OPEN, draws=3)
    _guesses("ABIDE, 3 sites", {site: abide[site] for site in THREE_SITES}, AUTISM, None, draws=10)
    wide = generate(SIZES, regions=1000).tables
    for table in wide.values():
        # Otherwise the features alone would give everyone's diagnosis.
        table["diagnosis"] = np.resize(DISEASE, len(table))
    _guesses("1,000 features, 3 sites", wide, DISEASE, None, draws=3)


def _guesses(
    name: str, tables: Tables, classes: list[str], policy: Policy | None, draws: int
) -> None:
    study = study_of("diagnosis", classes=classes, methods=["site-models"])
    results: dict[str, list[Guesses]] = defaultdict(list)
    for seed in range(draws):
        members, outsiders = withhold(tables, OUTSIDERS, seed)
        for source, result in guess(Observed.of(study, members, policy), outsiders).items():
            results[source].append(result)
    for source, each in results.items():
        auc, *right = np.mean(each, axis=0)
        row(name, _name(policy), source, f"{auc:.2f}", *(f"{share:.0%}" for share in right))


def rows() -> None:
    """Print how many people's rows can be fitted to a study's totals."""
    abide = public("abide")
    three = {site: abide[site] for site in THREE_SITES}
    row("data", "target", "policy", "dimensions", "vectors a person", *LIKENESS)
    for name, tables, classes, policy, iterations in (
        ("ABIDE", abide, AUTISM, None, 150),
        ("ABIDE, 3 sites", three, AUTISM, None, 300),
        ("generated, 3 sites", generate(SIZES, regions=68).tables, DISEASE, None, 300),
        ("ABIDE, 3 sites", three, AUTISM, OPEN, 300),
    ):
        for study in (study_of("age"), study_of("diagnosis", classes=classes)):
            observed = Observed.of(study, tables, policy)
            recovery = from_study(observed, iterations)
            size = observed.recording.space.dimensions, f"{vectors_a_person(observed):.2f}"
            row(name, study.target, _name(policy), *size, *recovery.cells())


def matrices() -> None:
    """Print how many rows many weighted matrices would give away."""
    row("people", "dimensions", "weighted matrices", *LIKENESS)
    row(175, 68, 20, *_at_nyu(175, 68).from_weighted_matrices(20, iterations=100).cells())


def sweep() -> None:
    """Print how the recovery of rows grows with the gradient vectors released a person."""
    people = 120
    dimensions = people // PEOPLE_PER_DIMENSION - 2
    group = _at_nyu(people, dimensions)
    row("vectors a person", *(f"{k}: {m}" for k in ("exact", "rounded") for m in LIKENESS[:2]))
    for rate in (0.125, 0.25, 0.5, 0.75, 1, 1.5, 2):
        count = round(rate * people)
        attempts = (group.from_gradients(count, rounded, 300) for rounded in (False, True))
        row(f"{rate:g}", *(cell for attempt in attempts for cell in attempt.found.cells()))


def series() -> None:
    """Print how the recovery of rows grows over default studies of the same three small sites."""
    abide, rng = public("abide"), np.random.default_rng(0)
    tables = {site: abide[site] for site in THREE_SITES}
    studies = [study_of("age"), study_of("diagnosis", classes=AUTISM)]
    for number in range(3):
        # Generated scores, and classes by turns, of which the features explain a half.
        people, name = pd.concat(tables), f"score{number}"
        signal = zscore(people.filter(like="_thickness").to_numpy() @ rng.standard_normal(68))
        score = pd.Series(100 + 10 * (signal + rng.standard_normal(len(people))), people.index)
        values = score.gt(100).map({False: "low", True: "high"}) if number % 2 else score
        tables = {site: table.assign(**{name: values[site]}) for site, table in tables.items()}
        studies.append(study_of(name, classes=["low", "high"] if number % 2 else []))
    row("studies", "vectors a person", *LIKENESS)
    observed = [Observed.of(study, tables) for study in studies]
    for count in range(2, len(observed) + 1):
        recovery = from_series(observed[:count], iterations=300)
        drawn = sum(map(vectors_a_person, observed[:count]))
        row(count, f"{drawn:.2f}", *recovery.cells())


def formula() -> None:
    """Print what rounding the features for a basis hides of one bad cell, and what it costs."""
    abide, connectivity = public("abide"), public("connectivity")
    small = {site: abide[site].head(25) for site in THREE_SITES}
    age = study_of("age", methods=["pooled"])
    wide = age.replace(features=("fc_*",))
    plain = {"methods": ("mean",), "same_units": ("*",)}
    autism = study_of("diagnosis", classes=AUTISM, features=["fc_*"], methods=["pooled"])
    row("data", "rounded", "cosine: median", "largest")
    for name, study, tables, draws in (
        ("ABIDE thickness, 3 sites of 25", age, small, 10),
        ("ABIDE connectivity", wide, connectivity, 3),
    ):
        for setting in (unrounded, nullcontext):
            with setting():
                found = [
                    bad_cell_cosine(study.replace(**plain), tables, 3, seed)
                    for seed in range(draws)
                ]
            row(name, setting is nullcontext, np.median(found), max(found))
    row("data", "loss: exact", "rounded")
    thickness = {"ABIDE": abide, "FCON1000": public("fcon1000")}
    for name, study, consortia in (
        ("ABIDE connectivity, age", wide, [connectivity]),
        ("ABIDE connectivity, autism", autism, [connectivity]),
        *(
            (f"{name}, 3 sites of {people}, age", age, _consortia(tables, people))
            for name, tables in thickness.items()
            for people in (25, 45)
        ),
    ):
        losses = []
        for setting in (unrounded, nullcontext):
            with setting():
                losses.append(np.mean([run(study, each).loss("pooled") for each in consortia]))
        row(name, *losses)


def _consortia(tables: Tables, people: int) -> list[Tables]:
    """Ten draws of three sites, with this many people each."""
    large, rng = [site for site in tables if len(tables[site]) >= people], np.random.default_rng(0)
    return [
        {site: tables[site].sample(people, random_state=rng) for site in sites}
        for sites in (rng.choice(large, 3, replace=False).tolist() for _ in range(10))
    ]


def _at_nyu(people: int, dimensions: int) -> Group:
    """Some people of ABIDE's largest site, as a group alone."""
    table = public("abide")["NYU"].sample(people, random_state=0)
    features = table.filter(like="_thickness").to_numpy()
    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    return Group(standardised, np.where(table["diagnosis"] == "autism", 1.0, 0.0), dimensions)


def _name(policy: Policy | None) -> str:
    return "open" if policy else "default"


if __name__ == "__main__":
    for part in (guesses, rows, matrices, sweep, series, formula):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
