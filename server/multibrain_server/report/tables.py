"""The tables of a paper, unrounded and with one observation a row."""

from collections.abc import Callable, Iterator

from multibrain_core.models.metrics import Scores
from multibrain_server.report import people
from multibrain_server.report.cells import WITHHELD, Cell
from multibrain_server.report.comparison import recall, score, score_names
from multibrain_server.results import Results

Row = dict[str, Cell]


def scores(results: Results) -> Iterator[Row]:
    for name, method in (results.ranked | results.methods).items():
        cells = _scores(results, method)
        if method.failure:
            cells = dict.fromkeys(cells)
        yield {"method": name, **cells, "sha256": method.sha256, "failure": method.failure}


def scores_by_site(results: Results) -> Iterator[Row]:
    for name, method in results.ranked.items():
        for site, own in method.sites.items():
            yield {"method": name, "site": site, **_scores(results, own)}


def _scores(results: Results, scores: Scores) -> Row:
    row: Row = {"people": scores.people}
    row |= {name: score(scores, name) for name in score_names(results)}
    if len(classes := results.study.classes) > 2:
        row |= {f"recall_{level}": recall(scores, level) for level in classes}
    return row


def differences(results: Results) -> Iterator[Row]:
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


def demographics(results: Results) -> Iterator[Row]:
    for name, site in results.sites.items():
        if not (own := site.demographics):
            continue
        blank: Row = {"site": name} | dict.fromkeys(("variable", "level", "people", "mean", "sd"))
        for variable, spread in own.numbers.items():
            cells = dict(spread) if spread else {"mean": WITHHELD, "sd": WITHHELD}
            yield blank | {"variable": variable, "people": site.people, **cells}
        for variable, counts in own.levels.items():
            if counts is None:
                yield blank | {"variable": variable, "people": WITHHELD}
            for level, count in (counts or {}).items():
                yield blank | {"variable": variable, "level": level, "people": count}


def flow(results: Results) -> Iterator[Row]:
    reasons = people.reasons_left_out(results)
    for name, site in results.sites.items():
        for step, count in people.flow(site, reasons).items():
            yield {"site": name, "role": site.role, "step": step, "count": count}


def roc(results: Results) -> Iterator[Row]:
    for name, method in results.ranked.items():
        for level, curve in method.roc.items():
            for sensitivity, specificity in zip(curve.sensitivity, curve.specificity, strict=True):
                point = {"sensitivity": sensitivity, "specificity": specificity}
                yield {"method": name, "class": level, **point}


def calibration(results: Results) -> Iterator[Row]:
    for name, method in results.ranked.items():
        for level, own in method.calibration.items():
            yield {"method": name, "class": level, **dict(own)}


def effects(results: Results) -> Iterator[Row]:
    return (dict(effect) for effect in results.effects)


def site_differences(results: Results) -> Iterator[Row]:
    if found := results.site_differences:
        for stage, tests in {"before": found.before, "after": found.after}.items():
            for site, test in tests.items():
                yield {"site": site, "stage": stage, **dict(test)}


TABLES: dict[str, Callable[[Results], Iterator[Row]]] = {
    table.__name__: table
    for table in (
        scores,
        scores_by_site,
        differences,
        demographics,
        flow,
        roc,
        calibration,
        effects,
        site_differences,
    )
}
