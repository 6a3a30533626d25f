"""What is tested of a term: each level against each other, a slope, or all its columns jointly."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from multibrain_core.data.design import Design, Term
from multibrain_core.errors import InputError
from multibrain_core.numerics.linear.least_squares import CrossProducts, projection
from multibrain_core.statistics.linear.sites import Contrast
from multibrain_core.study.schema import Study
from multibrain_core.study.terms import parse_term, spelled
from multibrain_core.values import Array

Measure = Literal["d", "r", "R"]
"""Cohen's d between levels, a slope's partial correlation, or a joint test's multiple one."""


@dataclass(frozen=True)
class Hypothesis:
    """That some combinations of a design's coefficients are zero."""

    name: str
    """Such as `diagnosis[autism]`, `diagnosis[ad - mci]`, `age`, or `spline(age)`."""
    term: Term
    weights: Array
    """(combinations, the design's columns)."""
    measure: Measure
    unit: float = 1
    """Takes the estimate to one for a unit of the term's numbers."""
    levels: tuple[str, ...] = ()
    """The level, and that which it is set against, if two are compared."""
    cells: tuple[int, ...] = ()

    @property
    def joint(self) -> bool:
        return self.measure == "R"

    @property
    def contrast(self) -> Contrast:
        return Contrast(weights=tuple(self.weights[0]), cells=self.cells)


def hypotheses(design: Design, term: Term) -> Iterator[Hypothesis]:
    """Those of one term. A term of several columns has its joint test last."""
    places, factors = design.places(term), design.factors(term)
    rows, cells = np.eye(len(design.names))[places], design.cell_names
    if len(term) == len(factors) == 1:
        name, levels = factors[0], design.codings[factors[0]].levels
        rows_by_level = np.pad(rows, ((1, 0), (0, 0)))
        for base, own in combinations(range(len(levels)), 2):
            compared = levels[own], levels[base]
            yield Hypothesis(
                name=f"{name}[{' - '.join(compared) if base else levels[own]}]",
                term=term,
                weights=rows_by_level[[own]] - rows_by_level[[base]],
                measure="d",
                levels=compared,
                cells=tuple(cells.index({name: level}) for level in compared),
            )
    elif not any(factor.spline for factor in term):
        measure: Measure = "d" if len(factors) == len(term) else "r"
        involved = tuple(i for i, cell in enumerate(cells) if tuple(cell) == factors)
        for place, row in zip(places, rows, strict=True):
            name, unit = design.names[place], design.units[place]
            yield Hypothesis(name, term, row[None], measure, unit, cells=involved)
    if len(rows) > 1:
        yield Hypothesis(spelled(term), term, rows, "R")


def tested(study: Study, design: Design) -> list[Hypothesis]:
    """The hypotheses of the study's `test`, of those terms that the design has."""
    own = {frozenset(term): term for term in design.terms}
    named = dict.fromkeys(frozenset(parse_term(text)) for text in study.test)
    return [each for term in named if term in own for each in hypotheses(design, own[term])]


def check_estimable(totals: CrossProducts, design: Design, wanted: list[Hypothesis]) -> list[str]:
    """Refuse a tested term that the scanners or other terms determine, and remark on any other."""
    span, within = projection(totals.directions())[0], totals.design.sum(axis=0)

    def cause(weights: Array) -> str | None:
        if np.allclose(weights @ span, weights, atol=1e-6):
            return None
        constant = np.diag(within)[weights.any(axis=0)] < 1e-9 * totals.scans
        return "does not vary on any one scanner" if constant.any() else "follows from other terms"

    for hypothesis in wanted:
        if why := cause(hypothesis.weights):
            raise InputError(
                f"The term {hypothesis.name!r} cannot be tested, as it {why}; add sites where it "
                "varies, or change 'terms' or [levels] in the study."
            )
    columns = zip(design.names, np.eye(len(span))[:, None], strict=True)
    causes = {name: cause(weights) for name, weights in columns}
    return [
        f"{name} {why}, so it adds nothing to the model." for name, why in causes.items() if why
    ]
