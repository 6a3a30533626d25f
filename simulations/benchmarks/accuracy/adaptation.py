"""How well `hierarchical` and `bayesian-cca` adapt, on five public sets and federations of them.

python -m benchmarks.accuracy.adaptation [sets] [few_sites] [classes] [site_view] [doubt]
"""

import re
import sys
from collections.abc import Callable
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy.replay import Replay, unlabelled
from benchmarks.accuracy.sets import SETS, federations
from benchmarks.studies import public, row, run, study_of
from multibrain_core.data.sample import Sample
from multibrain_core.methods import bayesian_cca, hierarchical
from multibrain_core.models.base import Model
from multibrain_core.models.generative.offsets import OffsetPrior
from multibrain_core.values import Array

METHODS = ["pooled", "hierarchical", "bayesian-cca"]


@cache
def whole(name: str) -> Replay:
    """The study of age at all sites of a set."""
    return Replay.of(study_of("age", methods=METHODS), public(name))


@cache
def small(name: str) -> list[Replay]:
    """The studies of age in a set's small federations."""
    study = study_of("age", methods=METHODS[:2])
    return [Replay.of(study, tables) for tables in federations(name)]


def ridge_on_log(x: Array, y: Array, new: Array) -> Array:
    """Ridge regression on the log, with its penalty chosen by leaving each person out."""
    return np.exp(RidgeCV(np.logspace(-1, 5, 25)).fit(x, np.log(y)).predict(new))


def kernel_on_log(x: Array, y: Array, new: Array) -> Array:
    """Gaussian kernel ridge on the log, with its width and penalty cross-validated."""
    grid = {"alpha": [0.03, 0.3, 3], "gamma": np.array([0.03, 0.15, 0.75]) / x.shape[1]}
    search = GridSearchCV(
        KernelRidge(kernel="rbf"), grid, cv=KFold(3, shuffle=True, random_state=0)
    )
    centred = TransformedTargetRegressor(search, transformer=StandardScaler())
    return np.exp(centred.fit(x, np.log(y)).predict(new))


def _baseline(replay: Replay, fit: Callable[[Array, Array, Array], Array]) -> float:
    found = np.empty((len(replay.y), 1))
    for held_out in (replay.group == group for group in np.unique(replay.group)):
        found[held_out, 0] = fit(replay.x[~held_out], replay.y[~held_out], replay.x[held_out])
    return replay.ratio(found)


def _ratio(replay: Replay, method: str) -> float:
    return replay.results.methods[method].loss / replay.results.methods["pooled"].loss


def _coverages(replay: Replay, method: str) -> list[float]:
    return [site.coverage or 0 for site in replay.results.methods[method].sites.values()]


def sets() -> None:
    """Print each method's error over `pooled`'s, and its intervals' coverage, on each set."""
    studies = list(map(whole, SETS))
    row("", *SETS.values(), "geometric mean")
    row("pooled, years", *(each.results.methods["pooled"].loss for each in studies))
    for fit in (ridge_on_log, kernel_on_log):
        ratios = [_baseline(each, fit) for each in studies]
        row(fit.__name__, *ratios, gmean(ratios))
    for method in METHODS[1:]:
        ratios = [_ratio(each, method) for each in studies]
        row(method, *ratios, gmean(ratios))
    for method in METHODS:
        row(f"{method} covers", *(each.results.methods[method].coverage for each in studies))
        sites = [np.array(_coverages(each, method)) for each in studies]
        row("sites under 75%", *(f"{np.sum(each < 0.75)} of {len(each)}" for each in sites))


def few_sites() -> None:
    """Print the same over federations of 3 to 6 sites."""
    row("", "set", "federations", "mean ratio", "worst", "above 1.10", "covers", "sites under 75%")
    for method in METHODS[:2]:
        for name, title in SETS.items():
            ratios = np.array([_ratio(each, method) for each in small(name)])
            covers = np.mean([each.results.methods[method].coverage or 0 for each in small(name)])
            sites = np.concatenate([_coverages(each, method) for each in small(name)])
            poor = f"{np.sum(sites < 0.75)} of {len(sites)}"
            losing = np.sum(ratios > 1.1)
            row(method, title, len(ratios), ratios.mean(), ratios.max(), losing, covers, poor)


def classes() -> None:
    """Print the default methods' Brier scores and AUC, for autism from connectivity and for sex."""
    row("data", "method", "Brier", "over the best", "AUC")
    for name, study in {
        "connectivity": study_of("diagnosis", classes=["control", "autism"], features=["fc_*"]),
        "fcon1000": study_of("sex", classes=[0, 1]),
    }.items():
        methods = run(study, public(name)).outcome.results.ranked
        best = min(scores.loss for scores in methods.values())
        for method, scores in methods.items():
            row(name, method, scores.brier, scores.loss / best, scores.auc)


def _due_to_site(replay: Replay, adapted: bool) -> float:
    """The share of held-out coordinates' variance that the site explains beyond age.

    Each fold has its own factors, so this is the mean of the folds that hold out several sites.
    """
    coordinates: dict[int, list[pd.DataFrame]] = {}
    for rows, sample, model in replay.held_out(bayesian_cca.fit):
        at_site = model.adapt(unlabelled(sample)) if adapted else model
        frame = pd.DataFrame(at_site.coordinates(sample.x), np.flatnonzero(rows))
        coordinates.setdefault(replay.group[rows][0], []).append(frame)
    shares = []
    for frame in (pd.concat(sites) for sites in coordinates.values() if len(sites) > 1):
        age = np.vander(np.log(replay.y[frame.index]), 3)
        both = np.hstack([age, pd.get_dummies(replay.site[frame.index])])
        left = [np.sum((frame.values - d @ np.linalg.lstsq(d, frame)[0]) ** 2) for d in (age, both)]
        shares.append(1 - left[1] / left[0])
    return float(np.mean(shares)) if shares else np.nan


def site_view() -> None:
    """Print `bayesian-cca`'s error without its site view, and how its coordinates tell sites."""
    studies = list(map(whole, SETS))
    row("", *SETS.values(), "geometric mean")
    ratios = [_ratio(each, "bayesian-cca") for each in studies]
    row("error over pooled's", *ratios, gmean(ratios))

    def none(noise: object, offsets: Array, width: float) -> OffsetPrior:
        return OffsetPrior(variances=np.full(offsets.shape[1], 1e-6), factors=0 * offsets)

    # Without offsets there is also none to be called odd.
    with (
        patch.object(OffsetPrior, "of", none),
        patch.object(OffsetPrior, "oddness", return_value=1),
    ):
        ratios = [each.ratio(each.predictions(bayesian_cca.fit)) for each in studies]
    row("without the site view", *ratios, gmean(ratios))
    for title, adapted in {"site's share, unadapted": False, "adapted": True}.items():
        row(title, *(_due_to_site(each, adapted) for each in studies))


def _doubt(model: Model, sample: Sample, rng: np.random.Generator) -> dict[str, float]:
    """Whether a site is told of doubt, how far off it is, and how far with the labels asked for."""

    def adapted(site: Sample) -> tuple[Array, list[str]]:
        at_site = model.adapt(site)
        asked = re.findall(r"About (\d+) more labels", " ".join(at_site.remarks(site)))
        return at_site.predict(site.x)[:, 0] - sample.y, asked

    errors, asked = adapted(unlabelled(sample))
    found = {"told": bool(asked), "years off": abs(errors.mean())}
    if asked and 2 * (labels := int(asked[0])) <= len(sample):
        given, rest = np.split(rng.permutation(len(sample)), [labels])
        after, again = adapted(sample.with_labels(given))
        found |= {"labels": labels, "before": abs(errors[rest].mean())}
        found |= {"after": abs(after[rest].mean()), "told again": bool(again)}
    return found


def doubt() -> None:
    """Print the mean error of the sites that `hierarchical` tells of doubt, and of the others."""
    rng = np.random.default_rng(0)
    sites = pd.DataFrame(
        {"set": name, "small": replay is not whole(name)} | _doubt(model, sample, rng)
        for name in SETS
        for replay in (whole(name), *small(name))
        for _, sample, model in replay.held_out(hierarchical.fit)
    )
    for by in (["told"], ["small", "told"], ["set", "told"]):
        each = sites.astype({"told again": float}).groupby(by)
        means = each.mean(numeric_only=True).assign(sites=each.size(), given=each["after"].count())
        print(means.round(2).to_string())


if __name__ == "__main__":
    for part in (sets, few_sites, classes, site_view, doubt):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
