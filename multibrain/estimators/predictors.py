"""A regressor and a classifier that learn across sites, and adapt to each new one."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from multibrain.estimators.base import MultiSiteEstimator
from multibrain_core.values import Array


class MultiSiteRegressor(RegressorMixin, MultiSiteEstimator):  # type: ignore[misc]
    """A regressor that learns across sites and adapts to each target site.

    `fit` simulates the sites. Predicting adapts the model to each site among the rows that it is
    given, so a row's prediction depends on the rows that come with it.

    Parameters
    ----------
    method : str, default "hierarchical"
        The name of one method.
    policy : {"default", "open"}, optional
        The disclosure rules; "open" is for public data only. By default they apply if `fit` is
        given sites.
    labels : int, default 0
        How many of its own labels each held-out site adapts with in validation.
    seed : int, default 0
        Picks those labels.
    release : {"exact", "protected"}, default "exact"
        Nothing leaves this process, so no noise is needed. "protected" shows what it would cost.
    confounds : list of str or int, optional
        The names or positions of the columns of X that are regressed out of the others.
    site_column : str, default "site"
        A column of X that, if it is there, gives each row's site and is no feature.

    Attributes
    ----------
    model_ : ModelFile
        The fitted model, which knows the columns of X by position. For one that a site can apply
        to its own files, use `run_study`.
    coef_, intercept_ : ndarray
        For a linear method such as "pooled", as in scikit-learn's linear models.
    results_ : PredictionResults
        The scores at held-out sites, which are worked out when first read.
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
            Each row's site. By default those in `site_column`, or else all are of one new site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for all rows. NaN for the rest.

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
            Each row's site. By default those in `site_column`, or else all are of one new site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for all rows. NaN for the rest.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends. NaN for a row that lacks over half of its features.
        """
        return self._predict(X, sites, y)[:, 1:]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> float:
        """The R² of `predict(X, sites)`, which does not see y."""
        return float(r2_score(y, self.predict(X, sites), sample_weight=sample_weight))


class MultiSiteClassifier(ClassifierMixin, MultiSiteEstimator):  # type: ignore[misc]
    """A classifier that learns across sites and adapts to each target site.

    `fit` simulates the sites. Predicting adapts the model to each site among the rows that it is
    given, so a row's prediction depends on the rows that come with it.

    Parameters
    ----------
    method : str, default "hierarchical"
        The name of one method.
    policy : {"default", "open"}, optional
        The disclosure rules; "open" is for public data only. By default they apply if `fit` is
        given sites.
    labels : int, default 0
        How many of its own labels each held-out site adapts with in validation.
    seed : int, default 0
        Picks those labels.
    release : {"exact", "protected"}, default "exact"
        Nothing leaves this process, so no noise is needed. "protected" shows what it would cost.
    confounds : list of str or int, optional
        The names or positions of the columns of X that are regressed out of the others.
    site_column : str, default "site"
        A column of X that, if it is there, gives each row's site and is no feature.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes seen in `fit`, sorted.
    model_ : ModelFile
        The fitted model, which knows the columns of X by position. For one that a site can apply
        to its own files, use `run_study`.
    coef_, intercept_ : ndarray
        For a linear method such as "pooled", as in scikit-learn's linear models.
    results_ : PredictionResults
        The scores at held-out sites, which are worked out when first read.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    __metadata_request__predict_proba: ClassVar = {"sites": True}

    def predict(
        self, X: ArrayLike, sites: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Predict the most probable class, adapting to each site among the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features, with NaN for a missing value.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default those in `site_column`, or else all are of one new site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for all rows. NaN for the rest.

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
            Each row's site. By default those in `site_column`, or else all are of one new site.
        y : array-like of shape (n_samples,), optional
            Any known labels, which sharpen the adaptation for all rows. NaN for the rest.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. NaN for a row that lacks over half of its features.
        """
        return self._predict(X, sites, y)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> float:
        """The accuracy of `predict(X, sites)`, which does not see y."""
        return float(accuracy_score(y, self.predict(X, sites), sample_weight=sample_weight))

    def _as_scikit_learn(self, scores: Array) -> Array:
        two_classes = len(self.classes_) == 2
        return np.diff(scores).T if two_classes else scores.T

    def _learn_classes(self, y: ArrayLike) -> list[str]:
        labels = np.asarray(pd.Series(column_or_1d(y)).dropna().infer_objects())
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) == 1:
            raise ValueError("y has only one class; a classifier needs two or more.")
        return [str(name) for name in self.classes_]

    def _codes(self, y: ArrayLike) -> Array:
        labels = pd.Series(column_or_1d(y))
        codes = labels.map({name: code for code, name in enumerate(self.classes_)})
        if (codes.isna() & labels.notna()).any():
            raise ValueError(f"y holds a class other than {self.classes_.tolist()}.")
        return np.asarray(codes, dtype=np.float64)
