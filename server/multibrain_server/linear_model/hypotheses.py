"""What is tested of a term: each level against each other, a slope, or all its columns jointly."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from multibrain_core.data.design import Design, Term
from multibrain_core.statistics.linear.sites import Contrast
from multibrain_core.study.terms import spelled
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
    (term,) = (each for each in design.terms if set(each) == set(term))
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
