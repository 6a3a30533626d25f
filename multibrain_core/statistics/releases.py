"""The kinds of thing that a statistic can release. The gate has a rule for each, and no other."""

from dataclasses import dataclass
from typing import NamedTuple

from multibrain_core.data.feature_space import Space


class Sizes(NamedTuple):
    """The sizes of a site's sample, on which those of a statistic's result may depend."""

    predictors: int
    columns: int
    """Features and covariates, before any reduction."""
    covariates: int
    outcomes: int
    """The target's columns."""
    cells: int = 0
    """The most sets of the minimum size that its people make."""
    terms: int = 0
    design_cells: int = 0
    """The columns and the cells of the study's design."""

    @classmethod
    def of(cls, space: Space, cells: int = 0) -> "Sizes":
        columns, covariates = len(space.centre), space.layout.covariate_width
        return cls(space.dimensions, columns, covariates, space.target.width, cells)


@dataclass(frozen=True)
class Counts:
    """Whole numbers of people."""

    numbers: int = 1


@dataclass(frozen=True)
class Flags:
    """Zeros and ones, whose total counts sites."""

    numbers: int = 1


@dataclass(frozen=True)
class Scalars:
    """Single sums. If they read features, there are too few of them to make up a vector more."""

    numbers: int = 1


@dataclass(frozen=True)
class PerColumn:
    """A few numbers for each column, from the site's own data and no weights of a request."""

    count: int = 1
    voxels: int | None = None
    """If given, the columns are a block of this many voxels."""


@dataclass(frozen=True)
class Vectors:
    """Weighted sums of people's rows, which rule 2 rations."""

    count: float = 1
    voxels: int | None = None
    """If given, only a block of this many voxels of each."""


@dataclass(frozen=True)
class Matrix:
    """Unweighted cross-products of this many dimensions."""

    dimensions: int


@dataclass(frozen=True)
class Draws:
    """Sums of this many features and a constant under secret weights: less than their matrix."""

    dimensions: int


@dataclass(frozen=True)
class Embedding:
    """Sums of nonlinear functions of the features, which rule 2 rations one by one."""

    numbers: int


@dataclass(frozen=True)
class PerCell:
    """This many numbers for each of some cells, where no cell is under the minimum size."""

    numbers: int = 1
    whole: bool = False


@dataclass(frozen=True)
class CellMeans:
    """The mean predictors of such cells."""


Release = (
    Counts | Flags | Scalars | PerColumn | Vectors | Matrix | Draws | Embedding | PerCell
    | CellMeans
)  # fmt: skip
Releases = dict[str, Release]
"""For each field of a statistic's result, the most that it holds."""


def is_whole(release: Release) -> bool:
    """Whether its totals are whole numbers, to which the coordinator rounds them."""
    return release.whole if isinstance(release, PerCell) else isinstance(release, Counts | Flags)
