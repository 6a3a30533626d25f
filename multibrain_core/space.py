"""The columns of a study, and the map from them to the predictors that every method uses."""

import numpy as np

from multibrain_core.sample import Target
from multibrain_core.values import Array, Value


class Covariate(Value):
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

    @property
    def columns(self) -> list[str]:
        """The name behind each column; a covariate's is repeated for its indicators."""
        return [*self.features, *(c.name for c in self.covariates for _ in range(c.width))]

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


class Space(Value):
    layout: Layout
    target: Target
    centre: Array
    scale: Array
    """Each column's mean and standard deviation over all sources. No label enters them."""
    basis: Array | None = None
    """(features, components), orthonormal, if the features had to be reduced."""

    @property
    def components(self) -> int:
        return len(self.layout.features) if self.basis is None else self.basis.shape[1]

    @property
    def dimensions(self) -> int:
        return self.components + self.layout.covariate_width

    def places(self, covariates: tuple[str, ...]) -> tuple[int, ...]:
        """Where these covariates' columns are among the predictors."""
        names = self.layout.columns[len(self.layout.features) :]
        return tuple(i for i, name in enumerate(names, self.components) if name in covariates)

    def standard(self, columns: Array) -> Array:
        return (columns - self.centre) / self.scale

    def predictors(self, columns: Array) -> Array:
        standard = self.standard(columns)
        if self.basis is None:
            return standard
        features, covariates = np.hsplit(standard, [len(self.basis)])
        return np.hstack([features @ self.basis, covariates])
