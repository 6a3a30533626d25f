"""Totals of random Fourier features (Rahimi, Recht 2007), for the test of site differences.

Only everyone's mean embedding is released. A site compares its own with that, and reports scores.
"""

from math import prod
from typing import Literal, NamedTuple

import numpy as np

from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.statistics.base import PREDICTORS, Reach, Statistic, Total
from multibrain_core.statistics.releases import Counts, Embedding, Releases, Scalars, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array


class _Embedding(Statistic[Total]):
    reads = PREDICTORS

    frequencies: Array
    """(features, k). Each gives a cosine and a sine."""
    reference: Reference | None = None
    """If given, the features are harmonised first."""

    @classmethod
    def serves(cls, study: Study) -> bool:
        return not study.own_features and super().serves(study)

    def embed(self, sample: MemberSample) -> Array:
        """(people, 2k): rows of length 1, whose products are about a Gaussian kernel's values."""
        features = sample.x[:, : len(self.frequencies)]
        if self.reference:
            features = sample.harmonised(self.reference)
        angles = features @ self.frequencies
        return np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(angles.shape[1])


class Embedded(NamedTuple):
    """A number of people, and the sums of their random Fourier features."""

    people: float
    sums: Array


class MeanEmbedding(_Embedding[Embedded]):
    """Sums of sines and cosines of the features over all groups, to tell which sites differ."""

    kind: Literal["mean-embedding"] = "mean-embedding"
    total = Embedded
    reach = Reach.EVERYONE

    def releases(self, sizes: Sizes) -> Releases:
        return {"people": Counts(), "sums": Embedding(2 * prod(self.frequencies.shape[1:]))}

    def compute(self, sample: MemberSample) -> Embedded:
        return Embedded(len(sample), self.embed(sample).sum(axis=0))


class KernelSums(NamedTuple):
    """Sums of k(i, j), the product of two people's embeddings less everyone's mean."""

    own: float
    """Σ k(i, i)."""
    pairs: float
    """Σ k(i, j). This and the next are over people who are all different."""
    squares: float
    """Σ k(i, j)²."""
    triangles: float
    """Σ k(i, j) k(j, l) k(l, i)."""


class EmbeddingDistance(_Embedding[KernelSums]):
    """Four scores of how far the site's features, as a whole, are from everyone's."""

    kind: Literal["embedding-distance"] = "embedding-distance"
    total = KernelSums
    reach = Reach.SITE
    takes_target_site = True

    centre: Array

    def releases(self, sizes: Sizes) -> Releases:
        return dict.fromkeys(KernelSums._fields, Scalars())

    def compute(self, sample: MemberSample) -> KernelSums:
        rows = self.embed(sample) - self.centre
        own, scatter = np.sum(rows**2, axis=1), rows.T @ rows
        # The products of the rows have the traces of the scatter, which stays small as they grow.
        repeating = own @ np.sum(rows @ scatter * rows, axis=1)
        return KernelSums(
            own=own.sum(),
            pairs=np.sum(rows.sum(axis=0) ** 2) - own.sum(),
            squares=np.sum(scatter**2) - np.sum(own**2),
            triangles=np.sum(scatter @ scatter * scatter) - 3 * repeating + 2 * np.sum(own**3),
        )
