"""`kernel-matching`: match a site's subjects to the sources by the shape of their kernels alone.

After Xiao and Guo (2012). A binary M gives each of the site's subjects one of a source's
prototypes, and a labelled subject one of its own class. So K = M K_s M' is a submatrix of the
source's kernel, which is to match the site's kernel K_t. The site maximises

    tr K_t K (K + λI)⁻¹,

which is the paper's HSIC, tr K_t K, over λ if λ is large, but gains little from piling everyone on
a few extreme prototypes. With K_t = XX' and K_s = ZZ', that is to minimise

    ‖X − MZW‖² + λ‖W‖²

over W and M in turn: a ridge regression, and a choice of the nearest row of ZW. A subject takes the
class of its prototype, averaged over the sources.
"""

from typing import Literal, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.data.kernels import (
    NEGLIGIBLE,
    KernelMap,
    centred,
    leading,
    measures,
    squared_distances,
    width_of,
)
from multibrain_core.data.sample import Sample
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import mean
from multibrain_core.methods.geometric.prototypes import Points
from multibrain_core.methods.geometric.soft_matching import SoftKernel
from multibrain_core.models.base import Model
from multibrain_core.numerics.temperature import sharpness, site_rates
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.statistics.sums.prototypes import PrototypeDistances, Prototypes
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array, Indices, Value

COMPONENTS = 40
"""The rank to which each kernel is cut."""

# These three are tuned on Office-Caltech10. docs/benchmarks.md has figures with a domain left out.
RIDGE = 3.0
"""λ, where the classes' means in Z have a variance of 1."""
UNLABELLED_WEIGHT = 0.25
"""Of a subject whose class is only inferred, in the regression."""
WITHIN_CLASS = 0.6
"""How much of a prototype's deviation from its class's mean is taken to recur at a new site."""

TURNS = 9

EXTENSION_RIDGE = 0.1
"""Of the regression that extends the match to any subject, over the kernel's mean eigenvalue."""
FOLDS = 5
SHARPNESS_SD = 1.5
MOST_SOURCES = 6


class SourceKernel(Value):
    """The low-rank kernel of one source's prototypes, with their classes."""

    classes: Array
    """(prototypes, classes): indicators."""
    factor: Array
    """Z, with K_s = ZZ'."""
    centres: Array
    """Each class's mean row of Z."""

    @classmethod
    def of(cls, distances: Array, classes: Array, people: Array) -> Self:
        """The Gaussian kernel of prototypes at these squared distances, shrunk to their classes."""
        values, vectors = leading(centred(np.exp(-distances / width_of(distances))), COMPONENTS)
        shares, factor = people / people.sum(), vectors * np.sqrt(values)
        factor -= shares @ factor
        rates = shares @ classes
        centres = classes.T * shares @ factor / np.where(rates > 0, rates, 1)[:, None]
        factor = WITHIN_CLASS * factor + (1 - WITHIN_CLASS) * classes @ centres
        unit = np.sqrt(rates @ np.sum(centres**2, axis=1)) + NEGLIGIBLE
        return cls(classes=classes, factor=factor / unit, centres=centres / unit)

    def distances(self, components: Array, matched: Array, weights: Array) -> Array:
        """From each subject to each row of ZW, squared and less a term for the subject.

        W is the weighted ridge regression of X, the `components`, on MZ, the `matched` rows. A
        subject's own part in W is taken out of its products, so that no match confirms itself.
        """
        weighted = weights * matched
        normal = weighted.mT @ matched + RIDGE * np.eye(self.factor.shape[1])
        influence = weighted @ np.linalg.solve(normal, self.factor.T)
        images = influence.mT @ components
        products = components @ images.mT - np.sum(components**2, axis=1)[:, None] * influence
        return np.sum(images**2, axis=-1)[..., None, :] - 2 * products

    def match(self, components: Array, given: Array) -> Indices:
        """Each subject's prototype, for each set of labels.

        `given` is (sets, subjects, classes), and zero for a subject without a label.
        """
        labelled = given.sum(axis=2, keepdims=True)
        barred = np.where(given @ self.classes.T < labelled, np.inf, 0)
        # At first only the labelled subjects count, each at the centre of its class.
        matched, weights = given @ self.centres, labelled
        for _ in range(TURNS):
            chosen = np.argmin(self.distances(components, matched, weights) + barred, axis=2)
            matched, weights = self.factor[chosen], np.maximum(labelled, UNLABELLED_WEIGHT)
        return chosen

    def classify(self, kernel: KernelMap, rows: Array, given: Array) -> Array:
        """A vote for the class of each subject's prototype, for each set of labels.

        Its weight is the classes' share of the variance in Z. Where they hardly differ, a match
        says little about the class, and a site's few labels are too few to find that out.
        """
        separation = 1 / max(np.sum(self.factor**2, axis=1).mean(), 1)
        return separation * self.classes[self.match(kernel(rows), given)]


class KernelMatching(Model):
    """The sources' kernels, and once adapted, a site's classifier from matching them."""

    kind: Literal["kernel-matching"] = "kernel-matching"
    rates: Array
    sources: tuple[SourceKernel | SoftKernel, ...]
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
        components = kernel(rows)
        scores = np.mean([source.classify(kernel, rows, given) for source in self.sources], axis=0)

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
        return {"prototypes": float(sum(len(source.classes) for source in self.sources))}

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
    sites = await sources.ask(PrototypeDistances(), sources.each_part)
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
