"""What a coordinator can learn about people from all that it receives (docs/privacy.md)."""

import sys
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.stats import zscore

from benchmarks.privacy.guessing import Guesses, guess, withhold
from benchmarks.privacy.observed import Observed
from benchmarks.privacy.recovery import Group, from_series, from_study, vectors_a_person
from benchmarks.studies import Tables, public, row, study_of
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
            found, chance = from_study(observed, iterations)
            size = observed.recording.space.dimensions, f"{vectors_a_person(observed):.2f}"
            row(name, study.target, _name(policy), *size, *found.cells(), *chance.cells())


def matrices() -> None:
    """Print how many rows many weighted matrices would give away."""
    row("people", "dimensions", "weighted matrices", *LIKENESS)
    found, chance = _at_nyu(175, 68).from_weighted_matrices(20, iterations=100)
    row(175, 68, 20, *found.cells(), *chance.cells())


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
        found, chance = from_series(observed[:count], iterations=300)
        drawn = sum(map(vectors_a_person, observed[:count]))
        row(count, f"{drawn:.2f}", *found.cells(), *chance.cells())


def _at_nyu(people: int, dimensions: int) -> Group:
    """Some people of ABIDE's largest site, as a group alone."""
    table = public("abide")["NYU"].sample(people, random_state=0)
    features = table.filter(like="_thickness").to_numpy()
    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    return Group(standardised, np.where(table["diagnosis"] == "autism", 1.0, 0.0), dimensions)


def _name(policy: Policy | None) -> str:
    return "open" if policy else "default"


if __name__ == "__main__":
    for part in (guesses, rows, matrices, sweep, series):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
