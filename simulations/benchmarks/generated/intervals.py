"""How often the 95% intervals of the AUC and of r cover the truth, on generated scores."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from multibrain_core.statistics.reporting.validation import Agreement, Separation
from multibrain_server.analyses.prediction.discrimination import discrimination

SITES = {"1 of 40": [40], "3 of 60": [60] * 3, "12 of 30 to 140": list(range(30, 150, 10))}


def _separation(rng: np.random.Generator, n: int, effect: float, classes: int) -> Separation:
    rates = rng.dirichlet(np.full(classes, 4))
    counts = 3 + rng.multinomial(n - 3 * classes, rates)
    members = np.repeat(np.eye(classes), counts, axis=0)
    ranks = rankdata(softmax(effect * members + rng.normal(size=members.shape), axis=1), axis=0)
    aucs = (np.sum(ranks * members, axis=0) - counts * (counts + 1) / 2) / (counts * (n - counts))
    ranked = members.sum(axis=0)
    return Separation(ranked, np.zeros((1, classes)), ranked, np.array([n * aucs.mean()]))


def _agreement(rng: np.random.Generator, n: int, effect: float, skewed: bool) -> Agreement:
    y = rng.gamma(2, 0.5**0.5, n) if skewed else rng.normal(size=n)
    predicted = effect * y + rng.normal(size=n)
    y, predicted = y - y.mean(), predicted - predicted.mean()
    products, squares = np.array([predicted @ y]), np.array([predicted @ predicted])
    return Agreement(np.zeros(1), np.zeros(1), products, squares, y @ y)


def coverage(kind: str, sizes: list[int], effect: float, spread: float, repeats: int) -> float:
    """The share of intervals that hold the estimates' mean: over sites if their effects spread."""
    rng, estimates, intervals = np.random.default_rng(0), [], []
    for _ in range(repeats):
        effects = zip(sizes, rng.normal(effect, spread, len(sizes)), strict=True)
        sites: list[Separation] | list[Agreement]
        if kind.startswith("AUC"):
            sites = [_separation(rng, n, e, 3 if "three" in kind else 2) for n, e in effects]
            estimate = sum(site.auc[0] for site in sites) / sum(sizes)
        else:
            sites = [_agreement(rng, n, e, "skewed" in kind) for n, e in effects]
            *_, products, squares, true = (sum(each) for each in zip(*sites, strict=True))
            estimate = (products / np.sqrt(squares * true))[0]
        found = discrimination(0, estimate, sites, sizes, folds=3)
        assert found is not None
        estimates.append(estimate)
        intervals.append(found.over_sites if spread else found.over_people)
    lower, upper = np.transpose(np.array(intervals))
    return float(np.mean((lower <= np.mean(estimates)) & (np.mean(estimates) <= upper)))


def rows() -> Iterator[str]:
    """For each score, the least and greatest coverage over the federations and effects."""
    yield "| Score | Over people | Over sites |\n|---|---|---|"
    for kind in ("AUC", "AUC, three classes", "r", "r, skewed target"):
        cells = []
        for spread in (0, 0.3):
            sites = [sizes for sizes in SITES.values() if len(sizes) > 1 or not spread]
            shares = [coverage(kind, s, e, spread, 400) for s in sites for e in (0, 0.6, 1.5)]
            cells.append(f"{min(shares):.0%} to {max(shares):.0%}")
        yield f"| {kind} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print(*rows(), sep="\n")
