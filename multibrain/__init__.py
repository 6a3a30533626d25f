"""Statistics and machine learning across brain imaging sites, whose subjects' data stay there."""

from importlib import import_module
from typing import TYPE_CHECKING

from multibrain_core import __version__
from multibrain_core.errors import FitError, InputError, MultibrainError, StorageError

if TYPE_CHECKING:
    from multibrain.api import run_study
    from multibrain.estimators import (
        MultiSiteClassifier,
        MultiSiteHarmoniser,
        MultiSiteRegressor,
        SiteScorer,
    )
    from multibrain.finished import FinishedStudy
    from multibrain.offline import load_model, predict

__all__ = [
    "FinishedStudy",
    "FitError",
    "InputError",
    "MultiSiteClassifier",
    "MultiSiteHarmoniser",
    "MultiSiteRegressor",
    "MultibrainError",
    "SiteScorer",
    "StorageError",
    "__version__",
    "load_model",
    "predict",
    "run_study",
]

_ON_FIRST_USE = {
    "FinishedStudy": "multibrain.finished",
    "load_model": "multibrain.offline",
    "predict": "multibrain.offline",
    "run_study": "multibrain.api",
    "MultiSiteClassifier": "multibrain.estimators",
    "MultiSiteHarmoniser": "multibrain.estimators",
    "MultiSiteRegressor": "multibrain.estimators",
    "SiteScorer": "multibrain.estimators",
}
"""These load Flower, pandas and scikit-learn, for which `multibrain --help` should not wait."""


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
