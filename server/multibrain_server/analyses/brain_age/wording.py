"""A study's findings on brain age in plain words."""

from collections.abc import Iterator

from scipy.special import stdtrit

from multibrain_core.study.terms import parse_term
from multibrain_server.analyses.association.report import wording
from multibrain_server.analyses.association.results import Association, TermFinding
from multibrain_server.analyses.brain_age.results import BrainAgeResults
from multibrain_server.report.cells import counted, decimals, fixed, probability, span
from multibrain_server.results import CONFIDENCE, Interval

LEVEL = 1 - CONFIDENCE

WEAK = 0.3
"""Under this correlation with age, a prediction says little of how old a brain looks."""


def unit(results: BrainAgeResults) -> str:
    """That of the gap, after a space. Sites' ages are in years, unless the study says otherwise."""
    study = results.study
    return " years" if study.predicted.casefold() == "age" and not study.same_units else ""


def margin(row: Association) -> float:
    """Half the width of an estimate's interval."""
    freedom = 1e12 if row.model == "meta" else row.people
    return float(stdtrit(freedom, 1 - LEVEL / 2) * (row.se or 0))


def interval(row: Association) -> Interval:
    """An estimate's confidence interval."""
    return (row.estimate or 0) - margin(row), (row.estimate or 0) + margin(row)


def estimate(row: Association) -> str:
    """An estimate with its interval."""
    places = decimals(row.se or 1, 2)
    return f"{fixed(row.estimate or 0, places)} ({span(interval(row), places)})"


def sentence(finding: TermFinding, results: BrainAgeResults) -> str:
    """One finding, under the study's first model."""
    (row,), factors = wording.rows_of(finding, results), parse_term(finding.subject)
    clear, p = row.p < LEVEL, probability(row.p)
    p = f"p {p}" if p.startswith("<") else f"p = {p}"
    if row.estimate is None:
        verb = "varied" if clear else "did not clearly vary"
        return f"The gap {verb} with {wording.in_words(finding.subject)} ({p})."
    places = decimals(row.se or 1, 2)
    size, way = fixed(abs(row.estimate), places) + unit(results), int(row.estimate < 0)
    ends = span(interval(row), places)
    if finding.levels:
        own, base = wording.level_names(finding)
        said = f"Brains looked {size} {('older', 'younger')[way]} in {own} than in {base}"
    elif len(factors) == 1:
        said = f"The gap {('rose', 'fell')[way]} by {size} for each unit of {finding.term}"
    else:
        said = f"The interaction {finding.term} {('raised', 'lowered')[way]} the gap by {size}"
    doubt = "" if clear else ", which may well be chance"
    return f"{said}{doubt} ({CONFIDENCE:.0%} interval {ends}, {p})."


def accuracy(results: BrainAgeResults) -> str:
    """How well age was predicted."""
    own = results.accuracy
    whom = "reference " if own.of_reference and results.study.reference else ""
    return (
        f"In {counted(own.people, f'{whom}person', f'{whom}people')} whom the model had not seen, "
        f"{results.study.predicted} was predicted with a mean absolute error of "
        f"{fixed(own.mae, 1)}{unit(results)}, or {fixed(own.mae_within, 1)} without the scanners' "
        f"offsets (r = {fixed(own.r, 2)} within scanners)."
    )


def adjustment(results: BrainAgeResults) -> str:
    """What the findings allow for."""
    slopes = f"each scanner's slope in {results.study.predicted}"
    several = " The p-values are not corrected for their number." if results.findings[1:] else ""
    return f"{wording.adjusted_for(results.study, slopes)}.{several}"


def summary(results: BrainAgeResults) -> Iterator[str]:
    """The lines for the terminal."""
    yield from (sentence(finding, results) for finding in results.findings)
    if results.findings:
        yield adjustment(results)
    yield accuracy(results)


def caveats(results: BrainAgeResults) -> Iterator[str]:
    """What a reader must know of the fits."""
    if results.accuracy.r < WEAK:
        yield "These features hardly predict age, so the gap says little about ageing."
    if not results.reference_only:
        (column,) = results.study.reference_levels
        why = "that is protected" if results.protection else "too few are on one side of it"
        yield (
            f"The model of age allows for {column} and was fitted on everyone, as a fit on the "
            f"reference people alone would show who they are, and {why}."
        )
    yield from wording.caveats(results)
