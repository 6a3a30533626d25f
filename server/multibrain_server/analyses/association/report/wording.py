"""A study's findings in plain words."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from multibrain_core.brain.peaks import Peak
from multibrain_core.study.schema import Study
from multibrain_core.study.terms import parse_term
from multibrain_server.analyses.association.regions import strongest
from multibrain_server.analyses.association.results import (
    Association,
    AssociationResults,
    TermFinding,
)
from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE
from multibrain_server.report.cells import counted, fixed, percent, prose, span

MEASURES = {"d": "Cohen's d", "r": "Partial r", "R": "Partial R"}

MODELS = {
    "fixed": "least squares with an intercept for each scanner",
    "mixed": "a mixed model with a random intercept for each scanner, fitted by REML",
    "meta": "a random-effects meta-analysis of the sites' own estimates (DerSimonian–Laird)",
}

YES_NO = {"yes", "no", "true", "false"}

FEW_SITES = 5
"""With fewer, a meta-analysis knows little of how sites vary, and its intervals are too narrow."""


def rows_of(finding: TermFinding, results: AssociationResults) -> list[Association]:
    """A finding's rows, under the first model that has any."""
    rows = [row for row in results.associations if row.term == finding.term]
    return [row for row in rows if row.model == rows[0].model]


def in_words(text: str) -> str:
    """A term as a sentence has it, such as "age (as a spline)"."""
    factors = [f"{f.column} (as a spline)" if f.spline else f.column for f in parse_term(text)]
    return factors[0] if len(factors) == 1 else f"the interaction of {prose(factors)}"


def heading(finding: TermFinding) -> str:
    """What was compared, with a capital."""
    if finding.levels:
        text = " against ".join(level_names(finding))
    elif finding.measure == "R" and "spline(" not in finding.subject:
        text = f"all levels of {in_words(finding.subject)}"
    else:
        text = in_words(finding.subject)
        text += "" if finding.term == finding.subject else f", as {finding.term}"
    return text[:1].upper() + text[1:]


def level_names(finding: TermFinding) -> list[str]:
    """The levels compared, with their column if they are mere codes such as 1 or m."""
    codes = any(len(level) < 2 or level[0].isdigit() or level in YES_NO for level in finding.levels)
    return [f"{finding.subject} {level}" if codes else level for level in finding.levels]


def statistic_name(finding: TermFinding) -> str:
    """The letter of a map's statistic."""
    return "F" if finding.measure == "R" else "t"


def places(results: AssociationResults, count: int) -> str:
    """So many of what the study tests."""
    if not results.study.voxelwise:
        return counted(count, "feature")
    return counted(count, *(("vertex", "vertices") if results.on_surface else ("voxel",)))


def sentence(finding: TermFinding, results: AssociationResults) -> str:
    """The finding in one sentence, which claims nothing beyond the false discovery rate."""
    among, factors = places(results, finding.tested), parse_term(finding.subject)
    columns = [factor.column for factor in factors]
    count = f"{fixed(finding.found)} of {among}" if finding.found else f"None of {among} clearly"
    if len(factors) > 1:
        which = "" if finding.term == finding.subject else f" ({finding.term})"
        return f"{count} showed an interaction of {prose(columns)}{which}."
    if finding.measure == "R":
        return f"{count} {'varied with' if factors[0].spline else 'differed by'} {columns[0]}."
    words = ("higher", "lower") if finding.levels else ("rose", "fell")
    ways = [(n, word) for n, word in zip((finding.higher, finding.lower), words, strict=True) if n]
    if not finding.levels:
        if len(ways) == 1:
            return f"{count} {ways[0][1]} with {columns[0]}."
        detail = f": {prose(f'{fixed(n)} {word}' for n, word in ways)}" if ways else ""
        return f"{count} changed with {columns[0]}{detail}."
    own, base = level_names(finding)
    if len(ways) == 1:
        verb = "was" if finding.found == 1 else "were"
        return f"{count} {verb} {ways[0][1]} in {own} than in {base}."
    detail = f": {prose(f'{fixed(n)} {word}' for n, word in ways)} in {own}" if ways else ""
    return f"{count} differed between {own} and {base}{detail}."


def details(finding: TermFinding, results: AssociationResults) -> Iterator[str]:
    """Where the effect is largest, or how large it could still be."""
    if peak := next((each.peak for each in results.peaks if each.term == finding.term), None):
        where = f" at {place}" if (place := position(peak)) else ""
        where += f", in {peak.region}" if peak.region else ""
        yield f"The strongest peak has {statistic_name(finding)} = {fixed(peak.value, 1)}{where}."
    rows = rows_of(finding, results)
    if rows and finding.found:
        (top,) = strongest(rows, 1)
        yield f"The clearest is {top.feature}, with {top.measure} = {size_text(top)}."
    elif ends := [
        abs(e) for row in rows for e in (row.size_lower, row.size_upper) if e is not None
    ]:
        yield f"Effects as large as {finding.measure} = {fixed(max(ends), 2)} are not ruled out."


def agreement(finding: TermFinding, results: AssociationResults) -> Iterator[str]:
    """How far the sites agree, and the study's further models."""
    rows = rows_of(finding, results)
    if shares := [row.i2 for row in rows if row.i2 is not None]:
        yield (
            f"Over {counted(len(finding.sites), 'site')}, the median I² is "
            f"{percent(median(shares))}. It is above 50% for "
            f"{counted(sum(share > 0.5 for share in shares), 'feature')}."
        )
    passing: Counter[str] = Counter()
    for row in results.associations:
        if row.term == finding.term:
            passing[row.model] += row.q < FALSE_DISCOVERY_RATE
    if len(passing) > 1:
        (first, found), *others = passing.items()
        rest = (f"{fixed(count)} under {model}" for model, count in others)
        counts = prose([f"{counted(found, 'feature')} under the {first} model", *rest])
        yield f"The false discovery rate is passed by {counts}."


def position(peak: Peak) -> str:
    """A peak's coordinates, or its hemisphere and vertex."""
    if coordinates := [fixed(each) for each in (peak.x, peak.y, peak.z) if each is not None]:
        return f"({', '.join(coordinates)}) mm"
    return f"{peak.hemisphere} vertex {peak.vertex}" if peak.hemisphere else ""


def size_text(row: Association) -> str:
    """An effect size with any interval."""
    if row.size_lower is None or row.size_upper is None:
        return fixed(row.size, 2)
    return f"{fixed(row.size, 2)} ({span((row.size_lower, row.size_upper), 2)})"


def adjusted_for(study: Study, *further: str) -> str:
    """What the findings allow for: the other terms, the scanner, and anything further."""
    others = [in_words(term) for term in study.terms if study.test != (term,)]
    each = "Adjusted for" if len(study.test) == 1 else "From one model of"
    return f"{each} {prose([*others, 'scanner', *further])}"


def adjustment(results: AssociationResults) -> str:
    """What the findings allow for, and the rate at which they hold."""
    return (
        f"{adjusted_for(results.study)}, at a false discovery rate of "
        f"{percent(FALSE_DISCOVERY_RATE)}{' for each finding' if results.findings[1:] else ''}."
    )


def caveats(results: AssociationResults) -> Iterator[str]:
    """What a reader must know of the fit."""
    yield from results.remarks
    sources = [name for name, site in results.sites.items() if site.role == "source"]
    if others := [name for name, site in results.sites.items() if site.role == "target"]:
        yield f"Too few people with every term's value, and so not a source: {', '.join(others)}."
    for finding in results.findings if "meta" in results.study.model else ():
        left = [name for name in sources if name not in finding.sites]
        if left and finding.sites:
            yield f"The meta-analysis of {finding.term} lacks {prose(left)}, with too few people."
        if 0 < len(finding.sites) < FEW_SITES:
            yield (
                f"The meta-analysis has only {len(finding.sites)} sites. If they differ, its "
                "intervals are too narrow."
            )
