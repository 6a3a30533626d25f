"""A scorer that tells an estimator each row's site, which scikit-learn's own do not."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest


@dataclass(frozen=True)
class SiteScorer:
    """Any of scikit-learn's scorers, on predictions that are adapted to each site.

    It requests `sites` by metadata routing, which must be enabled.

    Parameters
    ----------
    scoring : str or callable
        A scorer, or its name, such as "neg_mean_absolute_error".
    """

    scoring: str | Callable[..., float]

    def __call__(
        self, estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sites: ArrayLike | None = None
    ) -> float:
        at_sites = estimator if sites is None else _AtSites(estimator, sites)
        return float(get_scorer(self.scoring)(at_sites, X, y))

    def get_metadata_routing(self) -> MetadataRequest:
        """The request for `sites`."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sites", alias=True)
        return request


@dataclass(frozen=True)
class _AtSites:
    """An estimator whose predictions are given these sites."""

    estimator: BaseEstimator
    sites: ArrayLike

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.estimator, name)
        predicts = name.startswith("predict")
        return wraps(found)(partial(found, sites=self.sites)) if predicts else found
