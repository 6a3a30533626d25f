"""A study of harmonisation, from the prepared study to the standard that every site is sent."""

from collections.abc import Coroutine, Iterator
from typing import Any

import numpy as np

from multibrain_core.analyses.harmonisation import (
    HarmonisationFile,
    ImageStandard,
    TableStandard,
)
from multibrain_core.data.design import Design
from multibrain_core.errors import InputError, listed
from multibrain_core.federation.rounds import together
from multibrain_core.images.blocks import VoxelBlock, places
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.numerics.linear.least_squares import CrossProducts, least_squares, projection
from multibrain_core.protocol.messages import MOST_BYTES, AnalysisStep
from multibrain_server.analyses.harmonisation import findings
from multibrain_server.analyses.harmonisation.fitting import (
    StandardFit,
    scanners_of,
    table_standard,
)
from multibrain_server.analyses.harmonisation.results import FeatureSpread, HarmonisationResults
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.linear_model.tables import TableTotals
from multibrain_server.linear_model.voxels import VoxelPass
from multibrain_server.prepared import Prepared
from multibrain_server.results import Outcome

DESCRIBED_VOXELS = 20_000
"""About this many, evenly spaced, stand for an image in the report."""


async def run(prepared: Prepared) -> Outcome[HarmonisationResults]:
    """Fit the standard, and send it to every site."""
    outcome = await fit_only(prepared)
    (file,) = outcome.models.values()
    assert isinstance(file, HarmonisationFile)
    prepared.aggregator.step = "Harmonising at the sites"
    prepared.aggregator.tell(AnalysisStep(step=file.standard))
    return outcome


async def fit_only(prepared: Prepared) -> Outcome[HarmonisationResults]:
    """Fit the terms within scanners, and describe the scanners' offsets from that standard."""
    study, space, plan = prepared.study, prepared.space, prepared.plan
    prepared.aggregator.step = "Fitting"
    setup = await ModelSetup.settle(prepared)
    steps: list[Coroutine[Any, Any, Any]] = [
        prepared.describe(),
        TableTotals.gather(setup, plan, means=True, every_scanner=False),
    ]
    common, totals = await together(steps)
    known, design = setup.design, study.whole_design(space)
    _check(prepared, known, totals.fullest)
    scanners = scanners_of(prepared)

    standard: TableStandard | ImageStandard
    if study.voxelwise:
        voxels = VoxelPass(prepared, totals.fullest)
        blocks, samples = zip(*_blocks(voxels, known, design, len(scanners)), strict=True)
        standard, fit, spreads = ImageStandard(blocks=blocks), StandardFit.joined([*samples]), []
        used = sum(len(block.centre) for block in blocks)
        common = common.replace(voxels_set_aside=voxels.set_aside)
    else:
        fit = await table_standard(prepared, known, design, totals)
        unfitted = np.array(space.layout.features)[np.isnan(fit.spread + fit.centre)].tolist()
        aside = dict.fromkeys(unfitted, "too little of it varies within scanners") | setup.set_aside
        kept = np.flatnonzero([name not in aside for name in space.layout.features])
        standard = _in_own_units(fit := fit.only(kept), prepared, kept, totals.fullest.repeated)
        each = zip(standard.features, standard.reference.spread, fit.scanner_share, strict=True)
        spreads = [FeatureSpread(feature=name, sd=sd, scanner_share=s) for name, sd, s in each]
        used, common = len(kept), common.replace(set_aside=common.set_aside | aside)
    if not used:
        raise InputError("Every feature was set aside; check that the sites' scans vary alike.")

    results = HarmonisationResults(
        **dict(common.replace(features=used)),
        scans=round(totals.fullest.scans),
        people=round(totals.fullest.people),
        scanner_share=np.median(fit.scanner_share),
        scanners=tuple(findings.offsets(fit, scanners, totals.fullest)),
        spreads=tuple(spreads),
        effects=tuple(findings.effects(fit, known, design, totals.fullest)),
        curves=tuple(findings.curves(fit, design)),
        knots=design.knots,
    )
    sources = tuple(plan.sites(plan.everyone))
    file = HarmonisationFile(study=study, space=space, sources=sources, standard=standard)
    return Outcome(results, models={"harmonisation": file})


def _check(prepared: Prepared, design: Design, totals: CrossProducts) -> None:
    """Refuse a term whose effect would go with the scanners', and a standard that cannot be had."""
    fixed = np.diag(projection(totals.directions())[0]) < 1 - 1e-6
    # Reference people all have the same level, and everyone else's difference stays in any case.
    levels = prepared.study.reference_levels.keys()
    own = (term for term in design.terms if levels.isdisjoint(design.factors(term)))
    if lost := [design.names[i] for term in own for i in design.places(term) if fixed[i]]:
        raise InputError(
            f"The effect of {listed(lost)} cannot be kept, as the scanners and other terms "
            "determine it; add sites where it varies, or change 'terms' or [levels] in the study."
        )
    if not (totals.clusters and len(totals.clusters.people)):
        raise InputError(
            f"No scanner has {prepared.policy.min_subjects} people in the 'reference', so their "
            "mean may not leave; widen it, or add sites."
        )
    geometry = prepared.plan.layout.geometry
    if prepared.study.voxelwise and geometry:
        most = MOST_BYTES // (np.float32().nbytes * geometry.size) - 5
        if len(design.names) > most:
            raise InputError(
                f"Images of {geometry.size:,} voxels leave room for {max(most, 0)} columns of "
                f"terms, and the study has {len(design.names)}; use fewer 'terms' or 'knots'."
            )


def _in_own_units(
    fit: StandardFit, prepared: Prepared, kept: np.ndarray, repeated: bool
) -> TableStandard:
    space, scale = prepared.space, prepared.space.scale[kept]
    return TableStandard(
        features=tuple(space.layout.features[place] for place in kept),
        centre=space.centre[kept] + scale * fit.centre,
        reference=Reference(slopes=fit.slopes * scale, spread=fit.spread * scale),
        noise=fit.noise if repeated else None,
    )


def _blocks(
    voxels: VoxelPass, known: Design, design: Design, scanners: int
) -> Iterator[tuple[VoxelBlock, StandardFit]]:
    """Each block's standard, and that of a sample of its voxels."""
    every = voxels.geometry.size // DESCRIBED_VOXELS + 1
    for block in voxels.blocks():
        totals = block.totals._replace(clusters=block.totals.clusters or voxels.design.clusters)
        fit = StandardFit.of(totals, least_squares(totals), np.zeros((scanners, 1)))
        kept = block.kept.copy()
        kept[block.kept] = np.isfinite(fit.spread)
        order = np.cumsum(block.kept)[places(kept)] - 1
        fit = fit.widened(known, design).only(order)
        standard = VoxelBlock(
            voxel_range=block.voxel_range,
            kept=kept,
            centre=(voxels.unit * fit.centre).astype(np.float32),
            scale=(voxels.unit * fit.spread).astype(np.float32),
            slopes=(fit.slopes / fit.spread).astype(np.float32),
            spread=np.ones(len(fit.spread), np.float32),
        )
        yield standard, fit.only(np.arange(0, len(fit.spread), every))
