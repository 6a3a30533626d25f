"""Values at a site that no screening has seen, and that lie far from all of the sources'."""

import numpy as np
from numpy.typing import NDArray

from multibrain_core.data.feature_space import Space
from multibrain_core.errors import listed
from multibrain_core.quantiles import median
from multibrain_core.values import Array, Mask

FAR = 4
"""Standard deviations from the sources' mean, beyond which they have next to no one."""

EDGE = 2
"""The same for a covariate such as age, whose range ends sooner than a bell curve's."""

OUTLIER = 10
"""The same, for a value that could move its site's mean, as one without its decimal mark does."""


def failed(columns: Array, space: Space) -> Mask:
    """Cells whose feature is 0 where no source's is near it, as FreeSurfer marks a failure."""
    is_feature = np.arange(len(space.centre)) < len(space.layout.features)
    return (columns == 0) & is_feature & (np.abs(space.centre) > FAR * space.scale)


def outlying(columns: Array, space: Space) -> Mask:
    """Cells far from both the sources and the rest of their site."""
    standard = _standard(columns, space)
    if not (far := np.abs(standard) > OUTLIER).any():
        return far
    return far & (np.abs(standard - median(standard)) > OUTLIER)


def without_outliers(columns: Array, space: Space) -> Array:
    """The columns with failed and outlying cells replaced, for use in totals.

    They get their column's median, or else the sources' mean.
    """
    columns = np.where(failed(columns, space), space.centre, columns)
    if not (cells := outlying(columns, space)).any():
        return columns
    return np.where(cells, median(columns), columns)


def remarks(columns: Array, space: Space, subjects: NDArray[np.object_], cells: Mask) -> list[str]:
    """What the operator should be told of unusual values. `cells` marks the outliers."""
    found, names, standard = [], np.array(space.layout.columns, object), _standard(columns, space)
    if cells.any():
        found.append(
            f"Check {listed(subjects[cells.any(axis=1)], 20)} in {listed(names[cells.any(axis=0)])}"
            f": a value is over {OUTLIER} of the sources' standard deviations out. Such subjects "
            "did not guide the adaptation, and their own predictions may be far off."
        )
    if far := np.sum(np.sum(np.abs(standard) > FAR, axis=1) > len(names) / 10):
        found.append(
            f"{far} of {len(columns)} subjects lie outside the sources' range in over a tenth of "
            "their values. Their predictions are extrapolations."
        )
    if len(columns) and (shifted := np.abs(median(standard)) > FAR).any():
        found.append(f"Most values of {listed(names[shifted])} lie outside the sources' range.")
    return found


def beyond_the_sources(columns: Array, space: Space) -> list[str]:
    """Remarks on the covariates and confounds in which a quarter of a new site lies outside."""
    counts = np.sum(np.abs(_standard(columns, space)) > EDGE, axis=0)
    each = list(zip(space.layout.columns, counts, space.centre, EDGE * space.scale, strict=True))
    return [
        f"In {name!r}, {count} of {len(columns)} subjects lie outside the sources' usual range "
        f"({centre - half:.3g} to {centre + half:.3g}). Its effect was extrapolated to them, and "
        "their predictions may be far off."
        for name, count, centre, half in each[len(space.layout.features) :]
        if count > len(columns) / 4
    ]


def _standard(columns: Array, space: Space) -> Array:
    standard = space.standard(columns)
    standard[:, list(space.layout.indicators())] = 0
    if space.images:
        standard[:, : space.components] /= space.images.spread
    return standard
