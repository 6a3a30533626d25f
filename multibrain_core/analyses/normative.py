"""`normative`: each feature's distribution in the reference people, and everyone's place in it."""

from typing import Literal

from multibrain_core.methods.model_file import StoredModel
from multibrain_core.numerics.normative.calibration import Evidence
from multibrain_core.numerics.normative.norm import Norm
from multibrain_core.statistics.linear import counts, products, shape, sites, voxels
from multibrain_core.statistics.protected import terms
from multibrain_core.study.analysis_specs import AnalysisSpec
from multibrain_core.study.consistency import EXACT
from multibrain_core.study.schema import Study
from multibrain_core.values import Value, VoxelArray


class FittedNorm(Value):
    """The norm, with which each site scores its own people."""

    kind: Literal["fitted-norm"] = "fitted-norm"
    norm: Norm
    used: VoxelArray
    """Which of the layout's features, or of its voxels, the norm is of."""
    ranges: dict[str, tuple[float, float]]
    """For each numeric term, about where the sources' people lie."""


class SiteCalibration(Value):
    """What a site's reference people have shown of its scanners."""

    site: str
    scanners: dict[str, Evidence]
    calibrated_on: tuple[str, ...] = ()
    in_slopes: tuple[str, ...] = ()
    """Digests of the scans behind the evidence and the norm, which keep scores out of sample."""


class NormativeFile(StoredModel):
    """The file of a normative model."""

    fitted: FittedNorm
    calibration: SiteCalibration | None = None
    """Set once the model has been calibrated at a site, where it then stays."""


def _check(study: Study) -> None:
    if not study.terms:
        raise ValueError('the key \'terms\' is missing; add it, as terms = ["spline(age)", "sex"]')
    for key, given in {"covariates": study.covariates, "components": study.components}.items():
        if given:
            raise ValueError(f"{key!r} is not for the analysis 'normative'; take it out")
    if study.protected and study.target in study.in_terms:
        raise ValueError(
            f"{study.target!r} is clinical, and a norm cannot protect it as a term; "
            f"take it out of 'terms', or {EXACT}"
        )
    if study.target and study.reference_class is None:
        raise ValueError("'target' is not for the analysis 'normative'; use 'reference'")
    if study.protected and study.voxelwise:
        raise ValueError(
            f"{study.target!r} is clinical, and a norm at every voxel cannot protect it; give an "
            f"'atlas', choose the reference people under [include], or {EXACT}"
        )


SPEC = AnalysisSpec(
    description="fit each feature's norm, against which each site scores its own people",
    statistics=(
        counts.DesignCounts,
        counts.AbsenceCounts,
        products.DesignProducts,
        products.TermProducts,
        sites.ScannerMeans,
        shape.ResidualShape,
        voxels.VoxelTermProducts,
        shape.VoxelResidualShape,
        terms.ResidualGain,
        terms.ResidualProducts,
        terms.ScannerTotals,
    ),
    steps=(FittedNorm,),
    keys=("terms", "knots"),
    model="analyses.normative:NormativeFile",
    repeated_scans=True,
    check=_check,
)
