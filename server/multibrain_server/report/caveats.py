"""What a reader must be told beside a study's findings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from multibrain_server.report.cells import prose
from multibrain_server.results import StudyResults

TELLING_SHARE = 0.05
"""Voxels set aside are worth a caveat if they are this share of those used."""


def caveats(results: StudyResults, own: Iterable[str]) -> Iterator[str]:
    """The caveats of any study, around those of its analysis."""
    study = results.study
    if results.policy.open:
        yield "The disclosure rules were lifted. This is for public data only."
    elif study.release == "exact" and study.clinical:
        columns = prose(study.clinical)
        yield f"The release was exact: these results can give away each person's {columns}."
    if protection := results.protection:
        yield (
            f"Noise protects each person's {study.target} (ε = {protection.epsilon:g}), and any "
            "intervals include it."
            + (" A simulation's noise only shows what that costs." if protection.simulated else "")
        )
    yield from own
    yield from _processing(results)
    if results.reduction != "none":
        what = "voxels" if study.voxelwise else "features"
        yield f"The {results.features:,} {what} were reduced to {results.components} components."
    if results.voxels_set_aside > TELLING_SHARE * results.features:
        yield (
            f"Another {results.voxels_set_aside:,} voxels were set aside, as constant or wild at "
            "some sites only. Look at maps/mask: the sites' images may differ in coverage or units."
        )
    for name in sorted(set(study.extras) & set(results.set_aside)):
        yield f"{name} was set aside: {results.set_aside[name]}."
    if features := set(results.set_aside) - set(study.extras):
        yield f"Features set aside: {len(features)}. The report says why."
    if study.coordinator and not results.policy.open:
        yield f"{study.coordinator} also coordinated, so it shared no group with another site."
    for role, why in {
        "waiting": "In no site group yet, until its operator accepts joining one",
        "coordinator": "Too few of a class or level for a group of its own, as the coordinator",
        "too small": "Too small to release anything",
    }.items():
        if names := [name for name, site in results.sites.items() if site.role == role]:
            yield f"{why}, and so not a source: {', '.join(names)}."


def _processing(results: StudyResults) -> Iterator[str]:
    declared: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, site in results.sites.items():
        for step, value in site.processing.items():
            declared[step][value].append(name)
    for step, values in declared.items():
        if len(values) > 1:
            each = "; ".join(f"{value} at {', '.join(sites)}" for value, sites in values.items())
            yield f"Sites differ in {step}: {each}."
