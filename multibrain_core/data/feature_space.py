"""The columns of a study, and the map from them to the predictors that every method uses."""

import numpy as np

from multibrain_core.data.sample import Target
from multibrain_core.images.geometry import Geometry
from multibrain_core.values import Array, Value

WIDE = 1000
WIDE_VARIANCE = 100


def total_variance(features: int) -> int:
    """Of the features among the predictors, before any of it is lost to a reduction.

    Each counts 1, but a basis scales very many down: methods and covariates expect numbers near 1.
    """
    return features if features <= WIDE else WIDE_VARIANCE


def least_penalty(features: int, people: int, variances: Array) -> float:
    """The ridge penalty that stands for very many features beyond components of these variances.

    Those are nearly orthogonal from person to person, so in a fit to all features they add to
    the diagonal of the kernel, as a penalty does. Without them a fit follows other sites' offsets.
    """
    if features <= WIDE:
        return 0
    left = max(1 - variances.sum() / features, 0) * total_variance(features)
    return float(left * people / max(people - 1 - len(variances), 1))


class Covariate(Value):
    """A covariate's name, and its levels if it is a category."""

    name: str
    levels: tuple[str, ...] = ()
    """Each level after the first has an indicator column. A number has no levels."""

    @property
    def width(self) -> int:
        return len(self.levels) - 1 if self.levels else 1


class Layout(Value):
    """The features, then the covariates' columns."""

    features: tuple[str, ...]
    covariates: tuple[Covariate, ...]
    sizes: dict[str, float]
    """A numeric column's rough size at a typical site, by which a site notices other units."""
    geometry: Geometry | None = None
    """In a study of voxels. It has no features until their components have been found."""
    parcellation: str = ""
    """The atlas of the cortical regions at most sites, if their tables tell."""

    @property
    def columns(self) -> list[str]:
        """The name behind each column; a covariate's is repeated for its indicators."""
        return [*self.features, *(c.name for c in self.covariates for _ in range(c.width))]

    @property
    def width(self) -> int:
        """The number of columns and voxels."""
        return len(self.columns) + (self.geometry.size if self.geometry else 0)

    @property
    def covariate_width(self) -> int:
        return sum(covariate.width for covariate in self.covariates)

    def indicators(self, features: int | None = None) -> tuple[int, ...]:
        """Where the indicator columns are, also after a reduction to this many features."""
        discrete = [bool(c.levels) for c in self.covariates for _ in range(c.width)]
        start = len(self.features) if features is None else features
        return tuple(start + offset for offset, is_level in enumerate(discrete) if is_level)

    def without(self, names: set[str]) -> "Layout":
        return self.replace(
            features=tuple(name for name in self.features if name not in names),
            covariates=tuple(c for c in self.covariates if c.name not in names),
        )


class VoxelBasis(Value):
    """What a space knows of its basis of images, which is kept in a file of its own."""

    voxels: int
    digest: str
    mixing: Array
    """(the file's directions, components)."""
    spread: Array
    """Each component's standard deviation among the sources, roughly."""


class Space(Value):
    """The map from a study's columns to its predictors: their scales and any shared basis."""

    layout: Layout
    target: Target
    centre: Array
    scale: Array
    """Each column's mean and standard deviation over all sources. No label enters them."""
    basis: Array | None = None
    """(features, components), orthogonal, if the features had to be reduced."""
    images: VoxelBasis | None = None
    """If given, the features are themselves the components of images."""
    least_penalty: float = 0

    @property
    def measures(self) -> int:
        """The features or voxels that the predictors were made from."""
        return self.images.voxels if self.images else len(self.layout.features)

    @property
    def components(self) -> int:
        return len(self.layout.features) if self.basis is None else self.basis.shape[1]

    @property
    def dimensions(self) -> int:
        return self.components + self.layout.covariate_width

    def of_images(self, images: VoxelBasis) -> "Space":
        """This space of covariates alone, with the components as its features."""
        count = images.mixing.shape[1]
        return self.replace(
            layout=self.layout.replace(features=tuple(f"component {i + 1}" for i in range(count))),
            centre=np.append(np.zeros(count), self.centre),
            scale=np.append(np.ones(count), self.scale),
            images=images,
        )

    def places(self, covariates: tuple[str, ...]) -> tuple[int, ...]:
        """Where these covariates' columns are among the predictors."""
        names = self.layout.columns[len(self.layout.features) :]
        return tuple(i for i, name in enumerate(names, self.components) if name in covariates)

    def standard(self, columns: Array) -> Array:
        return (columns - self.centre) / self.scale

    def predictors(self, columns: Array) -> Array:
        return self.projected(self.standard(columns))

    def projected(self, standard: Array) -> Array:
        """The predictors of standardised columns, which without a basis are the same array."""
        if self.basis is None:
            return standard
        features, covariates = np.hsplit(standard, [len(self.basis)])
        return np.hstack([features @ self.basis, covariates])
