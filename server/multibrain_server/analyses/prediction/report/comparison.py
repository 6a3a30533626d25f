"""Which methods the report puts forward, and how it sets one against another."""

from multibrain_core.models.metrics import Scores
from multibrain_server.analyses.prediction.results import Difference, PredictionResults
from multibrain_server.analyses.prediction.verdict import BASELINES
from multibrain_server.report.cells import WITHHELD, Cell
from multibrain_server.results import Interval

SCORE_LABELS = {
    "mae": "Mean absolute error",
    "r": "r",
    "coverage": "Coverage",
    "width": "Interval width",
    "brier": "Brier score",
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}

BY_CLASS = ("auc", "balanced_accuracy", "sensitivity", "specificity")


def leader(results: PredictionResults) -> str:
    """The method of the verdict or, if that ignores the scans, the best that does not."""
    names = (results.verdict.method, *results.ranked)
    return next((name for name in names if name not in BASELINES), results.verdict.method)


def featured(results: PredictionResults) -> list[str]:
    """The leader and what a reader holds it against. A figure has no room for every method."""
    names = dict.fromkeys((leader(results), "pooled", "covariates", "mean"))
    return [name for name in names if name in results.ranked]


def at_site(results: PredictionResults, site: str) -> list[Scores]:
    """Each method's scores there, in the order of the overall ranking."""
    return [method.sites[site] for method in results.ranked.values()]


def differences(results: PredictionResults) -> dict[tuple[str, str], Difference]:
    """The first method's loss minus the second's, for each pair in both orders."""
    both = [*results.differences, *map(_reversed, results.differences)]
    return {(each.method, each.against): each for each in both}


def against(results: PredictionResults, reference: str) -> dict[str, Difference]:
    """Each other method's loss minus the reference's, best first."""
    pairs = differences(results)
    return {name: pairs[name, reference] for name in results.ranked if name != reference}


def gains(results: PredictionResults) -> dict[str, Difference]:
    """How much less loss each method of the scans has than the covariates alone."""
    if "covariates" not in results.ranked:
        return {}
    pairs = differences(results)
    return {name: pairs["covariates", name] for name in results.ranked if name not in BASELINES}


def widest(differences: dict[str, Difference]) -> float:
    """The length of the longest interval over people, which sets how many decimals matter."""
    return max(each.over_people[1] - each.over_people[0] for each in differences.values())


def score_names(results: PredictionResults) -> tuple[str, ...]:
    """The scores that apply to a study, the loss first."""
    match len(results.study.classes):
        case 0:
            return "mae", "r", "coverage", "width"
        case 2:
            return "brier", *BY_CLASS
        case _:
            return "brier", "auc", "balanced_accuracy"


def score(scores: Scores, name: str) -> Cell:
    """The cell for one score, which rule 1 may have withheld."""
    return WITHHELD if name in BY_CLASS and scores.recall is None else getattr(scores, name)


def recall(scores: Scores, level: str) -> Cell:
    """The cell for one class's sensitivity, which rule 1 may have withheld."""
    return WITHHELD if scores.recall is None else scores.recall.get(level)


def _reversed(difference: Difference) -> Difference:
    return difference.replace(
        method=difference.against,
        against=difference.method,
        estimate=-difference.estimate,
        over_people=_negated(difference.over_people),
        over_sites=difference.over_sites and _negated(difference.over_sites),
    )


def _negated(interval: Interval) -> Interval:
    return -interval[1], -interval[0]
