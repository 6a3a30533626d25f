"""A site's subjects as statistics and models see them: numbers only, with no IDs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from multibrain_core.images.blocks import Voxels
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.privacy.policy import Policy
from multibrain_core.values import Array, Indices, Mask, Value


class Target(Value):
    """What is predicted, and its coding as columns of a second-moment matrix."""

    classes: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    positive: bool = False
    """Whether a numeric target is above zero at every source, so that it has a log column."""

    @property
    def width(self) -> int:
        return len(self.classes) or 1 + self.positive

    def columns(self, y: Array) -> Array:
        """(n, width): an indicator a class, or the standardised target and perhaps its log.

        The log column touches the plain one at the centre, so both are of order 1. Centre and
        scale only keep the arithmetic accurate: no method's result may depend on them.
        """
        if self.classes:
            return np.eye(len(self.classes))[y.astype(int)]
        columns = [(y - self.centre) / self.scale]
        if self.positive:
            columns.append(np.log(y / self.centre) * self.centre / self.scale)
        return np.column_stack(columns)

    def restore(self, u: Array, log: bool = False) -> Array:
        """Values of the plain column, or of the log column, in the target's own units."""
        if log:
            return self.centre * np.exp(u * self.scale / self.centre)
        return self.centre + self.scale * u


@dataclass(frozen=True)
class Sample:
    site: str
    target: Target
    x: Array
    """(n, d): the features, standardised over all sources and perhaps reduced, then covariates."""
    y: Array
    """(n,): the target in its own units or the index of the class; NaN without a label."""
    is_source: bool = False
    """Whether the model at hand has already been fitted on these labels."""
    expected_rates: tuple[float, ...] = ()
    """The share of each class that the site expects among its subjects, if it has said."""
    reference: Array | None = None
    """(n,): the class of those named for being in it, else NaN. They say nothing about rates."""
    policy: Policy = field(default_factory=Policy)
    discrete: tuple[int, ...] = ()
    """The columns of x that indicate a covariate's level."""
    group: Indices | None = None
    """(n,): each subject's group, once the study has a plan."""
    scanner: Indices | None = None
    """(n,): each subject's scanner. Those of only a few people count as one with others."""
    columns: Array | None = None
    """(n, p): the standardised features and covariates, before any reduction or adjustment."""
    observed: Mask | None = None
    """(n, p): which of those cells were read, and not filled in."""
    own: Array | None = None
    """(n, any): in a study of sites' own features, those as read. x then holds only covariates."""
    held_out: Mapping[str, Array] = field(default_factory=dict)
    """Each method's predictions for these subjects while their group was held out."""
    turn: Indices | None = None
    """(n,): those in one turn were predicted with the help of the same labels."""
    truth: Array | None = None
    """(n,): what those predictions are scored against. In y one extreme label may be capped."""
    secret_normals: Callable[[int], Array] | None = None
    """k ↦ (n, k) standard normal draws from the site's secret, the same on a rerun."""
    harmonised: Callable[[Reference], Array] | None = None
    """The features, harmonised a scanner at a time to a reference and then reduced like x."""
    voxels: Voxels | None = None
    """The images, while their basis is being made."""
    voxelwise: Array | None = None
    """(n, components): the images, harmonised voxel by voxel and then reduced like x."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def labelled(self) -> Mask:
        return ~np.isnan(self.y)

    @property
    def outcomes(self) -> Array:
        """(n, target.width): the target's columns. Every subject must have a label."""
        return self.target.columns(self.y)

    def only(self, rows: Mask | Indices) -> Self:
        """Some of the subjects."""
        arrays = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        held_out = {method: predictions[rows] for method, predictions in self.held_out.items()}
        some = replace(self, secret_normals=None, harmonised=None, voxels=None)
        return replace(some, **arrays, held_out=held_out)  # type: ignore[arg-type]

    def with_labels(self, rows: Mask | Indices) -> Self:
        """All subjects, with every label hidden except those of `rows`."""
        y = np.full(len(self), np.nan)
        y[rows] = self.y[rows]
        return replace(self, y=y, held_out={}, truth=None)
