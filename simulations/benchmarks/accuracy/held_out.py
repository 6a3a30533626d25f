"""How well the methods predict at held-out sites, on public and generated data."""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy.sets import SETS
from benchmarks.studies import Tables, public, row, run, study_of
from multibrain_core.privacy.policy import OPEN
from multibrain_simulations.cohort import REALISTIC, Shifts, generate

PAIR = ["pooled", "hierarchical"]
DRAWS = 24


def age() -> None:
    """Print each method's error and coverage for age, under both policies."""
    row("data", "policy", "method", "error", "coverage")
    for name in ("abide", "fcon1000"):
        for policy in (None, OPEN):
            results = run(study_of("age"), public(name), policy).outcome.results
            label = f"{'open' if policy else 'default'}, {results.rounds} rounds"
            for method, scores in results.methods.items():
                row(name, label, method, scores.mae, scores.coverage)


def exactness() -> None:
    """`pooled` alone at ABIDE's last site, against scikit-learn on the other sites' rows."""
    measured = {
        s: t[(t.filter(like="_thickness") > 0).all(axis=1)] for s, t in public("abide").items()
    }
    *sources, (site, new) = measured.items()
    rows = pd.concat(table for _, table in sources)
    x, new_x = (each.filter(like="_thickness") for each in (rows, new.sort_values("subject")))
    row("target", "policy", "rounds", "largest difference")
    for target, levels in {"age": [], "diagnosis": ["autism", "control"]}.items():
        study = study_of(target, classes=levels, methods="pooled")
        for policy in (None, OPEN):
            done = run(study, dict(sources) | {site: new.drop(columns=target)}, policy)
            results, ours = done.outcome.results, done.predictions.query("method == 'pooled'")
            penalty = float(results.methods["pooled"].summary["penalty"])
            logistic = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-12)
            peer = make_pipeline(StandardScaler(), logistic if levels else Ridge(penalty))
            peer.fit(x, rows[target])
            theirs = peer.predict_proba(new_x)[:, 0] if levels else peer.predict(new_x)
            largest = np.abs(ours["p_autism" if levels else "prediction"] - theirs).max()
            row(target, "open" if policy else "default", results.rounds, f"{largest:.0e}")


def labels() -> None:
    """Print the error for age as held-out sites give more of their own labels."""
    row("labels at each held-out ABIDE site", *PAIR)
    for count in (0, 5, 20):
        done = run(study_of("age", methods=PAIR, validation={"labels": count}), public("abide"))
        row(count, *map(done.loss, PAIR))


def pls_stack() -> None:
    """Print `pls-stack`'s error for age over `pooled`'s, and its coverage, on the five sets."""
    row("set", "error over pooled's", "coverage")
    for name, title in SETS.items():
        done = run(study_of("age", methods=["pooled", "pls-stack"]), public(name))
        covers = done.outcome.results.methods["pls-stack"].coverage
        row(title, done.loss("pls-stack") / done.loss("pooled"), covers)


def few_sites() -> None:
    """Federations of 3 to 6 generated sites, with ever larger shifts."""
    sizes = [3 + draw % 4 for draw in range(DRAWS)]
    federations: dict[str, list[Tables]] = {}
    for kind, shifts in {
        "no shift": Shifts(),
        "realistic": REALISTIC,
        "doubled shifts": Shifts(scanner_offset=2, scanner_scale=2, population=2),
        "tripled shifts": Shifts(scanner_offset=3, scanner_scale=3, population=3),
    }.items():
        cohorts = (generate([70] * size, shifts, seed=seed) for seed, size in enumerate(sizes))
        federations[f"generated, {kind}"] = [cohort.tables for cohort in cohorts]

    row("sites", "mean ratio to pooled", "median", "worst", "coverage", "pooled's coverage")
    for kind, drawn in federations.items():
        done = [run(study_of("age", methods=PAIR), tables) for tables in drawn]
        ratios = [each.loss("hierarchical") / each.loss("pooled") for each in done]
        covers = [[each.outcome.results.methods[m].coverage or 0 for m in PAIR] for each in done]
        row(kind, np.mean(ratios), np.median(ratios), max(ratios), *np.mean(covers, axis=0)[::-1])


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
    for part in (age, exactness, labels, pls_stack, few_sites, small_site):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
