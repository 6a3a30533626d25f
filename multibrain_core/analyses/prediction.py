"""`prediction`: fit each method, validate it at held-out sites, and predict at every site."""

from typing import Literal

from multibrain_core.errors import listed
from multibrain_core.methods.fitted import Fitted
from multibrain_core.statistics.linear.products import DesignProducts, TermProducts
from multibrain_core.statistics.protected.scores import ExpectedScores, NoisyScores
from multibrain_core.statistics.protected.target import (
    ClippingGain,
    TargetProducts,
    TargetTotal,
    TargetVariation,
)
from multibrain_core.statistics.reporting import validation
from multibrain_core.statistics.reporting.embedding import EmbeddingDistance, MeanEmbedding
from multibrain_core.statistics.sums.confounds import ConfoundProducts
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.analysis_specs import AnalysisSpec
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import Study
from multibrain_core.values import Value


class HeldOut(Value):
    """Models fitted without one site group, for its sites to predict their labelled people with."""

    kind: Literal["held-out"] = "held-out"
    group: int
    models: dict[str, Fitted]


class FinalModels(Value):
    """Models fitted on all sources, with which each site writes its own predictions."""

    kind: Literal["final-models"] = "final-models"
    models: dict[str, Fitted]
    method: str
    """The one that the verdict is about."""


def _check(study: Study) -> None:
    if not study.target:
        raise ValueError("the key 'target' is missing; add it above the first [section]")
    if study.terms:
        raise ValueError("'terms' is not for the analysis 'prediction'; take it out")
    if study.primary is not None and study.primary not in study.all_methods:
        raise ValueError(f"'primary' is {study.primary!r}; choose one of the 'methods'")
    if study.own_features and study.adjust_for:
        raise ValueError("'adjust_for' needs shared features; leave out 'own_features'")
    if set(study.export) - {"latent"} and "combat" not in study.all_methods:
        raise ValueError("'export' asks for harmonised features; add 'combat' to 'methods'")
    if "latent" in study.export and not any(METHODS[name].latent for name in study.all_methods):
        having = listed(name for name, spec in METHODS.items() if spec.latent)
        raise ValueError(f"'export' asks for latent coordinates; add {having} to 'methods'")
    for name in study.named_methods:
        if name != "all" and (reason := study.unsuited(name)):
            raise ValueError(f"'methods' holds {name!r}, which {reason}")


SPEC = AnalysisSpec(
    description="predict the target, and validate each method at held-out sites",
    statistics=(
        ConfoundProducts,
        DesignProducts,
        TermProducts,
        SecondMoments,
        MeanEmbedding,
        EmbeddingDistance,
        validation.Losses,
        validation.PairedLosses,
        validation.RegressionScores,
        validation.ClassScores,
        validation.ProbabilitySums,
        validation.RocCurve,
        ClippingGain,
        TargetProducts,
        TargetTotal,
        TargetVariation,
        ExpectedScores,
        NoisyScores,
    ),
    steps=(HeldOut, FinalModels),
    keys=("methods", "primary", "validation", "regions", "export", "own_features", "adjust_for"),
    check=_check,
)
