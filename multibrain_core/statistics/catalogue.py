"""The closed list of statistics. A site cannot decode a request for any other."""

from typing import TYPE_CHECKING, Annotated, Any, Union

from pydantic import Field

from multibrain_core.statistics.base import Statistic
from multibrain_core.statistics.gradients import (
    age,
    density_ratio,
    harmonised,
    logistic,
    mixture,
    regions,
    selector,
)
from multibrain_core.statistics.linear import counts, products, shape, sites
from multibrain_core.statistics.linear import voxels as linear_voxels
from multibrain_core.statistics.preparation import basis, leverage, screening, voxels
from multibrain_core.statistics.protected import methods, scores, target, terms
from multibrain_core.statistics.reporting import demographics, embedding, validation
from multibrain_core.statistics.sums import (
    confounds,
    kernel_moments,
    moments,
    prototypes,
    site_model,
    spread,
)

STATISTICS: tuple[type[Statistic[Any]], ...] = (
    screening.Screening, screening.ColumnSums, screening.ColumnSquares, screening.DominatedColumns,
    leverage.FeatureMixtures, leverage.IsolatingFeatures,
    basis.FeatureProducts, basis.Sketch, basis.ProductsAlong,
    voxels.VoxelScreening, voxels.VoxelMoments, voxels.VoxelSketch, voxels.ScoreProducts,
    voxels.VoxelProducts, voxels.VoxelsWithinScanners, voxels.CovariatesWithinScanners,
    counts.DesignCounts, counts.AbsenceCounts, products.DesignProducts, products.TermProducts,
    counts.LevelProfiles, sites.ScannerMeans, sites.SiteEstimates,
    linear_voxels.VoxelTermProducts, linear_voxels.VoxelScannerMeans,
    linear_voxels.VoxelSiteEstimates, shape.ResidualShape, shape.VoxelResidualShape,
    moments.SecondMoments, moments.SiteSums,
    spread.TargetSpread,
    logistic.LogisticResiduals, logistic.LogisticGradient,
    age.AgeResiduals, age.AgeGradient, age.AgeErrors,
    site_model.SiteModel,
    selector.SelectorGradient, selector.WeightedResiduals, selector.WeightedGradient,
    harmonised.HarmonisedResiduals, harmonised.HarmonisedGradient,
    density_ratio.TargetSums, density_ratio.RatioGradient,
    mixture.MixtureLikelihood, mixture.MixtureSums,
    regions.RegionResiduals, regions.RegionGradient,
    prototypes.Prototypes, prototypes.PrototypeDistances,
    kernel_moments.KernelMoments,
    validation.Losses, validation.PairedLosses, validation.RegressionScores,
    validation.ClassScores, validation.ProbabilitySums, validation.RocCurve,
    confounds.ConfoundProducts,
    demographics.Demographics,
    embedding.MeanEmbedding, embedding.EmbeddingDistance,
    target.TargetHistogram, target.TargetTotal, target.TargetVariation, target.TargetProducts,
    target.ClippingGain, scores.ExpectedScores, scores.NoisyScores,
    methods.SummedSiteModels, methods.ReweightedProducts,
    terms.ResidualProducts, terms.ScannerTotals, terms.ResidualGain,
)  # fmt: skip

DESCRIPTIONS = {each.name(): str(each.__doc__).splitlines()[0] for each in STATISTICS}

if TYPE_CHECKING:
    AnyStatistic = Statistic[Any]
else:
    AnyStatistic = Annotated[Union[*STATISTICS], Field(discriminator="kind")]
