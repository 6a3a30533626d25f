"""The tables of a study of association, unrounded."""

from collections.abc import Iterator

from multibrain_server.analyses.association.results import AssociationResults
from multibrain_server.report.cells import WITHHELD, decimals, fixed, percent
from multibrain_server.report.tables import Row


def associations(results: AssociationResults) -> Iterator[Row]:
    """Each feature, hypothesis and model."""
    return map(dict, results.associations)


def site_estimates(results: AssociationResults) -> Iterator[Row]:
    """The sites' own estimates for the clearest features."""
    return map(dict, results.site_estimates)


def peaks(results: AssociationResults) -> Iterator[Row]:
    """The peak of each cluster that passes the false discovery rate."""
    for each in results.peaks:
        place = each.peak.model_dump(exclude={"value", "sign", "index"})
        passes = "yes" if each.family_wise else "no"
        found = {"statistic": each.peak.value, "estimate": each.estimate, "q": each.q}
        yield {"term": each.term, **place, **found, "family_wise": passes}


def participants(results: AssociationResults) -> Iterator[Row]:
    """Table 1, with one observation a row."""
    for group, own in results.participants.described.items():
        people = results.participants.people[group]
        blank: Row = {"group": group, "variable": None, "level": None, "people": people}
        blank |= {"mean": None, "sd": None}
        yield blank
        for variable, spread in own.numbers.items():
            yield blank | {"variable": variable, **dict(spread or {})}
        for variable, counts in own.levels.items():
            for level, count in counts.items() if counts else [(None, WITHHELD)]:
                yield blank | {"variable": variable, "level": level, "people": count}


def table_one(results: AssociationResults) -> dict[str, list[str]]:
    """Table 1 as a paper has it: for each line, a cell for each level and one for everyone."""
    people, described = results.participants.people, results.participants.described
    lines = {"People": list(map(fixed, people.values()))}
    for level, count in results.participants.noisy_counts.items():
        lines[f"{results.study.target}: {level}"] = [f"about {fixed(count)}"]
    *_, everyone = described.values()
    for name, whole in everyone.numbers.items():
        places = decimals(whole.sd / 3, digits=2) if whole else 0
        spreads = (each.numbers[name] for each in described.values())
        lines[f"{name}, mean (SD)"] = [
            f"{fixed(own.mean, places)} ({fixed(own.sd, places)})" if own else WITHHELD
            for own in spreads
        ]
    for name, levels in everyone.levels.items():
        counts = [(each.levels[name], people[group]) for group, each in described.items()]
        for level in levels or ():
            lines[f"{name}: {level}"] = [
                f"{fixed(own[level])} ({percent(own[level] / max(n, 1))})" if own else WITHHELD
                for own, n in counts
            ]
    return lines


TABLES = (associations, site_estimates, peaks, participants)
