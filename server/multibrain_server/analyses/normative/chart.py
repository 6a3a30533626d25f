"""Centile curves along a numeric term, over the range that the sources' people cover."""

import numpy as np

from multibrain_core.data.design import Design
from multibrain_core.numerics.normative.norm import Norm
from multibrain_core.values import Array
from multibrain_server.analyses.normative.results import CENTILES, CentileChart, CentileCurves
from multibrain_server.results import StudyResults

POINTS = 21
MOST_FEATURES = 300
"""Beyond this many, only the best explained are charted. The model's file has them all."""

AVERAGE = "average voxel"

Ranges = dict[str, tuple[float, float]]


def ranges_of(design: Design, results: StudyResults) -> Ranges:
    """For each numeric term, about where people lie. No site's least or greatest value leaves.

    Each site's people are taken to be spread evenly, and so to lie within √3 standard deviations.
    """
    columns = dict.fromkeys(factor.column for term in design.terms for factor in term)
    sites = [site.demographics.numbers for site in results.sites.values() if site.demographics]
    ranges = {}
    for name in (name for name in columns if not design.codings[name].levels):
        whole = design.codings[name]
        spreads = [(own.mean, own.sd) for site in sites if (own := site.get(name))]
        means, deviations = np.array(spreads or [(whole.centre, whole.scale)]).T
        low, high = np.min(means - 3**0.5 * deviations), np.max(means + 3**0.5 * deviations)
        positive = np.all(means > deviations)
        ranges[name] = float(max(low, 0) if positive else low), float(high)
    return ranges


def centile_chart(
    norm: Norm, design: Design, ranges: Ranges, names: list[str], explained: Array
) -> CentileChart | None:
    """Along the first smooth or else numeric term, for each level of the first factor.

    Other numbers are at their mean, and other factors at their baseline. Voxels have no `names`.
    """
    if not ranges:
        return None
    factors = [factor for term in design.terms for factor in term]
    along = next((f.column for f in factors if f.spline), next(iter(ranges)))
    by = next((f.column for f in factors if design.codings[f.column].levels), "")
    points = np.linspace(*ranges[along], POINTS)
    usual = {name: 0 if own.levels else own.centre for name, own in design.codings.items()}
    charted = np.argsort(-explained, kind="stable")[:MOST_FEATURES]
    if not names:
        charted = np.arange(0, len(explained), len(explained) // MOST_FEATURES // 10 + 1)
    curves = []
    for index, level in enumerate(design.codings[by].levels if by else [""]):
        values = {name: np.full(POINTS, value) for name, value in (usual | {by: index}).items()}
        rows, own = design.matrix(values | {along: points}), norm.only(charted)
        lines = np.array([own.centile(centile / 100, rows) for centile in CENTILES])
        shown = {AVERAGE: lines.mean(axis=2)}
        if names:
            shown = {names[feature]: lines[..., place] for place, feature in enumerate(charted)}
        curves += [
            CentileCurves(feature=name, level=level, centiles=each.tolist())
            for name, each in shown.items()
        ]
    return CentileChart(along=along, points=points.tolist(), by=by, curves=tuple(curves))
