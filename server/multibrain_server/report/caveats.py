"""What a reader must be told beside a study's scores."""

from collections import defaultdict
from collections.abc import Iterator

from multibrain_server.results import Results

TELLING_SHARE, TELLING_P = 0.05, 0.01
"""Site and scanner are said to predict the target if they explain this much, this surely."""


def caveats(results: Results) -> Iterator[str]:
    study, confounding = results.study, results.confounding
    if results.policy.open:
        yield "The disclosure rules were lifted. This is for public data only."
    if results.validation == "within sites":
        yield (
            "The sites were too few or too uneven to hold out whole, so people were held out "
            "within sites. Expect larger errors at a new site."
        )
    for name, method in results.methods.items():
        if method.failure:
            yield f"{name} failed: {method.failure}."
    if confounding.share >= TELLING_SHARE and confounding.p < TELLING_P:
        yield (
            f"Site and scanner alone predict {study.target}: they explain {confounding.share:.0%} "
            f"of its variance. {'AUC' if study.classes else 'r'} is taken within scanners, and "
            "gains nothing from this; the other scores can."
        )
    yield from _one_class_sites(results)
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
        "waiting": "Joined after the groups were fixed",
        "coordinator": "Too few of a class or level for a group of its own, as the coordinator",
        "too small": "Too small to release anything",
    }.items():
        if names := [name for name, site in results.sites.items() if site.role == role]:
            yield f"{why}, and only predicted: {', '.join(names)}."


def _one_class_sites(results: Results) -> Iterator[str]:
    for name, site in results.sites.items():
        counts = site.demographics and site.demographics.levels.get(results.study.target)
        present = [level for level, count in (counts or {}).items() if count]
        if len(present) == 1:
            yield f"Everyone at {name} is in class {present[0]}, so it has no AUC."


def _processing(results: Results) -> Iterator[str]:
    declared: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, site in results.sites.items():
        for step, value in site.processing.items():
            declared[step][value].append(name)
    for step, values in declared.items():
        if len(values) > 1:
            each = "; ".join(f"{value} at {', '.join(sites)}" for value, sites in values.items())
            yield f"Sites differ in {step}: {each}."
