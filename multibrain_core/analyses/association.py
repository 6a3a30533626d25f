"""`association`: each feature's adjusted relation to some terms, and how it varies over sites."""

from multibrain_core.data.design import Factor
from multibrain_core.statistics.linear import counts, products, sites, voxels
from multibrain_core.statistics.protected import terms
from multibrain_core.study.analysis_specs import AnalysisSpec
from multibrain_core.study.consistency import refuse_unprotected
from multibrain_core.study.schema import Study
from multibrain_core.study.terms import parse_term, spelled


def _check(study: Study) -> None:
    if not study.terms:
        raise ValueError('the key \'terms\' is missing; add it, as terms = ["diagnosis", "age"]')
    if not study.test:
        raise ValueError(f"the key 'test' is missing; add it, as test = [\"{study.terms[0]}\"]")
    if study.covariates or study.target not in {"", *study.in_terms, *study.reference_levels}:
        key = "covariates" if study.covariates else "target"
        raise ValueError(f"{key!r} is not for the analysis 'association'; use 'terms'")
    if study.components:
        raise ValueError("'components' is not for the analysis 'association'; take it out")
    if study.voxelwise and len(set(study.model)) > 1:
        raise ValueError("'model' has several, but voxels take one a study; choose one")
    for text in study.test if set(study.model) == {"meta"} else ():
        if any(factor.spline for factor in parse_term(text)):
            raise ValueError(
                f"'meta' pools single estimates, and {text!r} has several; use 'mixed'"
            )
    for name, levels in study.reference_levels.items():
        if name in study.in_tests and len(levels) == 1:
            raise ValueError(
                f"'reference' fits the model on {levels[0]!r} alone, so {name!r} cannot be tested; "
                f"take it out, and list {levels[0]!r} first under [levels] to compare with it"
            )
    if study.protected:
        _check_protected(study)


def _check_protected(study: Study) -> None:
    """Noise leaves a regional effect of the clinical column itself, with fixed scanners."""
    clinical, plain = study.target, (Factor(study.target),)
    others = [t for t in study.parsed_terms if t != plain and clinical in (f.column for f in t)]
    needs_exact = {
        "a test at every voxel": study.voxelwise,
        **{f"the model {name!r}": name != "fixed" for name in study.model},
        **{f"the term {spelled(term)!r}": True for term in others},
        'visit = "all"': study.every_visit,
        "a 'reference'": study.reference,
    }
    refuse_unprotected(study, needs_exact)


SPEC = AnalysisSpec(
    description="estimate how each feature differs with the tested terms",
    statistics=(
        counts.DesignCounts,
        counts.AbsenceCounts,
        counts.LevelProfiles,
        products.DesignProducts,
        products.TermProducts,
        sites.ScannerMeans,
        sites.SiteEstimates,
        voxels.VoxelTermProducts,
        voxels.VoxelScannerMeans,
        voxels.VoxelSiteEstimates,
        terms.ResidualGain,
        terms.ResidualProducts,
        terms.ScannerTotals,
    ),
    keys=("terms", "knots", "test", "model"),
    repeated_scans=True,
    check=_check,
)
