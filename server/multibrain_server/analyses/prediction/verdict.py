"""Recommend a method, and say when the evidence does not tell methods apart."""

from itertools import combinations

import numpy as np
from scipy.special import ndtri, stdtrit

from multibrain_server.analyses.prediction.results import Difference, MethodResult, Verdict
from multibrain_server.analyses.prediction.scoring import Scored
from multibrain_server.report.cells import fixed, prose, span
from multibrain_server.results import CONFIDENCE, Interval

BASELINES = ("mean", "covariates")

REFITTED = 2
"""Folds train each other's models, which doubles a score's variance under chance.

A chance likeness of two people in different folds counts once for each of them. This matters where
the score is the only evidence, with no gain in loss beside it.
"""


def difference(scored: Scored, method: str, against: str) -> Difference:
    """One method's loss minus another's. It is clear if it is so over people and over sites."""
    first, second = scored.methods[method], scored.methods[against]
    people = np.array([scores.people for scores in first.sites.values()], dtype=float)
    by_site = np.array([first.sites[site].loss - second.sites[site].loss for site in first.sites])
    total, estimate = first.people or people.sum(), first.loss - second.loss

    contrast = np.array([(name == method) - (name == against) for name in scored.methods])
    variance = max(contrast @ scored.products @ contrast / total - estimate**2, 0) / (total - 1)
    noise = 0 if scored.noise is None else contrast @ scored.noise @ contrast
    over_people = _interval(estimate, variance + noise, total - 1)
    share = noise and noise / (variance + noise)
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
        noise=share,
    )


def judge(scored: Scored, primary: str | None) -> tuple[Verdict, tuple[Difference, ...]]:
    """The verdict on the primary method, or else on the best, and all paired differences."""
    finished = [name for name, result in scored.methods.items() if result.failure is None]
    ranked = sorted(finished, key=lambda name: scored.methods[name].loss)
    differences = tuple(
        difference(scored, worse, better) for better, worse in combinations(ranked, 2)
    )
    leads = {(d.against, d.method): d for d in differences}
    scans = [name for name in ranked if name not in BASELINES]
    discriminating = [name for name in scans if _above_chance(scored.methods[name], REFITTED)]

    def beats_mean(name: str) -> bool:
        scores = scored.methods[name]
        ranks = scores.discrimination is None or _above_chance(scores)
        return ranks and _leads_here(leads.get((name, "mean")))

    named = primary in ranked
    if primary and named:
        method = primary
    else:
        method = ranked[0] if beats_mean(ranked[0]) or not discriminating else discriminating[0]
    beats = beats_mean(method)
    discriminates = _above_chance(scored.methods[method]) if beats else method in discriminating
    better = [d.against for d in differences if d.method == method and d.clear]
    beaten = [d.method for d in differences if d.against == method and d.clear]
    close = tuple(name for name in ranked if name not in (method, *beaten, *better))
    scans_add = "covariates" not in ranked or _leads_here(leads.get((method, "covariates")))

    subject = f"{method}, the method named beforehand," if named else method
    if beats:
        against = _against_mean(leads[method, "mean"], by_site=scored.noise is None)
        best = (
            f"Use {method}: it did best on held-out people, and" if method == ranked[0] else method
        )
        sentences = [f"{subject if named else best} {against}."]
    elif discriminates:
        sentences = [f"{subject} {_only_discriminates(scored.methods[method])}"]
    elif named:
        sentences = [f"{subject} does not clearly beat mean."]
    elif not scans:
        sentences = []
    else:
        sentences = [
            "No method clearly beats mean, which ignores the scans: "
            "these data do not show that the target can be predicted."
        ]
    if better:
        sentences.append(f"Held-out people were predicted clearly better by {prose(better)}.")
    if beats and (rivals := [name for name in close if name not in BASELINES]):
        sentences.append(
            f"Its difference from {prose(rivals)} is within noise."
            if differences[0].over_sites
            else f"Without scores by site, it cannot be set above {prose(rivals)}."
            if scored.noise is not None
            else f"One site cannot show how it compares with {prose(rivals)} elsewhere."
        )
    if not scans:
        sentences.append("No method that uses the scans finished, so their worth is not known.")
    elif beats and not scans_add:
        sentences.append("The scans add nothing clear to the covariates and confounds alone.")
    elif discriminates and not beats and "covariates" in ranked:
        alone = scored.methods["covariates"]
        if alone.discrimination:
            sentences.append(f"Without the scans, covariates has {_quoted(alone)}.")
    if (beats or discriminates) and not named:
        sentences.append("It was picked after seeing the scores, which flatters its own a little.")
    verdict = Verdict(
        method=method if named or beats or discriminates else "mean",
        named_beforehand=named,
        beats_mean=beats,
        discriminates=discriminates,
        scans_add=scans_add,
        within_noise=close,
        sentence=" ".join(sentences),
    )
    return verdict, differences


def _leads_here(lead: Difference | None) -> bool:
    return lead is not None and _excludes_zero(lead.over_people)


def _above_chance(scores: MethodResult, widening: float = 1) -> bool:
    """Whether it beats chance within scanners. A lucky guess at a few sites' rates does not."""
    found = scores.discrimination
    return bool(found and found.z > np.sqrt(widening) * ndtri((1 + CONFIDENCE) / 2))


def _against_mean(lead: Difference, by_site: bool) -> str:
    if not by_site:
        return "beats mean at these sites"
    if lead.clear:
        return "clearly beats mean"
    return "beats mean here, though the sites are too few or varied to promise that elsewhere"


def _only_discriminates(scores: MethodResult) -> str:
    """What to say of a method that orders people better than chance, with no gain in loss."""
    if scores.auc is None:
        finding, loss, output = "orders people better than chance", "error", "predicted values"
    else:
        finding, loss, output = "tells the classes apart", "Brier score", "probabilities"
    return (
        f"{finding} within scanners, with {_quoted(scores)}. Its {loss} does not clearly beat "
        f"mean, so use it to rank one scanner's people, and do not rely on its {output} until "
        "they are calibrated with that site's labels."
    )


def _quoted(scores: MethodResult) -> str:
    name, value = ("r", scores.r) if scores.auc is None else ("AUC", scores.auc)
    assert value is not None
    assert scores.discrimination is not None
    ends = span(scores.discrimination.over_people, 2)
    return f"an {name} of {fixed(value, 2)} ({CONFIDENCE:.0%} interval over people {ends})"


def _interval(estimate: float, variance: float, freedom: float) -> Interval:
    half = stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    return estimate - half, estimate + half


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] * interval[1] > 0
