"""The closed list of statistics. A site cannot decode a request for any other."""

from typing import Annotated, get_args

from pydantic import Field

from multibrain_core.statistics.basis import FeatureProducts, ProductsAlong, Sketch
from multibrain_core.statistics.confounds import ConfoundProducts
from multibrain_core.statistics.density_ratio import RatioGradient, TargetSums
from multibrain_core.statistics.description import Demographics, WithinScanners
from multibrain_core.statistics.embedding import EmbeddingDistance, MeanEmbedding
from multibrain_core.statistics.gradient import LogisticGradient, LogisticResiduals
from multibrain_core.statistics.harmonised import HarmonisedGradient, HarmonisedResiduals
from multibrain_core.statistics.kernel_moments import KernelMoments
from multibrain_core.statistics.mixture import MixtureLikelihood, MixtureSums
from multibrain_core.statistics.moments import SecondMoments, SiteSums
from multibrain_core.statistics.prototypes import PrototypeDistances, Prototypes
from multibrain_core.statistics.regions import RegionGradient, RegionResiduals
from multibrain_core.statistics.scores import (
    ClassScores,
    Losses,
    PairedLosses,
    ProbabilitySums,
    RegressionScores,
    RocCurve,
)
from multibrain_core.statistics.screening import (
    ColumnSquares,
    ColumnSums,
    DominatedColumns,
    Screening,
)
from multibrain_core.statistics.selection import (
    SelectorGradient,
    WeightedGradient,
    WeightedResiduals,
)
from multibrain_core.statistics.site_model import SiteModel
from multibrain_core.statistics.spread import TargetSpread
from multibrain_core.statistics.voxels import (
    CovariatesWithinScanners,
    ScoreProducts,
    VoxelMoments,
    VoxelProducts,
    VoxelScreening,
    VoxelSketch,
    VoxelsWithinScanners,
)

_Listed = (
    Screening
    | ColumnSums
    | ColumnSquares
    | DominatedColumns
    | FeatureProducts
    | Sketch
    | ProductsAlong
    | VoxelScreening
    | VoxelMoments
    | VoxelSketch
    | ScoreProducts
    | VoxelProducts
    | VoxelsWithinScanners
    | CovariatesWithinScanners
    | SecondMoments
    | SiteSums
    | TargetSpread
    | LogisticResiduals
    | LogisticGradient
    | SiteModel
    | SelectorGradient
    | WeightedResiduals
    | WeightedGradient
    | HarmonisedResiduals
    | HarmonisedGradient
    | TargetSums
    | RatioGradient
    | MixtureLikelihood
    | MixtureSums
    | RegionResiduals
    | RegionGradient
    | Prototypes
    | PrototypeDistances
    | KernelMoments
    | Losses
    | PairedLosses
    | RegressionScores
    | ClassScores
    | ProbabilitySums
    | RocCurve
    | ConfoundProducts
    | Demographics
    | WithinScanners
    | MeanEmbedding
    | EmbeddingDistance
)

AnyStatistic = Annotated[_Listed, Field(discriminator="kind")]
STATISTICS = get_args(_Listed)
DESCRIPTIONS = {each.name(): each.__doc__.splitlines()[0] for each in STATISTICS}
