"""How well the default methods predict at held-out sites, on public and generated data."""

import sys

import numpy as np

from multibrain_core.policy import OPEN
from multibrain_simulations.benchmarks.studies import Tables, public, row, run, study_of
from multibrain_simulations.cohort import REALISTIC, Shifts, generate

PAIR = ["pooled", "hierarchical"]
DRAWS = 24


def age() -> None:
    row("data", "policy", "method", "error", "coverage")
    for name in ("abide", "fcon1000"):
        for policy in (None, OPEN):
            results = run(study_of("age"), public(name), policy).outcome.results
            label = f"{'open' if policy else 'default'}, {results.rounds} rounds"
            for method, scores in results.methods.items():
                row(name, label, method, scores.mae, scores.coverage)


def classes() -> None:
    row("data", "method", "Brier", "over mean's", "AUC")
    for name, study in {
        "abide": study_of("diagnosis", classes=["control", "autism"]),
        "fcon1000": study_of("sex", classes=[0, 1]),
    }.items():
        done = run(study, public(name))
        for method, scores in done.outcome.results.ranked.items():
            row(name, method, scores.brier, scores.loss / done.loss("mean"), scores.auc)


def labels() -> None:
    row("labels at each held-out ABIDE site", *PAIR)
    for count in (0, 5, 20):
        done = run(study_of("age", methods=PAIR, validation={"labels": count}), public("abide"))
        row(count, *map(done.loss, PAIR))


def few_sites() -> None:
    """Federations of 3 to 6 sites: drawn at random, or neighbours in their mean age."""
    rng = np.random.default_rng(0)
    sizes = [3 + draw % 4 for draw in range(DRAWS)]
    federations: dict[str, list[Tables]] = {}
    for name in ("abide", "fcon1000"):
        tables = {site: table for site, table in public(name).items() if len(table) >= 10}
        by_age = sorted(tables, key=lambda site: tables[site]["age"].mean())
        starts = [rng.integers(len(by_age) - size + 1) for size in sizes]
        similar = [by_age[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        different = [list(rng.permutation(by_age)[:size]) for size in sizes]
        for kind, picks in {"similar": similar, "random": different}.items():
            federations[f"{name}, {kind}"] = [{s: tables[s] for s in pick} for pick in picks]
    for kind, shifts in {
        "no shift": Shifts(),
        "realistic": REALISTIC,
        "doubled shifts": Shifts(scanner_offset=2, scanner_scale=2, population=2),
        "tripled shifts": Shifts(scanner_offset=3, scanner_scale=3, population=3),
    }.items():
        cohorts = (generate([70] * size, shifts, seed=seed) for seed, size in enumerate(sizes))
        federations[f"generated, {kind}"] = [cohort.tables for cohort in cohorts]

    row("sites", "mean ratio to pooled", "worst ratio", "coverage", "pooled's coverage")
    for kind, drawn in federations.items():
        done = [run(study_of("age", methods=PAIR), tables) for tables in drawn]
        ratios = [each.loss("hierarchical") / each.loss("pooled") for each in done]
        covers = [[each.outcome.results.methods[m].coverage or 0 for m in PAIR] for each in done]
        row(kind, np.mean(ratios), max(ratios), *np.mean(covers, axis=0)[::-1])


def small_site() -> None:
    """The error at an unlabelled site, with and without a site of 12 beside two of 200."""
    errors = np.zeros((2, len(PAIR)))
    for seed in range(DRAWS):
        tables = generate(
            {"a": 200, "b": 200, "small": 12, "new": 100}, regions=68, seed=seed
        ).tables
        truth = tables["new"].pop("age").to_numpy()
        for index, used in enumerate([{s: t for s, t in tables.items() if s != "small"}, tables]):
            predictions = run(study_of("age", methods=PAIR), used).predictions.groupby("method")
            errors[index] += [
                np.abs(predictions.get_group(m)["prediction"] - truth).mean() for m in PAIR
            ]
    row("error with the small site over without", *PAIR)
    row("", *errors[1] / errors[0])


if __name__ == "__main__":
    for part in (age, classes, labels, few_sites, small_site):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
