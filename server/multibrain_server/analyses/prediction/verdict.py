"""Recommend a method, and say when the evidence does not tell methods apart."""

from itertools import combinations

import numpy as np
from scipy.stats import norm, t

from multibrain_core.models.metrics import Scores
from multibrain_server.analyses.prediction.results import Difference, Verdict
from multibrain_server.analyses.prediction.scoring import Scored
from multibrain_server.results import CONFIDENCE, Interval

BASELINES = ("mean", "covariates")


def difference(scored: Scored, method: str, against: str) -> Difference:
    """One method's loss minus another's. It is clear if it is so over people and over sites."""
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
        # Sites' errors are not independent, as one's people trained the others' models. After
        # Nadeau and Bengio, add the ratio of held-out to training data.
        variance *= 1 + 1 / (scored.folds - 1)
        over_sites = _interval(estimate, variance, max(1 / np.sum(shares**2) - 1, 1))
    return Difference(
        method=method,
        against=against,
        estimate=estimate,
        over_people=over_people,
        over_sites=over_sites,
        clear=_excludes_zero(over_people) and _excludes_zero(over_sites),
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
    leads = {d.method: d for d in differences if d.against == method}
    better = tuple(d.against for d in differences if d.method == method and d.clear)
    beaten = [name for name, lead in leads.items() if lead.clear]
    close = tuple(name for name in ranked if name not in (method, *beaten, *better))
    over_mean = leads.get("mean")
    if not _ranks_people(scored.methods[method]):
        over_mean = None
    beats_mean = _leads_here(over_mean)
    scans_add = "covariates" not in ranked or _leads_here(leads.get("covariates"))

    if named:
        sentences = [f"{method}, the method named beforehand, {_against_mean(over_mean)}."]
    elif beats_mean:
        sentences = [
            f"Use {method}: it did best on held-out people, and {_against_mean(leads['mean'])}."
        ]
    else:
        sentences = [
            "No method clearly beats mean, which ignores the scans: "
            "these data do not show that the target can be predicted."
        ]
    if better:
        sentences.append(f"Held-out people were predicted clearly better by {_and(better)}.")
    if beats_mean and (rivals := tuple(name for name in close if name not in BASELINES)):
        sentences.append(
            f"Its difference from {_and(rivals)} is within noise."
            if differences[0].over_sites
            else f"One site cannot show how it compares with {_and(rivals)} elsewhere."
        )
    if beats_mean and not scans_add:
        sentences.append("The scans add nothing clear to the covariates and confounds alone.")
    if beats_mean and not named:
        sentences.append("It was picked after seeing the scores, which flatters its own a little.")
    verdict = Verdict(
        method=method if named or beats_mean else "mean",
        named_beforehand=named,
        beats_mean=beats_mean,
        scans_add=scans_add,
        within_noise=close,
        sentence=" ".join(sentences),
    )
    return verdict, differences


def _leads_here(lead: Difference | None) -> bool:
    return lead is not None and _excludes_zero(lead.over_people)


def _ranks_people(scores: Scores) -> bool:
    """Whether it beats chance within scanners. A lucky guess at a few sites' rates does not.

    By chance r has a variance of 1/N, and the AUC of even classes 1/3N.
    """
    gain = scores.r if scores.auc is None else np.sqrt(3) * (scores.auc - 0.5)
    if gain is None or scores.people is None:
        return True
    return bool(gain * np.sqrt(scores.people) > norm.ppf((1 + CONFIDENCE) / 2))


def _against_mean(lead: Difference | None) -> str:
    if lead and lead.clear:
        return "clearly beats mean"
    if _leads_here(lead):
        return "beats mean here, though the sites are too few or varied to promise that elsewhere"
    return "does not clearly beat mean"


def _interval(estimate: float, variance: float, freedom: float) -> Interval:
    half = t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variance)
    return estimate - half, estimate + half


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] * interval[1] > 0


def _and(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
