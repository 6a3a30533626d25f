"""What each method suits and needs, known before any round and without loading it."""

from typing import Literal, NamedTuple


class Traits(NamedTuple):
    default: bool = False
    """Whether it runs when a study names no methods."""
    only: Literal["regression", "classification"] | None = None
    needs_labels: bool = False
    """Whether it needs a few labels at the site that it predicts at."""
    own_features: bool = False
    """Whether sites may bring different features."""
    vectors: float = 0
    """The share of the cap on gradient vectors that it asks for, beside `pooled`'s."""
    target_sites: bool = False
    """Whether the site that it adapts to adds to gradient vectors."""
    latent: bool = False
    """Whether its model gives latent coordinates."""


TRAITS = {
    "mean": Traits(default=True, own_features=True),
    "covariates": Traits(own_features=True),
    "pooled": Traits(default=True),
    "combat": Traits(default=True, vectors=0.1),
    "site-models": Traits(default=True),
    "selector": Traits(default=True, vectors=0.5, target_sites=True),
    "bayesian-cca": Traits(default=True, latent=True),
    "hierarchical": Traits(default=True),
    "importance-weighting": Traits(vectors=0.4),
    "mixture-regression": Traits(only="regression", vectors=0.5),
    "pls-stack": Traits(only="regression", vectors=0.15),
    "discriminative-clusters": Traits(only="classification", latent=True),
    "kema": Traits(needs_labels=True, own_features=True, latent=True),
    "kernel-matching": Traits(only="classification", needs_labels=True, own_features=True),
}
