"""docs/reviewing.md lists every file that decides what leaves a site, and says how long they are.

Run this file to bring the page's counts, and its table of statistics, up to date.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import pytest

from multibrain_core.statistics.catalogue import STATISTICS
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.method_specs import DEFAULT_METHODS, METHODS

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/reviewing.md"
FOLDERS = {"client": ROOT / "client/multibrain_client", "core": ROOT / "multibrain_core"}
CORE = FOLDERS["core"]
SENT = "Reply|Share|WordShare|Census|Contribution|Standing|Greeting|Consent|Application"
DECIDES = re.compile(rf"(?<!\w)({SENT})\(|Refusal\.(COUNT|RANK|LEDGER|UNDECLARED|BUDGET)")
RULES = FOLDERS["client"] / "disclosure", CORE / "privacy", CORE / "statistics"
RECORDS = {FOLDERS["client"] / f"disclosure/history/{name}.py" for name in ("entries", "exposure")}
HELPERS = "statistics[.\\w]*|data.(?:kernels|mixture)"
"""The modules whose code a statistic's result depends on, beyond those that every study uses."""
NUMBER = r"\d[\d,]*"


def lines(files):
    return sum(path.read_bytes().count(b"\n") for path in set(files))


def named(text):
    """The files that some rows name. A name without a slash is beside the one before it."""
    files, folder = set(), ROOT
    for name in re.findall(r"`([\w/]+\.py)`", text):
        top, _, rest = name.partition("/")
        path = FOLDERS[top] / rest if rest else folder / name
        files, folder = files | {path}, path.parent
    return files


def spelled(files):
    paths = sorted(files)
    return ", ".join(
        f"`{path.name}`" if path.parent == last.parent else f"`core/{path.relative_to(CORE)}`"
        for last, path in zip([ROOT, *paths], paths, strict=False)
    )


def needed(statistics: Iterable[type], known):
    """The files that define these statistics, and those of their helpers."""
    files, modules = set(), [each.__module__ for each in statistics]
    while modules:
        path = ROOT / f"{modules.pop().replace('.', '/')}.py"
        if path not in files | known:
            files.add(path)
            modules += re.findall(rf"from (multibrain_core\.(?:{HELPERS})) ", path.read_text())
    return files


def of_analyses(known):
    def methods(names):
        return [each for name in names for each in METHODS[name].statistics]

    declared = {f"`{name}`": list(spec.statistics) for name, spec in ANALYSES.items()}
    declared["`prediction`"] += methods(DEFAULT_METHODS)
    parts = {name: needed(statistics, known) for name, statistics in declared.items()}
    others = needed(methods(METHODS), known | parts["`prediction`"])
    return parts | {"Methods that are not among `prediction`'s defaults": others}


def updated(page):
    """The page with every count as it is now."""
    sections = re.split(r"(?m)^(?=## )", page)
    rows = [re.findall(r"(?m)^\|.*\.py`.*\n", each) for each in sections]
    shared, further = named("".join(rows[1])), named("".join(rows[2]))
    parts = of_analyses(shared | further)
    table = (f"| {name} | {lines(own):,} | {spelled(own)} |\n" for name, own in parts.items())
    page = page.replace("".join(rows[3]), "".join(table))
    for row in rows[1] + rows[2]:
        page = page.replace(row, re.sub(rf"\| {NUMBER} \|", f"| {lines(named(row)):,} |", row))
    totals = iter([lines(shared), lines(shared.union(further, *parts.values()))])
    return re.sub(rf"\*\*{NUMBER} lines\*\*", lambda _: f"**{next(totals):,} lines**", page)


def test_the_list_is_complete():
    sources = {path for folder in FOLDERS.values() for path in folder.rglob("*.py")}
    deciding = {path for path in sources if DECIDES.search(path.read_text(encoding="utf-8"))}
    rules = {path for folder in RULES for path in folder.rglob("[!_]*.py")}
    statistics = {ROOT / f"{each.__module__.replace('.', '/')}.py" for each in STATISTICS}
    assert FOLDERS["client"] / "answering/release.py" in deciding
    tables = "".join(re.findall(r"(?m)^\|.*", PAGE.read_text(encoding="utf-8")))
    assert (deciding | rules | statistics) - RECORDS <= named(tables) <= sources


def test_the_counts_are_true_to_a_tenth():
    stated = PAGE.read_text(encoding="utf-8")
    true, remedy = updated(stated), f"run `python {Path(__file__).relative_to(ROOT)}`"
    assert re.sub(NUMBER, "", stated) == re.sub(NUMBER, "", true), remedy
    counts = [[int(n.replace(",", "")) for n in re.findall(NUMBER, t)] for t in (stated, true)]
    assert counts[0] == pytest.approx(counts[1], rel=0.1), remedy


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
