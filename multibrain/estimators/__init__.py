"""The methods as scikit-learn estimators, with the sites simulated in this process."""

from multibrain.estimators.harmoniser import MultiSiteHarmoniser
from multibrain.estimators.predictors import MultiSiteClassifier, MultiSiteRegressor
from multibrain.estimators.scoring import SiteScorer

__all__ = ["MultiSiteClassifier", "MultiSiteHarmoniser", "MultiSiteRegressor", "SiteScorer"]
