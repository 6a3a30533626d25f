"""`kernel-matching`: match a site's subjects to the sources by the shape of their kernels alone.

After Xiao and Guo (2012). M assigns the site's subjects to a source's prototypes: each row lies on
the simplex, and a labelled subject's within its class. With f a kernel predictor of the
prototypes' classes, and L_s and L_t the Laplacians of the two neighbour graphs, the site lowers

    ‖f − y‖² + β‖f‖² + γ f'L_s f + γ (Mf)'L_t(Mf) + Σ M_ij M_kl (K_t[i, k] − s K_s[j, l])²

over f and M in turn. At the best scale s, the last term falls as the kernels' normalised HSIC
rises. An entropy term keeps M soft. The site predicts Mf, averaged over the sources.
"""

from typing import Literal, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.data.kernels import (
    NEGLIGIBLE,
    KernelMap,
    centred,
    laplacian,
    leading,
    measures,
    neighbour_graph,
    squared_distances,
    width_of,
)
from multibrain_core.data.sample import Sample
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import mean
from multibrain_core.methods.geometric.prototypes import Points, each_part
from multibrain_core.models.base import Model
from multibrain_core.numerics.temperature import sharpness, site_rates
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.statistics.sums.prototypes import PrototypeDistances, Prototypes
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array, Value

COMPONENTS = 40
"""The rank to which each kernel is cut."""
RIDGE = 1e-4
"""β."""
SMOOTHING = 0.1
"""γ."""
HARDNESS = 1.5
"""The spread of the logits that the kernels give a row of M, which sets the entropy's weight."""
LABELLED_SHARE = 0.5
"""In the kernels' match the labelled subjects together have this weight, and everyone the rest."""
TURNS = 8

EXTENSION_RIDGE = 0.1
"""Of the regression that extends Mf to any subject, relative to the kernel's mean eigenvalue."""
FOLDS = 5
SHARPNESS_SD = 1.5
MOST_SOURCES = 6


class SourceKernel(Value):
    """The low-rank kernel of one source's prototypes, with their classes."""

    shares: Array
    """Of the source's people, behind each prototype."""
    classes: Array
    factor: Array
    """Z, with K_s = ZZ'. The predictor is f = Za + b."""
    roughness: Array
    """Z'L_sZ over the number of prototypes."""

    @classmethod
    def of(cls, distances: Array, classes: Array, people: Array) -> Self:
        """The Gaussian kernel of prototypes at these squared distances."""
        values, vectors = leading(centred(np.exp(-distances / width_of(distances))), COMPONENTS)
        shares, factor = people / people.sum(), vectors * np.sqrt(values)
        factor -= shares @ factor
        roughness = factor.T @ laplacian(neighbour_graph(distances)) @ factor / len(factor)
        return cls(shares=shares, classes=classes, factor=factor, roughness=roughness)

    def predictor(self, matching: Array, graph: Array) -> Array:
        """The best predictor f, given the matching M: (..., prototypes, classes)."""
        matched, weighted = matching @ self.factor, self.factor.T * self.shares
        roughness = self.roughness + matched.mT @ (laplacian(graph) @ matched) / len(graph)
        normal = weighted @ self.factor + RIDGE * np.eye(len(weighted)) + SMOOTHING * roughness
        slopes = np.linalg.solve(normal, weighted @ self.classes)
        return self.factor @ slopes + self.shares @ self.classes

    def gains(self, matching: Array, components: Array, weights: Array) -> Array:
        """How far the kernels' mismatch falls with each entry of M, up to a factor and row terms.

        K_t is the Gram matrix of `components` without its diagonal, so that nobody's match
        confirms itself. `weights` (..., subjects, 1) add up to 1, and centre K_s.
        """
        shares = np.sum(weights * matching, axis=-2, keepdims=True)
        factor = self.factor - shares @ self.factor
        matched = weights * (matching @ factor)
        pulls = components @ (components.T @ matched)
        pulls -= np.sum(components**2, axis=1, keepdims=True) * matched
        covariance = factor.mT * shares @ factor
        hsic = np.sum(matched * pulls, axis=(-2, -1), keepdims=True)
        norm = np.sum(covariance**2, axis=(-2, -1), keepdims=True)
        scale = np.maximum(hsic, 0) / (norm + NEGLIGIBLE**2)
        return (
            2 * pulls @ factor.mT
            - scale * np.sum(factor @ covariance * factor, axis=-1)[..., None, :]
        )

    def match(self, components: Array, graph: Array, given: Array) -> Array:
        """The matching M for each set of labels.

        `given` is (sets, subjects, classes), and zero for a subject without a label.
        """
        labelled = given.sum(axis=2, keepdims=True)
        prior = np.where(given @ self.classes.T < labelled, -np.inf, np.log(self.shares))
        matching = softmax(prior, axis=2)
        # At first only the labelled subjects have a match to go by.
        weights = theirs = labelled / labelled.sum(axis=1, keepdims=True)
        for _ in range(TURNS):
            f = self.predictor(matching, graph)
            agreement = 2 * (graph @ (matching @ f)) @ f.mT
            agreement -= graph.sum(axis=1)[:, None] * np.sum(f**2, axis=2)[:, None]
            gains = self.gains(matching, components, weights)
            gains -= (gains @ self.shares)[..., None]
            spread = np.sqrt(np.mean(gains**2 @ self.shares, axis=1))[:, None, None]
            matching = softmax(prior + HARDNESS * gains / (spread + NEGLIGIBLE) + agreement, axis=2)
            weights = LABELLED_SHARE * theirs + (1 - LABELLED_SHARE) / len(graph)
        return matching


class KernelMatching(Model):
    """The sources' kernels, and once adapted, a site's classifier from matching them."""

    kind: Literal["kernel-matching"] = "kernel-matching"
    rates: Array
    sources: tuple[SourceKernel, ...]
    logits: KernelMap | None = None
    """A site's own, once it has adapted with labels of two classes."""

    def inputs(self, sample: Sample) -> Array:
        return measures(sample)

    def adapt(self, sample: Sample) -> Self:
        """Match with all labels, and without each fold of them to learn how far to trust that."""
        known = np.flatnonzero(sample.labelled)
        outcomes = sample.only(known).outcomes
        rates = site_rates(self.rates, outcomes)
        if len(np.unique(sample.y[known])) < 2:
            return self.replace(rates=rates)
        fold = np.argsort(np.argsort(sample.y[known], kind="stable")) % FOLDS
        given = np.zeros((FOLDS + 1, len(sample), len(rates)))
        given[:, known] = outcomes
        given[fold, known] = 0

        rows, kernel = measures(sample), KernelMap.principal(sample, COMPONENTS)
        components, graph = kernel(rows), kernel.graph(rows)
        scores = np.zeros_like(given)
        for source in self.sources:
            matching = source.match(components, graph, given)
            scores += matching @ source.predictor(matching, graph) / len(self.sources)

        scatter = components.T @ components
        ridge = EXTENSION_RIDGE * np.trace(scatter) / max(len(scatter), 1) * np.eye(len(scatter))
        slopes = np.linalg.solve(scatter + ridge, components.T @ scores)
        evidence = np.einsum("ik,ikc->ic", components[known], slopes[fold])
        scale = sharpness(evidence, outcomes, rates, SHARPNESS_SD)
        return self.replace(logits=kernel.mixed(scale * slopes[-1], np.log(rates)))

    def predict(self, x: Array) -> Array:
        if self.logits is None:
            return np.tile(self.rates, (len(x), 1))
        return softmax(self.logits(x), axis=1)

    def summary(self) -> dict[str, float | str]:
        return {"prototypes": float(sum(len(source.shares) for source in self.sources))}

    def remarks(self, sample: Sample) -> list[str]:
        if self.logits is not None:
            return []
        return [
            "There are no labels of two classes to match by, so the scans were not used: "
            "everyone gets the sources' class rates, moved by any labels here."
        ]


async def fit(sources: Sources) -> KernelMatching:
    """Gather the sources' kernels: one if the features are shared, and else one a site."""
    rates = (await mean.fit(sources)).predict(np.zeros((1, sources.dimensions)))[0]
    if sources.dimensions > sources.covariates:
        points = await Points.of(sources)
        distances = squared_distances(points.means, points.means)
        pooled = SourceKernel.of(distances, points.classes, points.people)
        return KernelMatching(rates=rates, sources=(pooled,))

    # Distances between sites with different features do not exist, so each is a source apart.
    identity = np.eye(len(rates))
    sites = await sources.ask(PrototypeDistances(), each_part(sources))
    complete = [site for site in sites if len(np.unique(site.labels)) == len(rates)]
    each = tuple(
        SourceKernel.of(distances, identity[labels.astype(int)], np.ones(len(labels)))
        for labels, distances in sorted(complete, key=lambda s: -len(s.labels))[:MOST_SOURCES]
    )
    # If no site has a prototype of every class, the classes are taken to be equally far apart.
    return KernelMatching(
        rates=rates, sources=each or (SourceKernel.of(1 - identity, identity, rates),)
    )


METHOD = MethodSpec(
    description="semi-supervised kernel matching (Xiao and Guo 2012)",
    fit=fit,
    models=(KernelMatching,),
    statistics=(SecondMoments, Prototypes, PrototypeDistances),
    only="classification",
    needs_labels=True,
    own_features=True,
)
