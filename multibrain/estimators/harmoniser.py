"""ComBat as a scikit-learn transformer."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from multibrain.api import PolicyName, make_study, under_policy
from multibrain.estimators.rows import FEATURES, SiteRows, by_site, column_names, places, validated
from multibrain_client.analyses.harmonisation.scans import SiteScans
from multibrain_client.data.records import Records
from multibrain_core.analyses.harmonisation import HarmonisationFile, TableStandard
from multibrain_core.errors import InputError, listed
from multibrain_core.numerics.combat_model import FEWEST, ScannerEffect
from multibrain_core.values import Array, Mask
from multibrain_server.analyses.harmonisation.steps import fit_only
from multibrain_simulations.simulation import federate, simulated_site

ONE_SITE = "site"


class MultiSiteHarmoniser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer that removes each site's offsets and scales by ComBat, and keeps some terms.

    A site that `fit` saw keeps the effect that was found then, so even one of its rows can be
    transformed. Any other site's effect is estimated from the rows that come together.
    Nothing leaves this process, so the fit is exact. `y` is never used.

    Parameters
    ----------
    terms : sequence of str or int, optional
        Names or positions of the columns of X whose linear effects are kept, such as sex as 0 or 1.
    smooth : sequence of str or int, optional
        The same for columns with a smooth effect, such as age. Both kinds pass through unchanged.
    site_column : str, default "site"
        The column of a data frame that names each row's site. It is not returned.
    policy : {"open", "default"}, default "open"
        The disclosure rules. "default" gives what real sites would get.

    Attributes
    ----------
    model_ : HarmonisationFile
        The standard that all sites are harmonised to.
    effects_ : dict of str to ScannerEffect
        Each site's `location` and `scale`, in the features' residual standard deviations.
    results_ : HarmonisationResults
        How the sites differed.
    n_features_in_ : int
        The number of columns seen in `fit`, without that of sites.
    """

    __metadata_request__fit: ClassVar = {"sites": True}
    __metadata_request__transform: ClassVar = {"sites": True}

    def __init__(
        self,
        terms: Sequence[str | int] | None = None,
        smooth: Sequence[str | int] | None = None,
        site_column: str | None = "site",
        policy: PolicyName = "open",
    ) -> None:
        self.terms, self.smooth, self.site_column, self.policy = terms, smooth, site_column, policy

    def fit(self, X: ArrayLike, y: object = None, sites: ArrayLike | None = None) -> Self:
        """Fit the standard across the sites of these rows, and estimate each site's effect.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features and terms, with NaN for a missing value.
        y : ignored
        sites : array-like of shape (n_samples,), optional
            Each row's site. By default those in `site_column`, or else all rows are of one site.

        Returns
        -------
        self
            The fitted transformer.

        Raises
        ------
        InputError
            If the data or the parameters cannot be used.
        """
        x, sites = validated(self, X, sites, reset=True)
        smooth = places(self, "smooth")
        kept = sorted({*places(self, "terms"), *smooth})
        self._columns = names = column_names(x.shape[1], kept)
        terms = [f"spline({names[i]})" if i in smooth else names[i] for i in kept]
        settings = {"features": FEATURES, "terms": terms, "demographic": [names[i] for i in kept]}
        study, own = make_study({"analysis": "harmonisation"} | settings), self._by_site(x, sites)
        policy = own[0].records.policy.replace(
            demographic=study.demographic, secure_aggregation=False
        )
        study, records = under_policy(
            study.replace(release="exact"),
            [replace(each.records, policy=policy) for each in own],
            self.policy,
        )
        with TemporaryDirectory() as folder:
            simulated = [simulated_site(each, Path(folder)) for each in records]
            outcome = federate(study, simulated, run=fit_only, fork=False)
        (model,), self.results_ = outcome.models.values(), outcome.results
        assert isinstance(model, HarmonisationFile)
        self.model_ = model
        self.effects_ = {each.site: self._effect(each) for each in records}
        if unused := [names.index(name) for name in self.results_.set_aside]:
            reasons = listed(dict.fromkeys(self.results_.set_aside.values()))
            warnings.warn(f"The columns {unused} were set aside: {reasons}.", stacklevel=2)
        return self

    def transform(self, X: ArrayLike, sites: ArrayLike | None = None) -> Array:
        """Remove each row's site's effect.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The features and terms, with NaN for a missing value.
        sites : array-like of shape (n_samples,), optional
            Each row's site, or one name for all. By default those in `site_column`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            X with its features harmonised. NaN where a site has too few values of one.

        Raises
        ------
        InputError
            If the rows lack their sites, or a new site has fewer than 5.
        """
        check_is_fitted(self, "model_")
        x, sites = validated(self, X, sites, reset=False)
        if sites is None and list(self.effects_) != [ONE_SITE]:
            raise InputError(
                f"These rows came without sites; give `sites`, or keep the column "
                f"{self.site_column or 'site'!r} in X."
            )
        standard, harmonised = self._standard, x.copy()
        place = {name: number for number, name in enumerate(self._columns)}
        columns = np.array([place[name] for name in standard.features])
        for own, records in self._by_site(x, sites):
            effect = self.effects_.get(records.site) or self._effect(records)
            rows = self._against(records)[0]
            values = standard.centre + standard.reference.harmonise(rows, effect)
            harmonised[np.ix_(own, columns)] = values
        return harmonised

    def fit_transform(
        self, X: ArrayLike, y: object = None, sites: ArrayLike | None = None
    ) -> Array:
        """`fit` and then `transform`, both with these sites."""
        return self.fit(X, y, sites).transform(X, sites)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The names of the columns of X, without that of sites."""
        if input_features is not None:
            input_features = [each for each in np.ravel(input_features) if each != self.site_column]
        return np.asarray(super().get_feature_names_out(input_features))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _standard(self) -> TableStandard:
        assert isinstance(self.model_.standard, TableStandard)
        return self.model_.standard

    def _by_site(self, x: Array, sites: ArrayLike | None) -> list[SiteRows]:
        return by_site(x, self._columns, np.zeros(len(x)), sites, default=ONE_SITE)

    def _against(self, records: Records) -> tuple[Array, Array, Mask]:
        study, space = self.model_.study, self.model_.space
        design = study.whole_design(space)
        return SiteScans(records, study, design).against(self._standard)

    def _effect(self, records: Records) -> ScannerEffect:
        _, residuals, guides = self._against(records)
        if guides.any(axis=1).sum() < FEWEST:
            raise InputError(
                f"Site {records.site!r} has fewer than {FEWEST} rows with every term, too few to "
                "show its effect; add rows, or leave it out."
            )
        return ScannerEffect.of(np.where(guides, residuals, np.nan))
