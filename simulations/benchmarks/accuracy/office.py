"""Accuracy on the 12 pairs of Office-Caltech10, the usual benchmark of domain adaptation.

python -m benchmarks.accuracy.office [METHOD ...]

A study of the source domain alone gives the model, which is then applied at each other domain.
"""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.linear_model import LogisticRegression

from benchmarks.samples import sample_of
from benchmarks.studies import row, run
from multibrain_client.prediction.predicting import predict_site
from multibrain_client.reading import read_frame
from multibrain_core.data.kernels import squared_distances
from multibrain_core.data.sample import Target
from multibrain_core.errors import InputError
from multibrain_core.methods.geometric.discriminative_clusters import DiscriminativeClusters
from multibrain_core.methods.geometric.kernel_matching import KernelMatching, SourceKernel
from multibrain_core.methods.geometric.prototypes import Points
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.privacy.policy import OPEN, Policy
from multibrain_core.statistics.sums.prototypes import partition
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices, Mask

DOMAINS = {"C": "caltech10", "A": "amazon", "W": "webcam", "D": "dslr"}
PAIRS = list(permutations(DOMAINS, 2))
PUBLISHED = (23.7, 25.8, 25.5, 26.0, 29.8, 25.5, 19.9, 23.0, 59.2, 26.3, 28.5, 63.4)
"""The nearest neighbour's accuracy, in the order of `PAIRS`."""

CLASSES = tuple(f"object{number}" for number in range(10))
LABELS_PER_CLASS = 3
DRAWS = 3
COMPARED = ("discriminative-clusters", "kema", "kernel-matching")

Classifier = Callable[[str, str, Mask], Indices | None]
"""(source, target, the target's rows whose labels are given) ↦ classes, or None if refused."""


@cache
def domain(letter: str) -> tuple[Array, Indices]:
    """One domain's features and classes. Rows are divided by their sums, then standardised."""
    file = loadmat(Path(os.environ["MULTIBRAIN_DATA"], "office_caltech", f"{DOMAINS[letter]}.mat"))
    x = file["fts"] / file["fts"].sum(axis=1, keepdims=True)
    return (x - x.mean(axis=0)) / x.std(axis=0), file["labels"].ravel().astype(int) - 1


def table(letter: str, given: Mask | bool) -> pd.DataFrame:
    """One domain as a site's table, with only the given labels."""
    x, y = domain(letter)
    people = {
        "subject": [f"{letter}{number:04}" for number in range(len(x))],
        "object": pd.Series(np.array(CLASSES)[y]).where(np.broadcast_to(given, len(y))),
    }
    words = pd.DataFrame(x, columns=[f"word{number:03}" for number in range(x.shape[1])])
    return pd.concat([pd.DataFrame(people), words], axis=1)


def nearest_neighbour(source: str, target: str, given: Mask) -> Indices:
    """The target domain's classes by the nearest labelled row."""
    x, y = domain(source)
    return y[squared_distances(domain(target)[0], x).argmin(axis=1)]


def labels_alone(source: str, target: str, given: Mask) -> Indices:
    """The target domain's classes by logistic regression on its given labels alone."""
    x, y = domain(target)
    return LogisticRegression().fit(x[given], y[given]).predict(x)


@cache
def trained(method: str, policy: Policy, source: str) -> ModelFile | None:
    """The model from a study of the source domain, or None if that is refused."""
    settings: dict[str, Any] = {"target": "object", "classes": CLASSES, "features": "word*"}
    if METHODS[method].needs_labels:
        labels = LABELS_PER_CLASS * len(CLASSES)
        settings |= {"own_features": True, "validation": {"labels": labels}}
    study = Study(**settings, release="exact", methods=(method,))
    try:
        return run(study, {source: table(source, True)}, policy).model(method)
    except InputError as error:
        print(f"{source} as the source: {error}", file=sys.stderr)
        return None


def equidistant(model: KernelMatching) -> KernelMatching:
    """The model with a source that says nothing: one prototype a class, all equally far apart."""
    identity = np.eye(len(model.rates))
    return model.replace(sources=(SourceKernel.of(1 - identity, identity, model.rates),))


def renamed(model: KernelMatching) -> KernelMatching:
    """The model with each source class under the next one's name: as many prototypes, misplaced."""
    sources = tuple(
        source.replace(
            classes=np.roll(source.classes, 1, axis=1), centres=np.roll(source.centres, 1, axis=0)
        )
        for source in model.sources
        if isinstance(source, SourceKernel)
    )
    return model.replace(sources=sources)


def federated(
    method: str, policy: Policy, change: Callable[[Any], Any] = lambda model: model
) -> Classifier:
    """A classifier that adapts the source domain's model, after any change to it."""

    def classify(source: str, target: str, given: Mask) -> Indices | None:
        if (file := trained(method, policy, source)) is None:
            return None
        file = file.replace(fitted=file.fitted.replace(model=change(file.fitted.model)))
        records = read_frame(table(target, given), file.study, target)
        return predict_site(file, records).predictions.argmax(axis=1)

    return classify


def cells_of_ten(source: str, target: str, given: Mask) -> Indices:
    """`discriminative-clusters` on the default policy's cells, outside a study and its groups.

    A class of under ten then has no prototype, where a study would refuse to start.
    """
    (x, y), (new, _) = domain(source), domain(target)
    sample = sample_of(source, Target(classes=CLASSES), x, y.astype(float))
    cells = [cell for stratum in partition(sample) for cell in stratum]
    present, classes = np.unique([y[cell[0]] for cell in cells], return_inverse=True)
    points = Points(
        people=np.array([len(cell) for cell in cells]),
        classes=np.eye(len(present))[classes],
        means=np.array([x[cell].mean(axis=0) for cell in cells]),
        within=np.cov(np.vstack([x[cell] - x[cell].mean(axis=0) for cell in cells]).T),
    )
    unlabelled = sample_of(
        target, Target(classes=CLASSES[: len(present)]), new, np.full(len(new), np.nan)
    )
    return present[DiscriminativeClusters.of(points).adapt(unlabelled).predict(new).argmax(axis=1)]


def draws(target: str, labelled: bool) -> Iterator[Mask]:
    """The seeded choices of which target rows give their labels."""
    y = domain(target)[1]
    if not labelled:
        yield np.zeros(len(y), dtype=bool)
        return
    for rng in map(np.random.default_rng, range(DRAWS)):
        chosen = [rng.permutation(np.flatnonzero(y == c))[:LABELS_PER_CLASS] for c in set(y)]
        yield np.isin(np.arange(len(y)), chosen)


def accuracies(classify: Classifier, labelled: bool = False) -> Array:
    """For each pair, the percentage right among the rows without a given label."""

    def accuracy(source: str, target: str, given: Mask) -> float:
        found = classify(source, target, given)
        return np.nan if found is None else 100 * np.mean((found == domain(target)[1])[~given])

    return np.array([np.mean([accuracy(s, t, g) for g in draws(t, labelled)]) for s, t in PAIRS])


def show(name: str, cells: Array) -> None:
    """Print one line of accuracies, with their means."""
    numbers = (*cells, cells[:6].mean(), cells.mean())
    row(name, *("–" if np.isnan(number) else f"{number:.1f}" for number in numbers))


def main() -> None:
    """Print the accuracies of the baselines and of each method."""
    row("", *(f"{source}→{target}" for source, target in PAIRS), "from C, A", "mean")
    show("nearest neighbour, published", np.array(PUBLISHED))
    show("nearest neighbour", accuracies(nearest_neighbour))
    show("3 labels a class alone", accuracies(labels_alone, labelled=True))
    for method in sys.argv[1:] or COMPARED:
        for name, policy in ("open", OPEN), ("default", Policy()):
            cells = accuracies(federated(method, policy), METHODS[method].needs_labels)
            show(f"{method}, {name}", cells)
        if method == "kernel-matching":
            for change in equidistant, renamed:
                cells = accuracies(federated(method, Policy(), change), labelled=True)
                show(f"{method}, default, {change.__name__} classes", cells)
        if not METHODS[method].needs_labels:
            show(f"{method}, cells of ten", accuracies(cells_of_ten))


if __name__ == "__main__":
    main()
