"""The tables of a study of prediction, unrounded and with one observation a row."""

from collections.abc import Iterator

from multibrain_server.analyses.prediction.report.comparison import recall, score, score_names
from multibrain_server.analyses.prediction.results import HeldOutScores, PredictionResults
from multibrain_server.report.cells import WITHHELD
from multibrain_server.report.tables import Row


def scores(results: PredictionResults) -> Iterator[Row]:
    """Each method's held-out scores, best first, or why it failed."""
    for name, method in (results.ranked | results.methods).items():
        cells = _scores(results, method)
        if method.failure:
            cells = dict.fromkeys(cells)
        intervals = _interval(results, method, "people") | _interval(results, method, "sites")
        yield {
            "method": name,
            **cells,
            "sha256": method.sha256,
            "failure": method.failure,
            **intervals,
        }


def scores_by_site(results: PredictionResults) -> Iterator[Row]:
    """Each method's held-out scores at each source."""
    for name, method in results.ranked.items():
        for site, own in method.sites.items():
            yield {
                "method": name,
                "site": site,
                **_scores(results, own),
                **_interval(results, own, "people"),
            }


def _interval(results: PredictionResults, scores: HeldOutScores, over: str) -> Row:
    name = score_names(results)[1]
    ends = scores.discrimination and getattr(scores.discrimination, f"over_{over}")
    lower, upper = (
        ends or [WITHHELD if score(scores, name) == WITHHELD and scores.people else None] * 2
    )
    return {f"{name}_{over}_lower": lower, f"{name}_{over}_upper": upper}


def _scores(results: PredictionResults, scores: HeldOutScores) -> Row:
    row: Row = {"people": scores.people}
    row |= {name: score(scores, name) for name in score_names(results)}
    if len(classes := results.study.classes) > 2:
        row |= {f"recall_{level}": recall(scores, level) for level in classes}
    return row


def differences(results: PredictionResults) -> Iterator[Row]:
    """The paired difference in loss of every two methods."""
    for each in results.differences:
        lower, upper = each.over_sites or (None, None)
        yield {
            "method": each.method,
            "against": each.against,
            "score": score_names(results)[0],
            "difference": each.estimate,
            "people_lower": each.over_people[0],
            "people_upper": each.over_people[1],
            "sites_lower": lower,
            "sites_upper": upper,
            "clear": each.clear,
        }


def roc(results: PredictionResults) -> Iterator[Row]:
    """The points of each method's ROC curves."""
    for name, method in results.ranked.items():
        for level, curve in method.roc.items():
            for sensitivity, specificity in zip(curve.sensitivity, curve.specificity, strict=True):
                point = {"sensitivity": sensitivity, "specificity": specificity}
                yield {"method": name, "class": level, **point}


def calibration(results: PredictionResults) -> Iterator[Row]:
    """How well each method's probabilities of each class are calibrated."""
    for name, method in results.ranked.items():
        for level, own in method.calibration.items():
            yield {"method": name, "class": level, **dict(own)}


def effects(results: PredictionResults) -> Iterator[Row]:
    """Each feature's adjusted effect."""
    return (dict(effect) for effect in results.effects)


def site_differences(results: PredictionResults) -> Iterator[Row]:
    """Each site's two-sample test, before and after harmonisation."""
    if found := results.site_differences:
        for stage, tests in {"before": found.before, "after": found.after}.items():
            for site, test in tests.items():
                yield {"site": site, "stage": stage, **dict(test)}


TABLES = (scores, scores_by_site, differences, roc, calibration, effects, site_differences)
