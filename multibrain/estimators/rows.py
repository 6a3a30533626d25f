"""From the arrays that scikit-learn passes to the records of sites."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from multibrain_client.data.records import Records
from multibrain_core.errors import InputError
from multibrain_core.values import Array, Indices

FEATURES = "x*"


class SiteRows(NamedTuple):
    """One site's records, and where its people are among the caller's rows."""

    places: Indices
    records: Records


def validated(
    estimator: BaseEstimator, X: ArrayLike, sites: ArrayLike | None, reset: bool
) -> tuple[Array, ArrayLike | None]:
    """The numbers in X, and each row's site, from `sites` or the estimator's `site_column`."""
    if isinstance(X, pd.DataFrame) and estimator.site_column in X:
        X, column = X.drop(columns=estimator.site_column), X[estimator.site_column]
        sites = column if sites is None else sites
    fewest = 2 if reset else 1
    x = validate_data(
        estimator,
        X,
        reset=reset,
        dtype=np.float64,
        ensure_all_finite="allow-nan",
        ensure_min_samples=fewest,
    )
    return x, sites


def places(estimator: BaseEstimator, key: str) -> list[int]:
    """Where the columns that a parameter names or numbers are in X."""
    given = getattr(estimator, key)
    wanted = [] if given is None else np.atleast_1d(np.asarray(given, dtype=object)).tolist()
    known = dict[str | int, int]((i, i) for i in range(estimator.n_features_in_))
    known |= {name: i for i, name in enumerate(getattr(estimator, "feature_names_in_", ()))}
    if strays := [each for each in wanted if each not in known]:
        raise InputError(f"{key!r} holds {strays[0]!r}; give names or positions of columns of X.")
    return sorted({known[each] for each in wanted})


def column_names(width: int, others: list[int]) -> list[str]:
    """The study's name for each column of X: a feature's, but for those in `others`."""
    names = [f"x{column:07}" for column in range(width)]
    for column in others:
        names[column] = f"column {column}"
    return names


def by_site(
    x: Array, columns: list[str], y: Array, sites: ArrayLike | None, default: str
) -> list[SiteRows]:
    """Each site's rows. One name in `sites` is that of all rows."""
    given = np.asarray(default if sites is None else sites)
    if pd.isna(given).any():
        raise InputError("Some rows have no site; give each one.")
    names = column_or_1d(given) if given.ndim else np.full(len(x), given)
    check_consistent_length(x, y, names)
    labels = pd.Index(columns)
    is_feature = labels.str.startswith("x")
    found = []
    for name, rows in sorted(pd.Series(y).groupby(names.astype(str)).indices.items()):
        subjects = pd.Index([f"{row:07}" for row in range(len(rows))])
        features, others = (
            pd.DataFrame(x[rows][:, some], subjects, labels[some], copy=False)
            for some in (is_feature, ~is_feature)
        )
        records = Records(str(name), features, others, pd.Series(y[rows], subjects))
        found.append(SiteRows(np.asarray(rows), records))
    return found
