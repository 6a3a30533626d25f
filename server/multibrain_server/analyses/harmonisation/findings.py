"""What the standard shows of the scanners and of the terms, for the report."""

from collections.abc import Iterator

import numpy as np

from multibrain_core.data.design import Design
from multibrain_core.numerics.linear.least_squares import CrossProducts
from multibrain_server.analyses.harmonisation.fitting import Scanners, StandardFit
from multibrain_server.analyses.harmonisation.results import (
    QUANTILES,
    KeptCurve,
    KeptEffect,
    ScannerOffsets,
)

CURVE_POINTS = 25


def offsets(
    fit: StandardFit, scanners: Scanners, totals: CrossProducts
) -> Iterator[ScannerOffsets]:
    """Those of each scanner whose mean could leave its site."""
    assert totals.clusters is not None
    people = np.bincount(totals.clusters.scanner, totals.clusters.people, len(scanners))
    for (site, number), count, own in zip(scanners, people, fit.offsets, strict=True):
        if np.isfinite(own).any():
            quantiles = tuple(np.nanquantile(own, QUANTILES))
            yield ScannerOffsets(site=site, scanner=number, people=round(count), offsets=quantiles)


def effects(
    fit: StandardFit, known: Design, design: Design, totals: CrossProducts
) -> Iterator[KeptEffect]:
    """Each column of the design that has a slope. Of a spline, only its most confounded."""
    assert totals.clusters is not None
    people, means = totals.clusters.people, totals.clusters.design
    between = people @ (means - people @ means / people.sum()) ** 2
    whole = (between + np.diag(totals.design.sum(axis=0))).clip(1e-9)
    shares = dict(zip(known.names, between / whole, strict=True))
    sizes = np.mean(fit.slopes / fit.spread, axis=1) * design.units
    for term in design.terms:
        own = [design.names[place] for place in design.places(term)]
        if any(factor.spline for factor in term):
            share = max(shares[name] for name in own)
            yield KeptEffect(term=":".join(map(str, term)), between_scanners=share, effect=None)
            continue
        for name, size in zip(own, sizes[design.places(term)], strict=True):
            if abs(size) > 1e-9:
                yield KeptEffect(term=name, between_scanners=shares.get(name), effect=size)


def curves(fit: StandardFit, design: Design) -> Iterator[KeptCurve]:
    """Along each spline's column, with the others at their first level or their mean."""
    slopes, codings = np.mean(fit.slopes / fit.spread, axis=1), design.codings
    usual = {n: np.full(CURVE_POINTS, 0 if c.levels else c.centre) for n, c in codings.items()}
    for name, coding in codings.items():
        if coding.knots:
            values = np.linspace(coding.knots[0], coding.knots[-1], CURVE_POINTS)
            curve = design.matrix(usual | {name: values}) @ slopes
            yield KeptCurve(column=name, values=tuple(values), curve=tuple(curve))
