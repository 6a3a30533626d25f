"""One file a method. A method is a coroutine from `Sources` to a `Model`."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from pydantic import Field

from multibrain_core.federation.sources import Sources
from multibrain_core.methods import bayesian_cca, hierarchical, pls_stack, site_models
from multibrain_core.methods.baselines import combat, mean, pooled
from multibrain_core.methods.geometric import discriminative_clusters, kema, kernel_matching
from multibrain_core.methods.weighting import importance_weighting, mixture_regression, selector
from multibrain_core.models.linear import Linear

AnyModel = Annotated[
    Linear
    | combat.Combat
    | importance_weighting.ImportanceWeighting
    | mixture_regression.MixtureRegression
    | pls_stack.PlsStack
    | site_models.SiteModels
    | selector.Selector
    | bayesian_cca.BayesianCCA
    | discriminative_clusters.DiscriminativeClusters
    | kema.KemaClasses
    | kema.KemaRegression
    | kernel_matching.KernelMatching
    | hierarchical.HierarchicalRegression
    | hierarchical.HierarchicalClasses,
    Field(discriminator="kind"),
]

METHODS: dict[str, Callable[[Sources], Coroutine[Any, Any, AnyModel]]] = {
    "mean": mean.fit,
    "covariates": pooled.fit_covariates,
    "pooled": pooled.fit,
    "combat": combat.fit,
    "site-models": site_models.fit,
    "selector": selector.fit,
    "bayesian-cca": bayesian_cca.fit,
    "hierarchical": hierarchical.fit,
    "importance-weighting": importance_weighting.fit,
    "mixture-regression": mixture_regression.fit,
    "pls-stack": pls_stack.fit,
    "discriminative-clusters": discriminative_clusters.fit,
    "kema": kema.fit,
    "kernel-matching": kernel_matching.fit,
}
