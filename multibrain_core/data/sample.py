"""A site's subjects as statistics and models see them: numbers only, with no IDs.

Each stage of a study has its own type, so that a field means one thing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import partial
from typing import Self

import numpy as np

from multibrain_core.data.observations import Observations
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
    absent: bool = False
    """Whether the study predicts nothing. A label is then 0, and the target has no columns."""

    @property
    def numeric(self) -> bool:
        return not (self.classes or self.absent)

    @property
    def width(self) -> int:
        return 1 + self.positive if self.numeric else len(self.classes)

    def columns(self, y: Array) -> Array:
        """(n, width): an indicator a class, or the standardised target and perhaps its log.

        The log column touches the plain one at the centre, so both are of order 1. Centre and
        scale only keep the arithmetic accurate: no method's result may depend on them.
        """
        if self.absent:
            return np.empty((len(y), 0))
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


class Reads(Flag):
    """The kinds of column that a statistic may see, beside each person's scanner and site group."""

    FEATURES = auto()
    COVARIATES = auto()
    """And confounds."""
    TARGET = auto()
    PREDICTIONS = auto()
    """Those made for the site's people while their site group was held out."""


_EVERY_COLUMN = Reads.FEATURES | Reads.COVARIATES | Reads.TARGET


@dataclass(frozen=True, kw_only=True)
class Subjects:
    """Some subjects and their labels. Every array of a subclass has a row for each."""

    target: Target
    y: Array
    """(n,): the target in its own units or the index of the class; NaN without a label."""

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
        """Some of the subjects. All of them are not copied."""
        if rows.dtype == bool and rows.all():
            return self
        arrays = {name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def with_labels(self, rows: Mask | Indices) -> Self:
        """All subjects, with every label hidden except those of `rows`."""
        y = np.full(len(self), np.nan)
        y[rows] = self.y[rows]
        return replace(self, y=y)

    def without_target(self) -> Self:
        """The same subjects, as in a study that has no target."""
        return replace(self, target=Target(absent=True), y=np.zeros(len(self)))

    def showing(self, reads: Reads) -> Self:
        """The same subjects, with NaN in every other kind of column."""
        return self if Reads.TARGET in reads else replace(self, y=_hidden(self.y))


@dataclass(frozen=True, kw_only=True)
class RawSample(Subjects):
    """A site's contributing people before there is a scale: their columns as read."""

    x: Array
    """(n, columns): the features, then the covariates."""
    covariates: int
    """How many columns are covariates'."""
    discrete: tuple[int, ...]
    """The columns that indicate a covariate's level."""
    scanner: Indices
    policy: Policy
    complete: Mask
    """Who had no gap in the features that the site has."""
    lacking: tuple[int, ...] = ()
    """Features that nobody here has, in a study of terms. They hold a public constant."""
    member: Indices
    """Each one's row in what `draw` gives for the whole contributing set."""
    draw: Callable[[int], Array]

    def secret_normals(self, count: int) -> Array:
        """(n, count): standard normal draws from the site's secret, the same on a rerun."""
        return self.draw(count)[self.member]

    def showing(self, reads: Reads) -> Self:
        return replace(super().showing(reads), x=_shown(self.x, self.covariates, reads))


@dataclass(frozen=True, kw_only=True)
class ImageSample(Subjects):
    """A site's contributing people while the basis of their images is being made."""

    covariates: Array
    """(n, any), standardised."""
    scanner: Indices
    voxels: Voxels
    secret_normals: Callable[[int], Array]
    """k ↦ (n, k) standard normal draws from the site's secret, the same on a rerun."""
    policy: Policy
    observe: Callable[[], Observations]

    @property
    def observations(self) -> Observations:
        """The same people as rows of the study's linear model, without features."""
        return self.observe()

    def showing(self, reads: Reads) -> Self:
        if Reads.FEATURES not in reads:
            raise ValueError("images are open only to a statistic that reads features")
        covariates = self.covariates if Reads.COVARIATES in reads else _hidden(self.covariates)
        observe = partial(_observed, self.observe, reads)
        return replace(super().showing(reads), covariates=covariates, observe=observe)


@dataclass(frozen=True, kw_only=True)
class Sample(Subjects):
    """Subjects in a study's space, as a model adapts to them and predicts them."""

    site: str
    x: Array
    """(n, d): the predictors. They are the features, perhaps reduced, then the covariates."""
    columns: Array
    """(n, p): the standardised features and covariates, before any reduction or adjustment."""
    discrete: tuple[int, ...] = ()
    """The predictors that indicate a covariate's level."""
    is_source: bool = False
    """Whether the model at hand has already been fitted on these labels."""
    expected_rates: tuple[float, ...] = ()
    """The share of each class that the site expects among its subjects, if it has said."""
    reference: Array | None = None
    """(n,): the class of those named for being in it, else NaN. They say nothing about rates."""
    own: Array | None = None
    """(n, any): in a study of sites' own features, those as read. x then holds only covariates."""
    voxelwise: Array | None = None
    """(n, components): in a study of voxels, the images harmonised and then reduced like x."""


@dataclass(frozen=True, kw_only=True)
class MemberSample(Sample):
    """A site's contributing people in a study's space, as a statistic sums over them."""

    policy: Policy
    covariates: int
    """How many of `columns`, the last ones, are covariates'."""
    group: Indices
    scanner: Indices
    """Scanners of only a few people count as one with others."""
    observed: Mask
    """(n, p): which cells of `columns` were read, and not filled in."""
    member: Indices
    """Each one's row in what the next two give for the whole contributing set."""
    draw: Callable[[int], Array]
    harmonise: Callable[[Reference], Array]
    observe: Callable[[], Observations] | None = None

    @property
    def observations(self) -> Observations:
        """Every scan of these people, as rows of the study's linear model."""
        if self.observe is None:
            raise ValueError("this sample has no design")
        every = self.observe()
        return every.only(np.isin(every.person, self.member))

    @property
    def fitted(self) -> Observations:
        """Those of the scans that the model is fitted on."""
        return (scans := self.observations).only(scans.fitted)

    def secret_normals(self, count: int) -> Array:
        """(n, count): standard normal draws from the site's secret, the same on a rerun."""
        return self.draw(count)[self.member]

    def harmonised(self, reference: Reference) -> Array:
        """The features, harmonised a scanner at a time to a reference and then reduced like x."""
        return self.harmonise(reference)[self.member]

    def showing(self, reads: Reads) -> Self:
        if _EVERY_COLUMN in reads:
            return self
        x, columns = (_shown(each, self.covariates, reads) for each in (self.x, self.columns))
        observe = self.observe and partial(_observed, self.observe, reads)
        shown = replace(super().showing(reads), x=x, columns=columns, observe=observe)
        if Reads.FEATURES | Reads.COVARIATES not in reads:
            shown = replace(shown, harmonise=lambda reference: _hidden(self.harmonise(reference)))
        return shown if Reads.FEATURES in reads else replace(shown, own=None, voxelwise=None)


@dataclass(frozen=True, kw_only=True)
class HeldOutSample(Subjects):
    """Subjects with the predictions that were made without their labels."""

    predictions: Mapping[str, Array]
    """For each method."""
    truth: Array
    """(n,): what those are scored against. In y one extreme label may be capped."""
    stratum: Indices
    """(n,): those in one stratum were predicted by one adapted model."""

    def only(self, rows: Mask | Indices) -> Self:
        predictions = {method: values[rows] for method, values in self.predictions.items()}
        return replace(super().only(rows), predictions=predictions)

    def without_target(self) -> Self:
        return replace(super().without_target(), truth=np.zeros(len(self)))

    def showing(self, reads: Reads) -> Self:
        truth = self.truth if Reads.TARGET in reads else _hidden(self.truth)
        predictions = self.predictions if Reads.PREDICTIONS in reads else {}
        return replace(super().showing(reads), truth=truth, predictions=predictions)


def _observed(observe: Callable[[], Observations], reads: Reads) -> Observations:
    """Hidden features keep only their gaps. A design is made from covariates and the target."""
    if Reads.COVARIATES | Reads.TARGET not in reads:
        raise ValueError("the design is open only to a statistic that reads covariates and target")
    scans = observe()
    return (
        scans
        if Reads.FEATURES in reads
        else replace(scans, features=np.where(np.isnan(scans.features), np.nan, 0))
    )


def _hidden(values: Array) -> Array:
    return np.broadcast_to(np.nan, values.shape)


def _shown(columns: Array, covariates: int, reads: Reads) -> Array:
    if Reads.FEATURES in reads and (Reads.COVARIATES in reads or not covariates):
        return columns
    is_feature = np.arange(columns.shape[1]) < columns.shape[1] - covariates
    shown = np.where(is_feature, Reads.FEATURES in reads, Reads.COVARIATES in reads)
    return np.where(shown, columns, np.nan)
