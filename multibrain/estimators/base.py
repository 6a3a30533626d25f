"""What the regressor and the classifier share: a study of one method, and its model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import check_is_fitted, column_or_1d

from multibrain.api import PolicyName, make_study, under_policy
from multibrain.estimators.rows import FEATURES, by_site, column_names, places, validated
from multibrain.offline import NEW_SITE, predict_records
from multibrain_client.data.columns import usable
from multibrain_client.reading.failed import without_failed
from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.models.linear import Linear
from multibrain_core.values import Array
from multibrain_server.analyses import Steps
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.analyses.prediction.steps import fit_only
from multibrain_server.results import Outcome
from multibrain_simulations.simulation import federate, simulated_site

ONE_SITE = (
    "These rows came without sites, and were adapted to as one. If they are of several, give "
    "`sites`, keep the column {column!r} in X, or score with SiteScorer. If not, give its name "
    "as `sites`."
)


class MultiSiteEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of `MultiSiteRegressor` and `MultiSiteClassifier`, which document its parameters."""

    __metadata_request__fit: ClassVar = {"sites": True}
    __metadata_request__predict: ClassVar = {"sites": True}
    __metadata_request__score: ClassVar = {"sites": True}

    model_: ModelFile

    def __init__(
        self,
        method: str = "hierarchical",
        policy: PolicyName | None = None,
        labels: int = 0,
        seed: int = 0,
        release: Literal["exact", "protected"] = "exact",
        confounds: Sequence[str | int] | None = None,
        site_column: str | None = "site",
    ) -> None:
        self.method, self.policy, self.labels, self.seed = method, policy, labels, seed
        self.release, self.confounds, self.site_column = release, confounds, site_column

    def fit(self, X: ArrayLike, y: ArrayLike, sites: ArrayLike | None = None) -> Self:
        """Fit the method across the sites of these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features and any confounds, with NaN for a missing value.
        y : array-like of shape (n_samples,)
            The target. Rows with NaN or None are unlabelled.
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default those in `site_column`, or else all rows are of one site.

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
        x, sites = validated(self, X, sites, reset=True)
        y = column_or_1d(y, warn=True)
        if np.all(pd.isna(y)):
            raise ValueError("Input y contains NaN and nothing else; label some rows.")
        confounds = places(self, "confounds")
        self._columns = column_names(x.shape[1], confounds)
        known = tuple(self._columns[place] for place in confounds)
        settings = {"target": "y", "features": FEATURES, "classes": self._learn_classes(y)}
        settings |= {"adjust_for": known, "demographic": known}
        chosen = {"methods": self.method, "release": self.release, "seed": self.seed}
        study = make_study(settings | chosen | {"validation": {"labels": self.labels}})
        if (method := study.methods[0]) == "all" or len(study.methods) > 1:
            raise InputError("An estimator has one method; to compare several, use run_study.")
        records = []
        for rows, own in by_site(x, self._columns, self._codes(y), sites, default="site"):
            # Nothing leaves this process, and masks would change no total.
            policy = own.policy.replace(demographic=known, secure_aggregation=False)
            records.append(kept := without_failed(replace(own, policy=policy), study))
            if failed := rows[
                ~own.among(frozenset(kept.target.index) - kept.predicted_only)
            ].tolist():
                warnings.warn(f"The rows {failed} were left out as failed scans.", stacklevel=2)
        unfederated = sites is None and self.release == "exact"
        self._study, self._records = under_policy(
            study, records, self.policy or ("open" if unfederated else "default")
        )
        self.__dict__.pop("results_", None)
        self.model_ = cast(ModelFile, self._run(fit_only).models[method])
        return self

    @cached_property
    def results_(self) -> PredictionResults:
        """The scores at held-out sites, from a whole study that runs when they are first read."""
        check_is_fitted(self, "model_")
        if not hasattr(self, "_records"):
            raise AttributeError("A pickle holds no rows; read `results_` before pickling.")
        results: PredictionResults = self._run().results
        return results

    @property
    def coef_(self) -> Array:
        """A linear model's weights on the columns of X, in their units, before any adaptation."""
        return self._as_scikit_learn(self._affine()[0])

    @property
    def intercept_(self) -> Array:
        """The intercept that goes with `coef_`."""
        return self._as_scikit_learn(self._affine()[1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """All but the rows that `fit` saw, so that a pickle gives nobody away."""
        return {name: kept for name, kept in super().__getstate__().items() if name != "_records"}

    def _run(self, steps: Steps | None = None) -> Outcome[Any]:
        with TemporaryDirectory() as folder:
            sites = [simulated_site(each, Path(folder)) for each in self._records]
            return federate(self._study, sites, run=steps, fork=False)

    def _predict(self, X: ArrayLike, sites: ArrayLike | None, y: ArrayLike | None) -> Array:
        check_is_fitted(self, "model_")
        x, sites = validated(self, X, sites, reset=False)
        codes = np.full(len(x), np.nan) if y is None else self._codes(y)
        predictions = np.full((len(x), len(self.model_.study.classes) or 3), np.nan)
        for rows, records in by_site(x, self._columns, codes, sites, default=NEW_SITE):
            predicted = predict_records(self.model_, records)
            predictions[rows[usable(records)]] = predicted.predictions
            unnamed = sites is None and len(self.model_.sources) > 1
            if unnamed and not np.array_equal(predicted.predictions, predicted.unadapted):
                warnings.warn(ONE_SITE.format(column=self.site_column or "site"), stacklevel=3)
        return predictions

    def _affine(self) -> tuple[Array, Array]:
        """The weights, (columns of X, scores), and the intercepts."""
        check_is_fitted(self, "model_")
        space, fitted = self.model_.space, self.model_.fitted
        if type(fitted.model) is not Linear:
            raise AttributeError(f"{self.method} is not linear, so it has no coefficients.")
        weights = fitted.model.weights
        if fitted.adjustment:
            weights = fitted.adjustment.predictors(np.eye(space.dimensions)) @ weights
        if space.basis is not None:
            features, others = np.vsplit(weights, [space.components])
            weights = np.vstack([space.basis @ features, others])
        weights = weights / space.scale[:, None]
        intercept = fitted.model.intercept - space.centre @ weights
        # A confound of two values, such as 1 and 2, entered as an indicator of the second.
        coded = (each.levels for each in space.layout.covariates if each.levels)
        for place, levels in zip(space.layout.indicators(), coded, strict=True):
            first, second = map(float, levels)
            weights[place] /= second - first
            intercept -= first * weights[place]
        named = pd.DataFrame(weights, space.layout.columns).reindex(self._columns, fill_value=0)
        return named.to_numpy(), intercept

    def _as_scikit_learn(self, scores: Array) -> Array:
        """An array with a last axis of scores, in the shape that scikit-learn gives it."""
        return scores.T[0]

    def _learn_classes(self, y: ArrayLike) -> list[str]:
        return []

    def _codes(self, y: ArrayLike) -> Array:
        codes: Array = column_or_1d(np.asarray(y, dtype=np.float64))
        assert_all_finite(codes, allow_nan=True, input_name="y")
        return codes
