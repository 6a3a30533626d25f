"""Recommend a method, and say when the evidence does not tell methods apart."""

from itertools import combinations

import numpy as np
from scipy.stats import t

from multibrain_server.results import CONFIDENCE, Difference, Interval, Verdict
from multibrain_server.scoring import Scored


def difference(scored: Scored, method: str, against: str) -> Difference:
    """Paired over people, and over sites.

    A difference is clear if it holds for other people at these sites, and either holds for other
    sites or is seen at every one: a few sites alone can never reach significance.
    """
    first, second = scored.methods[method], scored.methods[against]
    people = np.array([scores.people for scores in first.sites.values()], dtype=float)
    by_site = np.array([first.sites[site].loss - second.sites[site].loss for site in first.sites])
    total, estimate = people.sum(), first.loss - second.loss

    contrast = np.array([(name == method) - (name == against) for name in scored.methods])
    variance = max(contrast @ scored.products @ contrast / total - estimate**2, 0) / (total - 1)
    over_people = _interval(estimate, variance, total - 1)
    over_sites = None
    if len(people) > 1:
        # Cluster-robust, corrected for large sites' pull on the estimate (Bell and McCaffrey).
        shares = people / total
        variance = np.sum((shares * (by_site - estimate)) ** 2 / (1 - shares))
        over_sites = _interval(estimate, variance, max(1 / np.sum(shares**2) - 1, 1))
    everywhere = bool(np.all(by_site * estimate > 0))
    return Difference(
        method=method,
        against=against,
        estimate=estimate,
        over_people=over_people,
        over_sites=over_sites,
        clear=_excludes_zero(over_people) and (everywhere or _excludes_zero(over_sites)),
    )


def judge(scored: Scored, primary: str | None) -> tuple[Verdict, tuple[Difference, ...]]:
    """The verdict on the primary method, or else on the best, and all paired differences."""
    finished = [name for name, result in scored.methods.items() if result.failure is None]
    ranked = sorted(finished, key=lambda name: scored.methods[name].loss)
    differences = tuple(
        difference(scored, worse, better) for better, worse in combinations(ranked, 2)
    )
    named = primary in ranked
    method = primary if primary and named else ranked[0]
    beaten = [d.method for d in differences if d.against == method and d.clear]
    better = tuple(d.against for d in differences if d.method == method and d.clear)
    close = tuple(name for name in ranked if name not in (method, *beaten, *better))

    if named:
        outcome = "clearly beats" if "mean" in beaten else "does not clearly beat"
        sentences = [f"{method}, the method named beforehand, {outcome} mean."]
        if better:
            sentences.append(f"Held-out people were predicted clearly better by {_and(better)}.")
    elif "mean" in beaten:
        sentences = [
            f"Use {method}: it did best on held-out people, and clearly beats mean.",
            "It was picked after seeing the scores, which flatters its own a little.",
        ]
    else:
        sentences = [
            "No method clearly beats mean, which ignores the scans: "
            "these data do not show that the target can be predicted."
        ]
    if "mean" in beaten and close:
        sentences.insert(1, f"Its difference from {_and(close)} is within noise.")
    if "mean" in beaten and "covariates" in ranked and "covariates" not in beaten:
        sentences.append("The scans add nothing clear to the covariates and confounds alone.")
    verdict = Verdict(
        method=method if named or "mean" in beaten else "mean",
        named_beforehand=named,
        beats_mean="mean" in beaten,
        within_noise=close,
        sentence=" ".join(sentences),
    )
    return verdict, differences


def _interval(estimate: float, variance: float, freedom: float) -> Interval:
    half = t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variance)
    return estimate - half, estimate + half


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] * interval[1] > 0


def _and(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
