"""The terms of a linear model, as a study spells them: `sex`, `spline(age)`, `diagnosis:sex`.

They are parsed and never evaluated, since a site runs no code that it is sent.
"""

import re
from collections.abc import Iterable

from multibrain_core.data.design import Factor, Term
from multibrain_core.study.column_names import canonical_column

_SPLINE = re.compile(r"spline\s*\((.*)\)", re.IGNORECASE)
_FORMULA = re.compile(r"[~*|^,]|\s\+\s|^(bs|cr|ns|s|c|i|log|poly|scale)\(", re.IGNORECASE)
_IMPLIED = ("site", "scanner")


def parse_term(text: str) -> Term:
    """The factors of a term. Raises ValueError, with the remedy, for anything else."""
    factors = []
    for part in map(str.strip, text.split(":")):
        spline = _SPLINE.fullmatch(part)
        column = spline[1].strip() if spline else part
        if not column or _FORMULA.search(column):
            raise ValueError(f"holds {text!r}; write a column, spline(column) or a product a:b")
        if canonical_column(column) in _IMPLIED:
            raise ValueError(f"holds {text!r}, but sites and scanners are implied; take it out")
        factors.append(Factor(column, bool(spline)))
    if len({factor.column for factor in factors}) < len(factors):
        raise ValueError(f"holds {text!r}; for a curve, write spline({factors[0].column})")
    return tuple(factors)


def spelled(term: Term) -> str:
    """A term as a study spells it."""
    return ":".join(map(str, term))


def check_terms(texts: Iterable[str]) -> None:
    """Raise ValueError unless each term is new, and each product has its margins beside it."""
    terms = [parse_term(text) for text in texts]
    sets = [frozenset(term) for term in terms]
    spellings: dict[str, str] = {}
    for term, own in zip(terms, sets, strict=True):
        if sets.count(own) > 1:
            raise ValueError(f"lists {spelled(term)!r} twice; list each once")
        for factor in term:
            name = spellings.setdefault(canonical_column(factor.column), factor.column)
            if name != factor.column:
                raise ValueError(f"has both {name!r} and {factor.column!r}; spell them alike")
            if not factor.spline and _smoothed(own, factor) in sets:
                raise ValueError(f"has {spelled(term)!r} and its spline, which holds it; keep one")
            rest = own - {factor}
            if rest and not any(
                each in sets for each in (rest, *(_smoothed(rest, f) for f in rest))
            ):
                margin = spelled(tuple(each for each in term if each != factor))
                raise ValueError(f"has {spelled(term)!r} without {margin!r}; add it")


def _smoothed(factors: frozenset[Factor], factor: Factor) -> frozenset[Factor]:
    return factors - {factor} | {Factor(factor.column, spline=True)}
