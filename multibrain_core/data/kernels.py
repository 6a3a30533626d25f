"""The geometry of one site's subjects: a Gaussian kernel, a graph, and functions smooth on both."""

from typing import Self

import numpy as np
from scipy.linalg import eigh

from multibrain_core.data.sample import Sample
from multibrain_core.values import Array, Value

NEIGHBOURS = 10

MOST_LANDMARKS = 500
"""A larger site's kernel is approximated from this many of its subjects (Nyström)."""

NEGLIGIBLE = 1e-6
"""The share of a kernel's leading eigenvalue below which a component is left out."""


def measures(sample: Sample) -> Array:
    """All that is known of each subject: the site's own features, if any, then the predictors."""
    return sample.x if sample.own is None else np.hstack([sample.own, sample.x])


def units(sample: Sample) -> Array:
    """What to divide the measures by. Only the site's own features are not yet standardised."""
    shared = np.ones(sample.x.shape[1])
    if sample.own is None:
        return shared
    return np.append(np.where(np.ptp(sample.own, axis=0) > 0, sample.own.std(axis=0), 1), shared)


def evenly(count: int, most: int) -> slice:
    """At most `most` of `count` rows, spread over them all."""
    return slice(None, None, max(-(-count // most), 1))


def squared_distances(left: Array, right: Array) -> Array:
    """The squared Euclidean distance from each row of `left` to each row of `right`."""
    distances = left @ (-2 * right.T)
    distances += np.sum(left**2, axis=1)[:, None]
    distances += np.sum(right**2, axis=1)
    return np.maximum(distances, 0, out=distances)


def width_of(distances: Array) -> float:
    """The w of a kernel exp(−d²/w) under which a typical pair has similarity 0.6."""
    return 2 * distances.mean() or 1.0


def signed(vectors: Array) -> Array:
    """The columns, each with its largest entry positive."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])])


def leading(matrix: Array, most: int) -> tuple[Array, Array]:
    """The largest eigenvalues that are not negligible, in falling order, and their vectors."""
    values, vectors = eigh(matrix, subset_by_index=(max(len(matrix) - most, 0), len(matrix) - 1))
    kept = np.flatnonzero(values > NEGLIGIBLE * max(values[-1], NEGLIGIBLE))[::-1]
    return values[kept], signed(vectors[:, kept])


def centred(kernel: Array) -> Array:
    """A symmetric kernel matrix, centred in its feature space."""
    means = kernel.mean(axis=0)
    return kernel - means - means[:, None] + means.mean()


def neighbour_graph(distances: Array) -> Array:
    """Symmetric weights with a mean degree of 1.

    A neighbour's weight falls to zero at the first point that is not one, so ties decide nothing.
    """
    count = len(distances)
    others = distances + np.diag(np.full(count, np.inf))
    rank = min(NEIGHBOURS, count - 2)
    if rank < 1:
        return np.zeros_like(distances)
    reach = np.partition(others, rank, axis=1)[:, [rank]] + NEGLIGIBLE * width_of(distances)
    weights = np.maximum(1 - others / reach, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return (weights + weights.T) / 2


def laplacian(graph: Array) -> Array:
    """The unnormalised Laplacian of a graph's matrix of weights."""
    return np.diag(graph.sum(axis=1)) - graph


class KernelMap(Value):
    """Σ_j weights_j k(x, landmark_j) + offset. Landmarks are subjects: it never leaves."""

    centre: Array
    unit: Array
    landmarks: Array
    width: float
    weights: Array
    """(landmarks, functions)."""
    offset: Array

    @classmethod
    def principal(cls, sample: Sample, most: int) -> Self:
        """Kernel principal components: centred over the sample, and each of unit kernel norm."""
        rows, unit = measures(sample), units(sample)
        centre = rows.mean(axis=0)
        landmarks = (rows[evenly(len(rows), MOST_LANDMARKS)] - centre) / unit
        distances = squared_distances(landmarks, landmarks)
        width = width_of(distances)
        values, vectors = leading(centred(np.exp(-distances / width)), most)
        uncentred = cls(
            centre=centre,
            unit=unit,
            landmarks=landmarks,
            width=width,
            weights=vectors / np.sqrt(values),
            offset=np.zeros(len(values)),
        )
        return uncentred.replace(offset=-uncentred(rows).mean(axis=0))

    def __call__(self, rows: Array) -> Array:
        distances = squared_distances((rows - self.centre) / self.unit, self.landmarks)
        return np.exp(-distances / self.width) @ self.weights + self.offset

    def mixed(self, coefficients: Array, offset: Array | float = 0) -> Self:
        """Linear combinations of these functions, one a column."""
        return self.replace(
            weights=self.weights @ coefficients, offset=self.offset @ coefficients + offset
        )

    def graph(self, rows: Array) -> Array:
        standard = (rows - self.centre) / self.unit
        return neighbour_graph(squared_distances(standard, standard))


def smooth_basis(sample: Sample, most: int) -> tuple[KernelMap, Array]:
    """Uncorrelated functions of mean 0 and variance 1 over the sample, and the roughness of each.

    Roughness is the squared kernel norm plus the variation between neighbours, with equal weight
    over the whole basis. It is diagonal in this basis, and rises along it.
    """
    rows, components = measures(sample), KernelMap.principal(sample, most)
    values = components(rows)
    if not (size := values.shape[1]):
        return components, np.zeros(0)
    covariance = values.T @ values / len(rows)
    norm, variation = np.eye(size), values.T @ laplacian(components.graph(rows)) @ values
    totals = [np.trace(np.linalg.solve(covariance, form)) for form in (norm, variation)]
    form = norm / totals[0] + variation / (totals[1] + NEGLIGIBLE)
    roughness, rotation = eigh(size * form / 2, covariance)
    return components.mixed(signed(rotation)), roughness
