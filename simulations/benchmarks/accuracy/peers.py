"""Every method beside skada and neuroCombat, which see all rows, on the same folds of public data.

MULTIBRAIN_DATA=FOLDER python -m benchmarks.accuracy.peers
"""

from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat
from skada import CORAL, KLIEPReweight
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.preprocessing import scale

from benchmarks.studies import Tables, public, row, run, study_of
from multibrain_core.models.metrics import Scores
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices
from multibrain_server.analyses.prediction.results import MethodResult, PredictionResults

LABELS = 10
"""At each held-out site, for the methods that need some."""

PENALTIES = np.logspace(0, 6, 13)

TASKS: dict[str, tuple[str, str, list[str]]] = {
    "ABIDE age": ("abide", "age", []),
    "ABIDE diagnosis": ("abide", "diagnosis", ["control", "autism"]),
    "ABIDE ADOS severity": ("abide", "ados_severity", []),
    "FCON1000 age": ("fcon1000", "age", []),
    "FCON1000 sex": ("fcon1000", "sex", ["0", "1"]),
}


def column(data: str, target: str, classes: list[str]) -> dict[str, str]:
    """One task's column of the table: a cell for each method and peer."""
    tables = {site: table.dropna(subset=target) for site, table in public(data).items()}
    tables = {site: table for site, table in tables.items() if len(table)}
    study = study_of(target, classes=classes, methods="all")
    results = run(study, tables).outcome.results
    cells = {f"`{name}`": _cell(scores) for name, scores in results.methods.items()}
    cells |= {name: _cell(scores) for name, scores in peers(study, tables, results)}

    settings = {"classes": classes, "validation": {"labels": LABELS}}
    suited = study_of(target, methods="all", **settings).all_methods
    methods = ["pooled", *(name for name in suited if METHODS[name].needs_labels)]
    results = run(study_of(target, methods=methods, **settings), tables).outcome.results
    return cells | {f"`{name}`, {LABELS} labels": _cell(results.methods[name]) for name in methods}


def peers(study: Study, tables: Tables, results: PredictionResults) -> Iterator[tuple[str, Scores]]:
    """Each peer's scores, predicting every site from the other site groups.

    A peer sees all of the target site's scans and none of its labels.
    """
    groups = {site: its.groups[0] for site, its in results.sites.items() if its.groups}
    frame = pd.concat({site: tables[site] for site in groups})
    names = frame.index.get_level_values(0)
    site, group = pd.factorize(names)[0], names.map(groups).to_numpy()
    # As in a study, a thickness of 0 is missing, and its site's mean stands in.
    measured = frame.filter(regex="_thickness$").replace(0, np.nan)
    x = scale(measured.fillna(measured.groupby(site).transform("mean")).to_numpy())
    y = frame[study.target].to_numpy()
    if study.classes:
        y = (frame[study.target].astype(str) == study.classes[1]).to_numpy(dtype=int)
    with redirect_stdout(None):
        harmonised = neuroCombat(x.T, pd.DataFrame({"site": site}), "site")["data"].T

    predictions: dict[str, Array] = {}
    for held_out in np.unique(group):
        rest = group != held_out
        plain, combat = (
            _tuned(each[rest], y[rest], group[rest], study) for each in (x, harmonised)
        )
        for here in (site == number for number in np.unique(site[~rest])):
            domains = np.repeat([1, -1], [rest.sum(), here.sum()])
            both = np.vstack([x[rest], x[here]])
            labels = np.append(y[rest], np.full(here.sum(), -1 if study.classes else np.nan))
            weighted = clone(plain).set_fit_request(sample_weight=True)
            coral = CORAL(clone(plain)).fit(both, labels, sample_domain=domains)
            kliep = KLIEPReweight(weighted, gamma="scale", random_state=0)
            kliep.fit(both, labels, sample_domain=domains)
            for name, (model, rows) in {
                "scikit-learn, pooled": (plain, x),
                "skada CORAL": (coral, x),
                "skada KLIEP": (kliep, x),
                "neuroCombat": (combat, harmonised),
            }.items():
                found = (
                    model.predict_proba(rows[here])[:, 1]
                    if is_classifier(plain)
                    else model.predict(rows[here])
                )
                predictions.setdefault(name, np.empty(len(y)))[here] = found
    for name, predicted in predictions.items():
        yield name, _scores(predicted, y, site, study)


def _tuned(x: Array, y: Array, groups: Indices, study: Study) -> Any:
    """Ridge or logistic regression, with the penalty that does best on source groups left out."""
    model, grid, loss = Ridge(), {"alpha": PENALTIES}, "neg_mean_squared_error"
    if study.classes:
        model, grid, loss = (
            LogisticRegression(max_iter=500),
            {"C": 1 / PENALTIES},
            "neg_brier_score",
        )
    search = GridSearchCV(
        model, grid, scoring=loss, cv=list(LeaveOneGroupOut().split(x, y, groups))
    )
    return search.fit(x, y).best_estimator_


def _scores(predicted: Array, y: Array, site: Indices, study: Study) -> Scores:
    """As a study scores: the AUC is within sites, weighted by their people."""
    if not study.classes:
        return Scores(mae=np.abs(predicted - y).mean())
    mixed = [site == number for number in np.unique(site) if np.ptp(y[site == number])]
    each = [roc_auc_score(y[rows], predicted[rows]) for rows in mixed]
    auc = np.average(each, weights=np.sum(mixed, axis=1))
    return Scores(auc=auc, brier=np.mean((predicted - y) ** 2))


def _cell(scores: Scores) -> str:
    if isinstance(scores, MethodResult) and scores.failure:
        return f"failed: {scores.failure}"
    return f"{scores.auc:.3f} / {scores.brier:.3f}" if scores.mae is None else f"{scores.mae:.2f}"


def main() -> None:
    """Print the table of methods and peers against tasks."""
    columns = [column(*task) for task in TASKS.values()]
    names = dict.fromkeys(name for each in columns for name in each)
    print("Mean absolute error, or AUC within sites / Brier score.\n")
    row("", *TASKS)
    row(*["---"] * (len(TASKS) + 1))
    for name in sorted(names, key=lambda name: ("labels" in name, "`" not in name)):
        row(name, *(each.get(name, "") for each in columns))


if __name__ == "__main__":
    main()
