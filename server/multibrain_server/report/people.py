"""Who took part, gathered over the sites."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from multibrain_server.report.cells import WITHHELD, Cell, decimals, fixed
from multibrain_server.results import People, SiteResult, Spread, StudyResults


def sources(results: StudyResults) -> dict[str, SiteResult]:
    """The sites whose people the totals are over."""
    return {name: site for name, site in results.sites.items() if site.role == "source"}


def headcount(sites: Iterable[SiteResult]) -> int:
    """How many people these sites contributed."""
    return sum(site.people or 0 for site in sites)


def everyone(results: StudyResults) -> People:
    """The sources' demographics as one. What any site withholds is withheld here too."""
    sites = [site for site in sources(results).values() if site.demographics]
    each = [site.demographics for site in sites if site.demographics]
    sizes = [site.people or 0 for site in sites]
    return People(
        numbers={n: _pooled([one.numbers[n] for one in each], sizes) for n in each[0].numbers},
        levels={n: _added([one.levels[n] for one in each]) for n in each[0].levels},
    )


def described(results: StudyResults) -> dict[str, list[str]]:
    """The columns of the table of demographics: a cell for each source, and one for them all."""
    rows = [site.demographics for site in sources(results).values() if site.demographics]
    rows.append(everyone(results))
    columns = {}
    for name in rows[0].numbers:
        spreads = [row.numbers[name] for row in rows]
        widest = max((each.sd for each in spreads if each), default=0)
        places = decimals(widest / 3, digits=2)
        columns[f"{name}, mean (SD)"] = [
            f"{fixed(each.mean, places)} ({fixed(each.sd, places)})" if each else WITHHELD
            for each in spreads
        ]
    for name in rows[0].levels:
        counts = [row.levels[name] for row in rows]
        levels = next(filter(None, counts), None)
        columns[f"{name}: {' / '.join(levels)}" if levels else name] = [
            " / ".join(map(fixed, each.values())) if each else WITHHELD for each in counts
        ]
    return columns


def reasons_left_out(results: StudyResults) -> list[str]:
    """The reasons for which some site left scans out."""
    counts = (item for site in results.sites.values() for item in site.left_out.items())
    return list(dict.fromkeys(reason for reason, count in counts if count != 0))


def flow(site: SiteResult, reasons: list[str]) -> dict[str, Cell]:
    """How many scans were read, were left out for each reason, and contributed."""
    counts = {reason: site.left_out.get(reason, 0) if site.people else None for reason in reasons}
    counts["contributed"] = site.people
    read = None if None in counts.values() else sum(filter(None, counts.values()))
    return {step: WITHHELD if n is None else n for step, n in ({"read": read} | counts).items()}


def processing_steps(results: StudyResults) -> list[str]:
    """The steps of processing that some site declared."""
    return sorted({step for site in results.sites.values() for step in site.processing})


def groups(results: StudyResults) -> dict[int, dict[str, SiteResult]]:
    """The sites of each site group."""
    members: dict[int, dict[str, SiteResult]] = defaultdict(dict)
    for name, site in results.sites.items():
        for group in site.groups:
            members[group][name] = site
    return dict(sorted(members.items()))


def _pooled(spreads: list[Spread | None], sizes: list[int]) -> Spread | None:
    if None in spreads:
        return None
    means, sds = np.array([(spread.mean, spread.sd) for spread in spreads if spread]).T
    people = np.array(sizes)
    mean = np.average(means, weights=people)
    squares = (people - 1) @ sds**2 + people @ (means - mean) ** 2
    return Spread(mean=mean, sd=np.sqrt(squares / (people.sum() - 1)))


def _added(counts: list[dict[str, int] | None]) -> dict[str, int] | None:
    if None in counts:
        return None
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)
