"""Recommend a method, and say when the evidence does not tell methods apart."""

import numpy as np
from scipy.stats import t

from multibrain_server.results import Difference, Interval, Verdict
from multibrain_server.scoring import Scored

CONFIDENCE = 0.95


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


def judge(scored: Scored) -> tuple[Verdict, tuple[Difference, ...]]:
    """The verdict, and every other method's difference from the best."""
    finished = [name for name, result in scored.methods.items() if result.failure is None]
    best, *others = sorted(finished, key=lambda name: scored.methods[name].loss)
    differences = tuple(difference(scored, other, best) for other in others)
    close = tuple(d.method for d in differences if not d.clear)
    beats_mean = best != "mean" and "mean" not in close
    if not beats_mean:
        sentence = (
            "No method clearly beats mean, which ignores the scans: "
            "these data do not show that the target can be predicted."
        )
    elif close:
        sentence = (
            f"Use {best}: it did best on held-out people and clearly beats mean. "
            f"Its lead over {_and(close)} is within noise."
        )
    else:
        sentence = f"Use {best}: on held-out people it clearly beats every other method."
    method = best if beats_mean else "mean"
    verdict = Verdict(method=method, beats_mean=beats_mean, within_noise=close, sentence=sentence)
    return verdict, differences


def _interval(estimate: float, variance: float, freedom: float) -> Interval:
    half = t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variance)
    return estimate - half, estimate + half


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] * interval[1] > 0


def _and(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
