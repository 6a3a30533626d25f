"""The closed list of methods, and the form in which each declares itself.

A method's module is imported when the method is first looked up, and only from this list. So the
study file and the gate import no method, and nothing that a site is sent can name a module.
"""

from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from multibrain_core.values import Value

_DECLARATIONS = {
    "mean": "baselines.mean:METHOD",
    "covariates": "baselines.pooled:COVARIATES",
    "pooled": "baselines.pooled:METHOD",
    "combat": "baselines.combat:METHOD",
    "site-models": "site_models:METHOD",
    "selector": "weighting.selector:METHOD",
    "bayesian-cca": "bayesian_cca:METHOD",
    "hierarchical": "hierarchical:METHOD",
    "importance-weighting": "weighting.importance_weighting:METHOD",
    "mixture-regression": "weighting.mixture_regression:METHOD",
    "pls-stack": "pls_stack:METHOD",
    "discriminative-clusters": "geometric.discriminative_clusters:METHOD",
    "kema": "geometric.kema:METHOD",
    "kernel-matching": "geometric.kernel_matching:METHOD",
}
"""Where each method's `MethodSpec` is, as "module:attribute" below `multibrain_core.methods`."""

DEFAULT_METHODS = (
    "mean",
    "pooled",
    "combat",
    "site-models",
    "selector",
    "bayesian-cca",
    "hierarchical",
)
"""The methods of a study that names none."""

PROTECTED_METHODS = ("mean", "pooled", "combat", "bayesian-cca", "hierarchical")
"""The same under protected release. They all learn from the same noisy totals."""


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """A method's declaration: what it is, which studies it suits, and what it asks of the sites."""

    description: str
    """A noun phrase for the report."""
    fit: Callable[[Any], Coroutine[Any, Any, Any]]
    """The coroutine from `Sources` to one of `models`."""
    models: tuple[type[Value], ...]
    """The subclasses of `Model` that `fit` can return."""
    stored: tuple[type[Value], ...] = ()
    """Those that only an earlier release fitted, whose files still open. Sites decode no others."""
    statistics: tuple[type[Value], ...]
    """Every `Statistic` that `fit` can ask for, itself or through other code."""
    only: Literal["regression", "classification"] | None = None
    """The one kind of target that it suits, if not both."""
    needs_labels: bool = False
    """Whether it needs a few labels at the site that it predicts at."""
    needs_covariates: bool = False
    """Whether the study must have covariates or confounds."""
    own_features: bool = False
    """Whether sites may bring different features."""
    vectors: float = 0
    """The share of the cap on gradient vectors that it asks for, beside `pooled`'s."""
    target_sites: bool = False
    """Whether the site that it adapts to adds to gradient vectors."""
    protected: bool = False
    """Whether it works under protected release, from the totals that `Sources` then assembles."""
    noise_share: float = 0
    """The share of μ² that it takes from the others, for noisy totals of its own."""
    latent: bool = False
    """Whether its model gives latent coordinates."""


class _Methods(Mapping[str, MethodSpec]):
    """The declarations by name, each imported when it is looked up."""

    def __getitem__(self, name: str) -> MethodSpec:
        return resolve_name(f"multibrain_core.methods.{_DECLARATIONS[name]}")

    def __iter__(self) -> Iterator[str]:
        return iter(_DECLARATIONS)

    def __len__(self) -> int:
        return len(_DECLARATIONS)


METHODS = _Methods()
