"""`discriminative-clusters`: a metric in which a site falls into the sources' classes.

After Shi and Sha (2012). In the coordinates z = L'x a point picks a neighbour with probability
∝ exp(−‖z − z'‖²). Picking among the sources gives each subject of the site a class posterior, and
picking among everyone gives each point a posterior of being from the site. With I_t and I_st the
information that these hold, the site maximises

    I_t − λ I_st    with trace(L'L) fixed,

from its own principal components. The sources' points are prototypes, each weighted by its people.
"""

from typing import Literal, Self

import numpy as np
from scipy.special import entr, softmax

from multibrain_core.data.kernels import evenly, leading, squared_distances
from multibrain_core.data.sample import Sample
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.geometric.prototypes import Points
from multibrain_core.models.base import Model
from multibrain_core.numerics.normals import normals
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.statistics.sums.prototypes import Prototypes
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

DIMENSIONS = 20
DOMAIN_WEIGHT = 4.0
"""λ."""
SPREAD = 4.0
"""The total variance of z at the start, which fixes the trace."""
STEPS = 30
RATE = 0.2
LONGEST_STEP = 0.2
"""Both are relative to the size of L."""

FEWEST = 10
"""A site of fewer people shows no clusters, and keeps the sources' principal components."""
MOST_SUBJECTS = 1000
"""Of a larger site, this many choose the metric: each step looks at all pairs."""

TEMPERATURES = 2 ** np.arange(-6, 6.5, 0.5)
TRIALS = 400
FLOOR = 1e-3
"""The probability that a subject's class has nothing to do with its neighbours."""


class DiscriminativeClusters(Model):
    """A soft nearest-neighbour classifier on the sources' prototypes, in a learned metric."""

    kind: Literal["discriminative-clusters"] = "discriminative-clusters"
    points: Points
    projection: Array
    """L: (predictors, dimensions)."""
    temperature: float
    """Predictions pick neighbours with probability ∝ exp(−‖z − z'‖²/temperature)."""

    @classmethod
    def of(cls, points: Points) -> Self:
        """The model before any site adapts it, with the sources' principal components as metric."""
        projection = _principal(points.covariance)
        temperature, _ = _calibration(points, projection)
        return cls(points=points, projection=projection, temperature=temperature)

    def adapt(self, sample: Sample) -> Self:
        known = sample.only(sample.labelled & (not sample.is_source))
        model = self.replace(points=self.points.joined(known.x, known.outcomes))
        if len(sample) < FEWEST:
            return model
        x = sample.x[evenly(len(sample), MOST_SUBJECTS)]
        projection = learn(self.points, x)
        temperature, confidence = _calibration(self.points, projection)
        # L was chosen to make these very subjects look certain. They may not end up more so
        # than subjects of the sources, whom it has not seen.
        distances = squared_distances(x @ projection, self.points.means @ projection)
        ladder = temperature * TEMPERATURES[TEMPERATURES >= 1]
        own = np.minimum.accumulate([_confidence(distances / t, self.points) for t in ladder])
        temperature = np.exp(np.interp(-confidence, -own, np.log(ladder)))
        return model.replace(projection=projection, temperature=temperature)

    def predict(self, x: Array) -> Array:
        distances = squared_distances(self.coordinates(x), self.coordinates(self.points.means))
        return _posterior(distances / self.temperature, self.points)

    def coordinates(self, x: Array) -> Array:
        return x @ self.projection

    def summary(self) -> dict[str, float | str]:
        return {"prototypes": float(len(self.points.people))}

    def remarks(self, sample: Sample) -> list[str]:
        if len(sample) >= FEWEST:
            return []
        return [f"Fewer than {FEWEST} subjects show no clusters, so the metric was not adapted."]


async def fit(sources: Sources) -> DiscriminativeClusters:
    """Gather the sources' prototypes. The metric is learned later, at each site."""
    return DiscriminativeClusters.of(await Points.of(sources))


def learn(points: Points, x: Array) -> Array:
    """The projection L for a site's subjects, by a fixed number of projected gradient steps."""
    deviations = x - x.mean(axis=0)
    # The sources count as one more subject, and fill the directions that a small site lacks.
    projection = _principal((deviations.T @ deviations + points.covariance) / len(x))
    size = np.linalg.norm(projection)
    for _ in range(STEPS):
        gradient = objective(projection, points, x)[1]
        step = RATE * (size * gradient - projection * np.vdot(projection, gradient) / size)
        projection = projection + size * step / np.hypot(1, np.linalg.norm(step) / LONGEST_STEP)
        projection *= size / np.linalg.norm(projection)
    return projection


def objective(projection: Array, points: Points, x: Array) -> tuple[float, Array]:
    """The objective I_t − λ I_st, and its gradient in L.

    In I_st the sources weigh as much as the site.
    """
    count, rows = len(points.people), np.vstack([points.means, x])
    shares = np.append(points.people / points.people.sum(), np.full(len(x), 1 / len(x)))
    z = rows @ projection
    affinity = np.log(shares) - squared_distances(z, z)
    np.fill_diagonal(affinity, -np.inf)

    domains = np.eye(2)[(np.arange(len(rows)) >= count).astype(int)]
    of_domain, pull = _information(affinity, domains, shares / 2)
    of_class, class_pull = _information(affinity[count:, :count], points.classes, shares[count:])
    pull *= -DOMAIN_WEIGHT
    pull[count:, :count] += class_pull
    # Each row of `pull` adds up to zero, since a shift of all its affinities changes nothing.
    slopes = 2 * (pull @ z + pull.T @ z - pull.sum(axis=0)[:, None] * z)
    return of_class - DOMAIN_WEIGHT * of_domain, rows.T @ slopes


def _information(affinity: Array, labels: Array, shares: Array) -> tuple[float, Array]:
    """H(mean p) − mean H(p) of the picked neighbours' labels, and its gradient in `affinity`."""
    picks = softmax(affinity, axis=1)
    posterior = np.maximum(picks @ labels, np.finfo(float).tiny)
    overall = shares @ posterior
    slopes = shares[:, None] * np.log(posterior / overall)
    picks *= (slopes - np.sum(slopes * posterior, axis=1, keepdims=True)) @ labels.T
    return entr(overall).sum() - shares @ entr(posterior).sum(axis=1), picks


def _principal(covariance: Array) -> Array:
    values, vectors = leading(covariance, DIMENSIONS)
    return vectors * np.sqrt(SPREAD / values.sum())


def _posterior(distances: Array, points: Points) -> Array:
    rates = np.average(points.classes, axis=0, weights=points.people)
    picks = softmax(np.log(points.people) - distances, axis=1)
    return (1 - FLOOR) * picks @ points.classes + FLOOR * rates


def _confidence(distances: Array, points: Points) -> float:
    return _posterior(distances, points).max(axis=1).mean()


def _calibration(points: Points, projection: Array) -> tuple[float, float]:
    """The temperature that best classifies source subjects by others' points, and its confidence.

    Those subjects are simulated, as a point plus the spread around it, which single ones lack.
    """
    ends = np.cumsum(points.people) / points.people.sum()
    own = np.searchsorted(ends, (np.arange(TRIALS) + np.sqrt(0.5)) / TRIALS)
    values, vectors = np.linalg.eigh(projection.T @ points.within @ projection)
    root = vectors * np.sqrt(np.where(values > 1e-9, values, 0)) @ vectors.T
    z = points.means @ projection
    noise = normals(0, TRIALS * len(root)).reshape(TRIALS, len(root))
    distances = squared_distances(z[own] + noise @ root, z)
    has_others = points.classes[own] @ points.classes.sum(axis=0) > 1
    distances[has_others, own[has_others]] = np.inf
    fits = [
        np.vdot(points.classes[own], np.log(_posterior(distances / temperature, points)))
        for temperature in TEMPERATURES
    ]
    best = np.exp(softmax(fits) @ np.log(TEMPERATURES))
    return best, _confidence(distances / best, points)


METHOD = MethodSpec(
    description="discriminative clustering (Shi and Sha 2012)",
    fit=fit,
    models=(DiscriminativeClusters,),
    statistics=(SecondMoments, Prototypes),
    only="classification",
    latent=True,
)
