"""The closed list of statistics. A site cannot decode a request for any other."""

from typing import Annotated, get_args

from pydantic import Field

from multibrain_core.statistics.gradients.density_ratio import RatioGradient, TargetSums
from multibrain_core.statistics.gradients.harmonised import HarmonisedGradient, HarmonisedResiduals
from multibrain_core.statistics.gradients.logistic import LogisticGradient, LogisticResiduals
from multibrain_core.statistics.gradients.mixture import MixtureLikelihood, MixtureSums
from multibrain_core.statistics.gradients.regions import RegionGradient, RegionResiduals
from multibrain_core.statistics.gradients.selector import (
    SelectorGradient,
    WeightedGradient,
    WeightedResiduals,
)
from multibrain_core.statistics.preparation.basis import FeatureProducts, ProductsAlong, Sketch
from multibrain_core.statistics.preparation.screening import (
    ColumnSquares,
    ColumnSums,
    DominatedColumns,
    Screening,
)
from multibrain_core.statistics.preparation.voxels import (
    CovariatesWithinScanners,
    ScoreProducts,
    VoxelMoments,
    VoxelProducts,
    VoxelScreening,
    VoxelSketch,
    VoxelsWithinScanners,
)
from multibrain_core.statistics.reporting.demographics import Demographics, WithinScanners
from multibrain_core.statistics.reporting.embedding import EmbeddingDistance, MeanEmbedding
from multibrain_core.statistics.reporting.validation import (
    ClassScores,
    Losses,
    PairedLosses,
    ProbabilitySums,
    RegressionScores,
    RocCurve,
)
from multibrain_core.statistics.sums.confounds import ConfoundProducts
from multibrain_core.statistics.sums.kernel_moments import KernelMoments
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.prototypes import PrototypeDistances, Prototypes
from multibrain_core.statistics.sums.site_model import SiteModel
from multibrain_core.statistics.sums.spread import TargetSpread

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
