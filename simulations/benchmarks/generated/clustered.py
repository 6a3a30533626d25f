"""The methods that rely on a site's own geometry, on generated shifts of their kind.

python -m benchmarks.generated.clustered [SEEDS]
"""

import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import scale

from benchmarks.studies import Tables, row, run, study_of
from multibrain_core.study.method_specs import METHODS
from multibrain_core.values import Array, Indices

SOURCES, PEOPLE, LABELS = 3, 100, 9
CLASSES = ("control", "mild", "severe")
NEW = "new"


def _tables(sites: Iterable[tuple[Array, Array | Indices]]) -> Tables:
    tables = {}
    for name, (x, y) in zip([*map(str, range(SOURCES)), NEW], sites, strict=True):
        columns = [f"atlas{x.shape[1]}_region{region}_thickness" for region in range(x.shape[1])]
        tables[name] = pd.DataFrame(x, columns=columns).assign(
            subject=[f"{name}-{person:03}" for person in range(PEOPLE)],
            outcome=y if y.dtype == float else np.array(CLASSES)[y.astype(int)],
        )
    return tables


def _classes(rng: np.random.Generator, count: int) -> Indices:
    """The first subjects, whose labels a target site gives, have every class."""
    return np.append(np.arange(count), rng.integers(count, size=PEOPLE - count))


def lost_markers(seed: int) -> Tables:
    """Two classes differ in 15 of 20 features. At the target site 5 are high in everyone."""
    rng = np.random.default_rng(seed)
    sites = []
    for site in range(SOURCES + 1):
        y = _classes(rng, 2)
        x = rng.normal(size=(PEOPLE, 20)) + np.outer(y - 0.5, np.repeat([1.2, 1.2, 2, 0], 5))
        if site == SOURCES:
            x[:, 10:15] = rng.normal(2, 1, (PEOPLE, 5))
        sites.append((x, y))
    return _tables(sites)


def _measured(rng: np.random.Generator, state: Array, site: int) -> Array:
    """Each site has its own number of noisy features, and its own map to them."""
    features = 20 + 5 * site
    return state @ rng.normal(size=(state.shape[1], features)) + rng.normal(
        0, 3, (PEOPLE, features)
    )


def clusters_in_own_features(seed: int) -> Tables:
    """Three classes form clusters in a space that each site measures in its own way."""
    rng = np.random.default_rng(seed)
    labels = [_classes(rng, 3) for _ in range(SOURCES + 1)]
    states = [2.5 * np.eye(3)[y] + rng.normal(0, 0.6, (PEOPLE, 3)) for y in labels]
    return _tables((_measured(rng, states[site], site), y) for site, y in enumerate(labels))


def curve_in_own_features(seed: int) -> Tables:
    """A numeric target runs along an arc that each site measures in its own way."""
    rng = np.random.default_rng(seed)
    ages = rng.uniform(10, 70, (SOURCES + 1, PEOPLE))
    states = 4 * np.stack([np.cos(ages / 12), np.sin(ages / 12)], axis=2)
    return _tables((_measured(rng, states[site], site), y) for site, y in enumerate(ages))


def line_in_own_features(seed: int) -> Tables:
    """The same along a straight line, where a linear model of the labels is hard to beat."""
    rng = np.random.default_rng(seed)
    ages = rng.uniform(10, 70, (SOURCES + 1, PEOPLE))
    states = (ages[:, :, None] - 40) / 10
    return _tables((_measured(rng, states[site], site), y) for site, y in enumerate(ages))


CASES: tuple[tuple[str, Callable[[int], Tables]], ...] = (
    ("discriminative-clusters", lost_markers),
    ("kema", clusters_in_own_features),
    ("kema", curve_in_own_features),
    ("kema", line_in_own_features),
    ("kernel-matching", clusters_in_own_features),
)


class Trial(NamedTuple):
    """One method's result at the target site, beside its baseline's.

    An error is the share misclassified, or the mean absolute error.
    """

    baseline: float
    error: float
    claimed: float
    """The mean probability of the predicted class, or the intervals' 90%."""
    right: float


def trial(method: str, tables: Tables) -> Trial:
    """Run one method on one cohort, and score it at the target site.

    Against `pooled`, or if the method needs labels against a linear model of those alone.
    """
    new, given = tables[NEW], LABELS * METHODS[method].needs_labels
    classes = [name for name in CLASSES if name in set(new["outcome"])]
    study = study_of(
        "outcome",
        classes=classes,
        methods=[method] if given else [method, "pooled"],
        own_features=bool(given),
        validation={"labels": given},
        same_units="*",
    )
    hidden = new.assign(outcome=new["outcome"].where(new.index < given))
    predictions = run(study, tables | {NEW: hidden}).predictions
    ours, truth = predictions[predictions["method"] == method], new["outcome"].to_numpy()[given:]
    if given:
        x = scale(new.filter(like="_thickness"))
        alone = LogisticRegression() if classes else RidgeCV(np.logspace(-1, 4, 11))
        baseline = alone.fit(x[:given], new["outcome"][:given]).predict(x[given:])
    else:
        baseline = predictions["prediction"][predictions["method"] == "pooled"]
    found = np.array([baseline, ours["prediction"]])
    if classes:
        wrong = np.mean(found != truth, axis=1)
        return Trial(wrong[0], wrong[1], ours.filter(like="p_").max(axis=1).mean(), 1 - wrong[1])
    errors = np.mean(np.abs(found - truth), axis=1)
    covered = (ours["lower"] <= truth) & (truth <= ours["upper"])
    return Trial(errors[0], errors[1], 0.9, covered.mean())


def main(seeds: int = 20) -> None:
    """Print each method's results over the seeds of its case."""
    row("method", "shift", "baseline's error", "its error", "claimed", "right", f"wins of {seeds}")
    for method, case in CASES:
        trials = [trial(method, case(seed)) for seed in range(seeds)]
        wins = sum(each.error < each.baseline for each in trials)
        row(method, case.__name__.replace("_", " "), *np.mean(trials, axis=0), wins)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
