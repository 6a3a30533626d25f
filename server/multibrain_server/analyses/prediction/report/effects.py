"""Which of the features' effects the report shows. The CSV has them all."""

from heapq import nsmallest

from multibrain_core.brain.pictures import Drawing, draw_regions
from multibrain_server.analyses.prediction.results import Effect, PredictionResults
from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE

SHOWN = 20
SIZE = "Effect, in residual standard deviations"


def strongest(results: PredictionResults) -> list[Effect]:
    """The effects with the smallest p."""
    # In a large study p underflows, and ties.
    return nsmallest(SHOWN, results.effects, key=lambda effect: (effect.p, -abs(effect.size)))


def discovered(effect: Effect) -> bool:
    """Whether an effect passes the false discovery rate."""
    return effect.q < FALSE_DISCOVERY_RATE


def discoveries(results: PredictionResults) -> dict[str, tuple[int, int]]:
    """For each term, the features that pass the false discovery rate, and those tested."""
    counts: dict[str, tuple[int, int]] = {}
    for effect in results.effects:
        found, tested = counts.get(effect.term, (0, 0))
        counts[effect.term] = found + discovered(effect), tested + 1
    return counts


def regions(results: PredictionResults) -> dict[str, Drawing]:
    """For each term with a discovery, the sizes of those on the brain."""
    drawings = {}
    for term in (term for term, (found, _) in discoveries(results).items() if found):
        own = [effect for effect in results.effects if effect.term == term]
        sizes = {effect.feature: effect.size if discovered(effect) else 0 for effect in own}
        least = min(abs(effect.size) for effect in own if discovered(effect))
        drawings[term] = draw_regions(sizes, results.study, SIZE, least)
    return drawings


def class_of(effect: Effect, results: PredictionResults) -> str:
    """The class that the effect's term sets against the first."""
    return effect.term.removesuffix(f" − {results.study.classes[0]}")


def size_with_ends(effect: Effect) -> tuple[float, float, float]:
    """The size, between the ends of its interval."""
    scale = effect.size / effect.estimate if effect.estimate else 0
    return effect.lower * scale, effect.size, effect.upper * scale
