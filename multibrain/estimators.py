"""The methods as scikit-learn estimators, with the sites simulated in this process."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from multibrain.api import PolicyName, make_study, predict_records, run_records
from multibrain_client.data.columns import usable
from multibrain_client.data.records import Records
from multibrain_client.reading.failed import without_failed
from multibrain_core.errors import FitError, InputError
from multibrain_core.values import Array, Indices

NEW_SITE = "new site"


class _MultiSite(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share: a study of one method, and its model."""

    __metadata_request__fit: ClassVar = {"sites": True}

    def __init__(
        self,
        method: str = "hierarchical",
        policy: PolicyName = "default",
        labels: int = 0,
        seed: int = 0,
        release: Literal["exact", "protected"] = "exact",
    ) -> None:
        self.method, self.policy, self.labels, self.seed = method, policy, labels, seed
        self.release = release

    def fit(self, X: ArrayLike, y: ArrayLike, sites: ArrayLike | None = None) -> Self:
        """Run a study of these rows, and keep the model that is fitted on all sources.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, with NaN for a missing value.
        y : array-like of shape (n_samples,)
            The target. Rows with NaN or None are unlabelled.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default all rows are of one site.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        InputError
            If the data or the parameters cannot be used.
        FitError
            If the method could not be fitted.
        """
        x = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        classes = self._learn_classes(y)
        settings = {"target": "y", "features": "x*", "classes": classes, "methods": self.method}
        settings["release"] = self.release
        study = make_study(settings | {"validation": {"labels": self.labels}, "seed": self.seed})
        if (method := study.methods[0]) == "all" or len(study.methods) > 1:
            raise InputError("An estimator has one method; to compare several, use run_study.")
        records = []
        for rows, own in _by_site(x, self._codes(y), sites, default="site"):
            records.append(kept := without_failed(own, study))
            if failed := rows[~own.target.index.isin(kept.target.index)].tolist():
                warnings.warn(f"The rows {failed} were left out as failed scans.", stacklevel=2)
        with TemporaryDirectory() as folder:
            outcome = run_records(study, records, self.policy, Path(folder), report=False)
        if failure := outcome.results.methods[method].failure:
            raise FitError(f"{method} failed: {failure}.")
        self.results_, self.model_ = outcome.results, outcome.models[method]
        return self

    def _predict(self, X: ArrayLike, sites: ArrayLike | None, y: ArrayLike | None) -> Array:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
        codes = np.full(len(x), np.nan) if y is None else self._codes(y)
        predictions = np.full((len(x), len(self.model_.study.classes) or 3), np.nan)
        for rows, records in _by_site(x, codes, sites, default=NEW_SITE):
            predictions[rows[usable(records)]] = predict_records(self.model_, records).predictions
        return predictions

    def _learn_classes(self, y: ArrayLike) -> list[str]:
        return []

    def _codes(self, y: ArrayLike) -> Array:
        return column_or_1d(np.asarray(y, dtype=np.float64))


class MultiSiteRegressor(RegressorMixin, _MultiSite):  # type: ignore[misc]
    """A regressor that learns across sites and adapts to each target site.

    `fit` runs a whole study on simulated sites. Predicting adapts the model to each site among
    the rows that it is given, so a row's prediction depends on the rows that come with it.

    Parameters
    ----------
    method : str, default "hierarchical"
        The name of one method.
    policy : {"default", "open"}, default "default"
        The disclosure rules. "open" is for public data only.
    labels : int, default 0
        How many of its own labels each held-out site adapts with in validation.
    seed : int, default 0
        Picks those labels.
    release : {"exact", "protected"}, default "exact"
        Nothing leaves this process, so no noise is needed. "protected" shows what it would cost.

    Attributes
    ----------
    model_ : ModelFile
        The fitted model. `save(path)` writes it for `multibrain predict`.
    results_ : Results
        The study's results, with the scores at held-out sites.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def predict(
        self, X: ArrayLike, sites: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> Array:
        """Predict the target, adapting to each site among the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, with NaN for a missing value.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default all rows are of one target site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for the other rows. NaN for the rest.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions. NaN for a row that lacks over half of its features.
        """
        return self._predict(X, sites, y)[:, 0]

    def predict_interval(
        self, X: ArrayLike, sites: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> Array:
        """Predict a 90% interval for the target, adapting to each site among the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, with NaN for a missing value.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default all rows are of one target site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for the other rows. NaN for the rest.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends. NaN for a row that lacks over half of its features.
        """
        return self._predict(X, sites, y)[:, 1:]


class MultiSiteClassifier(ClassifierMixin, _MultiSite):  # type: ignore[misc]
    """A classifier that learns across sites and adapts to each target site.

    `fit` runs a whole study on simulated sites. Predicting adapts the model to each site among
    the rows that it is given, so a row's prediction depends on the rows that come with it.

    Parameters
    ----------
    method : str, default "hierarchical"
        The name of one method.
    policy : {"default", "open"}, default "default"
        The disclosure rules. "open" is for public data only.
    labels : int, default 0
        How many of its own labels each held-out site adapts with in validation.
    seed : int, default 0
        Picks those labels.
    release : {"exact", "protected"}, default "exact"
        Nothing leaves this process, so no noise is needed. "protected" shows what it would cost.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes seen in `fit`, sorted.
    model_ : ModelFile
        The fitted model. `save(path)` writes it for `multibrain predict`.
    results_ : Results
        The study's results, with the scores at held-out sites.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def predict(
        self, X: ArrayLike, sites: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Predict the most probable class, adapting to each site among the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, with NaN for a missing value.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default all rows are of one target site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for the other rows. NaN for the rest.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.

        Raises
        ------
        ValueError
            If a row lacks over half of its features.
        """
        probabilities = self.predict_proba(X, sites, y)
        if np.isnan(probabilities).any():
            raise ValueError("Some rows lack over half of their features; leave them out.")
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(
        self, X: ArrayLike, sites: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> Array:
        """Predict each class's probability, adapting to each site among the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, with NaN for a missing value.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default all rows are of one target site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for the other rows. NaN for the rest.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. NaN for a row that lacks over half of its features.
        """
        return self._predict(X, sites, y)

    def _learn_classes(self, y: ArrayLike) -> list[str]:
        self.classes_ = np.unique(pd.Series(column_or_1d(y)).dropna().infer_objects())
        return [str(name) for name in self.classes_]

    def _codes(self, y: ArrayLike) -> Array:
        labels = pd.Series(column_or_1d(y))
        codes = labels.map({name: code for code, name in enumerate(self.classes_)})
        if (codes.isna() & labels.notna()).any():
            raise ValueError(f"y holds a class other than {self.classes_.tolist()}.")
        return np.asarray(codes, dtype=np.float64)


def _by_site(
    x: Array, y: Array, sites: ArrayLike | None, default: str
) -> list[tuple[Indices, Records]]:
    if sites is not None and pd.isna(np.asarray(sites)).any():
        raise InputError("Some rows have no site; give each one.")
    names = np.full(len(x), default) if sites is None else np.asarray(sites).astype(str)
    check_consistent_length(x, y, names)
    columns = [f"x{column:07}" for column in range(x.shape[1])]
    found = []
    for name in np.unique(names).tolist():
        rows = np.flatnonzero(names == name)
        subjects = pd.Index([f"{row:07}" for row in range(len(rows))])
        features, target = pd.DataFrame(x[rows], subjects, columns), pd.Series(y[rows], subjects)
        found.append((rows, Records(name, features, pd.DataFrame(index=subjects), target)))
    return found
