"""From a site's records to the study's columns: levels, missing cells and units."""

from dataclasses import replace
from itertools import compress, repeat

import numpy as np
import pandas as pd

from multibrain_client.data.measures import is_age, unit_in
from multibrain_client.data.records import Records
from multibrain_core.data.feature_space import Covariate, Layout
from multibrain_core.errors import InputError, listed, within
from multibrain_core.study.column_names import matches, respelled
from multibrain_core.study.schema import IMAGES, Study
from multibrain_core.values import Array, Mask

MOST_MISSING = 0.5
"""A subject who lacks more than this share of the predictors is left out."""

OTHER_UNITS = 8
"""Months against years are a factor of 12. Populations rarely differ by this much."""
OTHER_UNITS_ALONE = 50
"""One feature can differ a lot between populations, as lesions do; cm² against mm² is 100."""
FEWEST_FOR_UNITS = 5
OLDEST = 100
"""Where a site's upper quartile of ages is over this, they are not in years."""


def usable(records: Records) -> Mask:
    """Who has enough values to be learned from or predicted."""
    if records.scans:
        return np.ones(len(records.scans), dtype=bool)
    missing = np.isnan(records.features.to_numpy())
    measured_here = ~missing.all(axis=0)
    if not measured_here.any():
        return np.zeros(len(missing), dtype=bool)
    return missing[:, measured_here].mean(axis=1) <= MOST_MISSING


def as_levels(column: "pd.Series[float] | pd.Series[str]") -> "pd.Series[str]":
    """A column's values as the names of levels, so that 1 and 1.0 are one level."""
    return column.map(_level, na_action="ignore")


def _level(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def is_text(column: "pd.Series[float] | pd.Series[str]") -> bool:
    """Whether a column holds words and not numbers."""
    return not pd.api.types.is_numeric_dtype(column) and bool(column.notna().any())


def arrange(records: Records, layout: Layout) -> Array:
    """The records as a matrix, (people, the layout's columns), with NaN for a missing cell."""
    places = np.fromiter(map(records.places.get, layout.features, repeat(-1)), np.intp)
    if absent := [layout.features[index] for index in np.flatnonzero(places < 0)]:
        more = f", like {len(absent) - 1} more" if len(absent) > 1 else ""
        raise records.fault(
            absent[0],
            f"the study uses it, but it is missing here{more}; add it, "
            "or map its name under [columns] in site.toml.",
        )
    features = records.features.to_numpy(dtype=float)[:, places]
    empty = np.isnan(features).all(axis=0)
    if len(features) and empty.sum() > MOST_MISSING * len(empty):
        raise records.fault(
            layout.features[empty.argmax()],
            f"it is empty, as are {empty.sum()} of the study's {len(empty)} features; add them.",
        )
    covariates = covariate_columns(records, layout)
    return np.hstack([features, covariates]) if layout.covariates else features


def covariate_columns(records: Records, layout: Layout) -> Array:
    """The covariates alone as a matrix, (people, their columns in the layout)."""
    none = np.empty((len(records.target), 0))
    return np.hstack([none, *(_covariate(records, c) for c in layout.covariates)])


def with_all(records: Records, layout: Layout) -> Records:
    """The records with an empty column for each feature that the site lacks."""
    names = {*records.places, *layout.features}
    features = records.features.reindex(columns=sorted(names))
    visits = records.visits and with_all(records.visits, layout)
    return replace(records, features=features, visits=visits)


def on_grid(records: Records, layout: Layout) -> Records:
    """The records with any images in the order of the study's voxels."""
    if not (records.scans and layout.geometry):
        return records
    with within(f"Site {records.site!r}", ", "):
        return replace(records, scans=records.scans.onto(layout.geometry, "the study's"))


def _covariate(records: Records, covariate: Covariate) -> Array:
    column = records.covariates[covariate.name]
    if not covariate.levels and not is_text(column):
        return column.to_numpy(dtype=float)[:, None]
    codes, given = pd.factorize(column)
    names = [respelled(_level(value), covariate.levels) for value in given]
    found = sorted(set(names))
    if not set(found) <= set(covariate.levels):
        allowed = listed(covariate.levels) or "numbers"
        raise records.fault(
            covariate.name,
            f"found {listed(found)} where the study has {allowed}; map local codes, or merge a "
            f"rare level into another, under [values.{covariate.name}] in site.toml. A new study "
            "can list more levels under [levels].",
        )
    indicators = np.array(names, object)[:, None] == np.array(covariate.levels[1:], object)
    # A missing value's code is −1.
    return np.vstack([indicators, np.full(indicators.shape[1], np.nan)])[codes]


def typical(columns: Array, layout: Layout) -> Array:
    """What fills a missing cell: the mean, or the level that most have. NaN if nobody has one."""
    present = ~np.isnan(columns)
    with np.errstate(invalid="ignore"):
        means = np.sum(columns, axis=0, where=present) / present.sum(axis=0)
    # Rounding must not make a filled cell of a constant column stand out.
    means = means.clip(
        np.fmin.reduce(columns, initial=np.nan), np.fmax.reduce(columns, initial=np.nan)
    )
    start = len(layout.features)
    for covariate in layout.covariates:
        shares = means[start : (start := start + covariate.width)]
        if covariate.levels and not np.isnan(shares).any():
            shares[:] = np.eye(len(covariate.levels))[np.argmax([1 - shares.sum(), *shares]), 1:]
    return means


def own_typical(records: Records, study: Study, rows: Mask) -> dict[str, float]:
    """The means of the features that vary among these people, in a study of sites' own."""
    if not study.own_features:
        return {}
    own = records.features[rows]
    return {str(name): mean for name, mean in own.mean()[own.max() > own.min()].items()}


def own_features(records: Records, fill: dict[str, float]) -> Array:
    """The site's own features that `fill` names, with its values in the missing cells."""
    layout = Layout(features=tuple(fill), covariates=(), sizes={})
    return filled(arrange(records, layout), np.array(list(fill.values())))


def filled(columns: Array, fill: Array) -> Array:
    """The columns with each missing cell replaced by its column's value in `fill`."""
    return np.where(np.isnan(columns), fill, columns)


def rough_sizes(records: Records, study: Study, rows: Mask, fewest: int) -> dict[str, float]:
    """The power of √2 nearest to each numeric column's upper quartile of magnitudes."""
    numbers = [name for name, column in records.covariates.items() if not is_text(column)]
    names = [*records.places, *numbers]
    blocks = [records.features.to_numpy(), records.covariates[numbers].to_numpy(dtype=float)]
    if study.target and not study.classes:
        names.append(study.target)
        blocks.append(records.y[:, None])
    if records.scans:
        names.append(IMAGES)
        blocks.append(np.array([[scan.size] for scan in records.scans.scans]))
    magnitudes = np.sort(np.abs(np.hstack(blocks)[rows]), axis=0)
    if not len(magnitudes):
        return {}
    counts = np.sum(~np.isnan(magnitudes), axis=0)
    quartiles = magnitudes[3 * (counts - 1) // 4, np.arange(len(names))]
    known = (counts >= fewest) & (quartiles > 0)
    sizes = 2 ** (np.round(2 * np.log2(quartiles[known])) / 2)
    return dict(zip(map(str, compress(names, known)), sizes.tolist(), strict=True))


def check_units(records: Records, study: Study, layout: Layout) -> None:
    """Stop if a column is grossly larger or smaller here than at a typical site, or another."""
    _check_parcellation(records, layout)
    rows, vouched = usable(records), (*study.same_units, *records.same_units)
    sizes = rough_sizes(records, study, rows, fewest=1)
    names = [name for name in sizes if name in layout.sizes]
    for given in vouched:
        names = [name for name in names if not matches(name, given)]
    own, usual = (np.array([each[name] for name in names]) for each in (sizes, layout.sizes))
    gaps, features = np.maximum(own / usual, usual / own), set(layout.features)
    of_features = gaps[[name in features for name in names]]
    widespread = len(of_features) >= FEWEST_FOR_UNITS and np.median(of_features) >= OTHER_UNITS
    doubtful = (gaps >= OTHER_UNITS) | ((own > OLDEST) != (usual > OLDEST))
    judged = rough_sizes(records, study, rows, FEWEST_FOR_UNITS) if doubtful.any() else {}
    for name, gap in compress(zip(names, gaps, strict=True), doubtful):
        if name in judged and is_age(name) and not unit_in(name):
            _check_years(records, name, judged[name], layout.sizes[name])
        if name in features and widespread:
            suspect = gap >= OTHER_UNITS
        else:
            limit = OTHER_UNITS_ALONE if name in features else OTHER_UNITS
            suspect = name in judged and gap >= limit
        if suspect:
            direction = "larger" if sizes[name] > layout.sizes[name] else "smaller"
            raise records.fault(
                name,
                f"its values are about {gap:.0f} times {direction} than at other sites; convert "
                "them, or if the units are the same, name it under 'same_units' in site.toml or "
                "the study.",
            )


def _check_years(records: Records, name: str, size: float, usual: float) -> None:
    """Children's months are too near adults' years for a ratio to tell them apart."""
    if (size > OLDEST) != (usual > OLDEST):
        whose, where = (
            ("its", "site.toml") if size > OLDEST else ("other sites'", "their site.toml")
        )
        raise records.fault(
            name,
            f"{whose} values are too large for years; give their unit under [units] in {where}, "
            f'as in {name} = "months", or if all sites have one unit, name the column under '
            "'same_units' in site.toml or the study.",
        )


def _check_parcellation(records: Records, layout: Layout) -> None:
    if records.parcellation and layout.parcellation not in ("", records.parcellation):
        raise InputError(
            f"Site {records.site!r}: its cortical regions are of the atlas {records.parcellation}, "
            f"and the study's of {layout.parcellation}, with other borders under the same names; "
            f"list tables of that atlas under 'tables' in site.toml, or if these are, put "
            f'parcellation = "{layout.parcellation}" under [processing] there.'
        )
