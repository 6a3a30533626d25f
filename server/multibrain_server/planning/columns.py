"""Agree on a study's columns from what the sites say they have."""

from collections import Counter, defaultdict
from statistics import median_low, mode

from multibrain_core.data.feature_space import Covariate, Layout
from multibrain_core.errors import InputError, listed
from multibrain_core.images.geometry import most_usual
from multibrain_core.protocol.census import Contribution
from multibrain_core.study.column_names import canonical_level, respelled
from multibrain_core.study.schema import IMAGES, Study


def agree_on_layout(
    study: Study, sources: dict[str, Contribution]
) -> tuple[Layout, dict[str, str]]:
    """The layout, and the columns set aside with the reason.

    A feature that half the sources have is expected everywhere, and a site without it says so.
    """
    holders = Counter(name for source in sources.values() for name in source.features)
    features = tuple(sorted(name for name, count in holders.items() if 2 * count >= len(sources)))
    if study.own_features:
        holders, features = Counter(), ()
    elif not features and not study.voxelwise:
        raise InputError(
            "No feature has the same name at half of the sites; "
            "map each site's names under [columns] in its site.toml."
        )
    sizes, used = defaultdict(list), {*features, *study.extras, study.target, IMAGES}
    for source in sources.values():
        for name, size in source.sizes.items():
            if name in used:
                sizes[name].append(size)
    geometries = [source.geometry for source in sources.values() if source.geometry]
    atlases = sorted(filter(None, (source.parcellation for source in sources.values())))
    layout = Layout(
        parcellation=mode(atlases) if atlases and features else "",
        geometry=most_usual(geometries) if geometries else None,
        features=features,
        covariates=tuple(_covariate(name, study, sources) for name in sorted(study.extras)),
        sizes={name: median_low(values) for name, values in sorted(sizes.items())},
    )
    return layout, dict.fromkeys(sorted(set(holders) - set(features)), "most sites lack it")


def _covariate(name: str, study: Study, sources: dict[str, Contribution]) -> Covariate:
    if name in study.levels:
        return Covariate(name=name, levels=study.levels[name])
    found = {site: source.levels[name] for site, source in sources.items() if name in source.levels}
    first = next(filter(None, found.values()), ())
    found = {site: tuple(respelled(level, first) for level in own) for site, own in found.items()}
    texts = [levels for levels in found.values() if not all(map(_is_number, levels))]
    if not texts and len(found) < len(sources):
        return Covariate(name=name)
    # Levels that no one site has together may be two codings of the same thing.
    fullest = max(texts or found.values(), key=len)
    named = sorted({level for levels in found.values() for level in levels})
    if len(named) <= 2 and len(set(map(_is_number, named))) == 1:
        fullest = tuple(named)
    for site, levels in found.items():
        if not levels and not fullest:
            raise InputError(
                f"No site has enough people at any level of {name!r} to name it; "
                "list its levels under [levels] in the study."
            )
        if not set(levels) <= set(fullest):
            raise InputError(
                f"Site {site!r}, column {name!r}: found {listed(levels)} where other sites have "
                f"{listed(fullest)}; list all levels under [levels] in the study, and map each "
                f"site's codes under [values.{name}] in its site.toml."
            )
    inside = set(map(canonical_level, study.reference_levels.get(name, ())))
    baseline_first = sorted(fullest, key=lambda level: canonical_level(level) not in inside)
    return Covariate(name=name, levels=tuple(baseline_first))


def _is_number(level: str) -> bool:
    try:
        float(level)
    except ValueError:
        return False
    return True
