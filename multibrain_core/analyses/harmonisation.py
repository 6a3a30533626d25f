"""`harmonisation`: ComBat that keeps the terms' effects. Scanners' effects never leave a site."""

from typing import Annotated, Literal

from pydantic import Field

from multibrain_core.data.design import Factor
from multibrain_core.images.blocks import VoxelBlock
from multibrain_core.methods.model_file import StoredModel
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.statistics.linear import counts, products, sites, voxels
from multibrain_core.statistics.protected import terms
from multibrain_core.study.analysis_specs import AnalysisSpec
from multibrain_core.study.consistency import refuse_unprotected
from multibrain_core.study.schema import Study
from multibrain_core.study.terms import spelled
from multibrain_core.values import Array, Value


class TableStandard(Value):
    """What every scanner's features are harmonised to, in their own units."""

    kind: Literal["table-standard"] = "table-standard"
    features: tuple[str, ...]
    centre: Array
    """α: the sources' mean where every column of the design is zero."""
    reference: Reference
    noise: Array | None = None
    """The share of σ² that lies within people, if the study had repeated scans."""


class ImageStandard(Value):
    """What every scanner's voxels are harmonised to."""

    kind: Literal["image-standard"] = "image-standard"
    blocks: tuple[VoxelBlock, ...]
    """Each is centred on α and scaled by σ."""


class HarmonisationFile(StoredModel):
    """The file of a harmonisation, with which a new site harmonises its own scans."""

    standard: Annotated[TableStandard | ImageStandard, Field(discriminator="kind")]


def fits_with_noise(study: Study) -> bool:
    """Whether a protected column joins the shared fit. Noise would drown it at every voxel."""
    repeated_term = study.every_visit and study.reference_class is None
    return study.protected and not (study.voxelwise or repeated_term)


def guiding_class(study: Study) -> int | None:
    """The level of a protected column whose people alone show their scanner's effect, if any."""
    if study.reference_class is None and study.protected and not fits_with_noise(study):
        return 0
    return study.reference_class


def guiding_levels(study: Study) -> dict[str, tuple[str, ...]]:
    """For each column, the levels of those who show their scanner's effect. Empty if all do."""
    level = guiding_class(study)
    return study.reference_levels | (
        {} if level is None else {study.target: (study.classes[level],)}
    )


def _check(study: Study) -> None:
    if study.covariates or (study.target and not study.protected):
        key = "covariates" if study.covariates else "target"
        raise ValueError(f"{key!r} is not for the analysis 'harmonisation'; use 'terms'")
    if study.components:
        raise ValueError("'components' is not for the analysis 'harmonisation'; take it out")
    if not study.protected:
        return
    own = [term for term in study.parsed_terms if study.target in (f.column for f in term)]
    if not own and study.reference_class is None:
        raise ValueError("'target' is not for the analysis 'harmonisation'; use 'terms'")
    number = not (study.classes or fits_with_noise(study))
    needs_exact = {
        **{f"the term {spelled(term)!r}": term != (Factor(study.target),) for term in own},
        "a slope at every voxel" if study.voxelwise else 'a slope with visit = "all"': number,
    }
    refuse_unprotected(study, needs_exact)


SPEC = AnalysisSpec(
    description="fit the terms' effects, with which each site harmonises its own scans",
    statistics=(
        counts.DesignCounts,
        counts.AbsenceCounts,
        products.DesignProducts,
        products.TermProducts,
        sites.ScannerMeans,
        voxels.VoxelTermProducts,
        voxels.VoxelScannerMeans,
        terms.ResidualGain,
        terms.ResidualProducts,
        terms.ScannerTotals,
    ),
    steps=(TableStandard, ImageStandard),
    keys=("terms", "knots"),
    model="analyses.harmonisation:HarmonisationFile",
    repeated_scans=True,
    every_scan=True,
    check=_check,
)
