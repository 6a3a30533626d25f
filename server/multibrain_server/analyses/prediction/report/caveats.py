"""What a reader must be told beside the methods' scores."""

from collections.abc import Iterator

from multibrain_server.analyses.prediction.results import PredictionResults

TELLING_SHARE, TELLING_P = 0.05, 0.01
"""Site and scanner are said to predict the target if they explain this much, this surely."""


def caveats(results: PredictionResults) -> Iterator[str]:
    """Why the scores may mislead, and which methods have none."""
    study, confounding = results.study, results.confounding
    if results.validation == "within sites":
        yield (
            "The sites were too few or too uneven to hold out whole, so people were held out "
            "within sites. Expect larger errors at a new site."
        )
    for name, method in results.methods.items():
        if method.failure:
            yield f"{name} failed: {method.failure}."
    if confounding.share >= TELLING_SHARE and confounding.p < TELLING_P:
        yield (
            f"Site and scanner alone predict {study.target}: they explain {confounding.share:.0%} "
            f"of its variance. {'AUC' if study.classes else 'r'} is taken within scanners, and "
            "gains nothing from this; the other scores can."
        )
    yield from _one_class_sites(results)


def _one_class_sites(results: PredictionResults) -> Iterator[str]:
    for name, site in results.sites.items():
        counts = site.demographics and site.demographics.levels.get(results.study.target)
        present = [level for level, count in (counts or {}).items() if count]
        if len(present) == 1:
            yield f"Everyone at {name} is in class {present[0]}, so it has no AUC."
