"""A normative study, from the prepared study to its model."""

from collections.abc import Coroutine, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from multibrain_core.analyses.normative import FittedNorm, NormativeFile
from multibrain_core.brain.pictures import draw_map
from multibrain_core.federation.rounds import together
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.write import save_map
from multibrain_core.numerics.linear.least_squares import CrossProducts
from multibrain_core.numerics.normative.norm import Norm
from multibrain_core.numerics.normative.skew import skewness
from multibrain_core.protocol.messages import AnalysisStep
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_server.analyses.normative import fitting
from multibrain_server.analyses.normative.chart import centile_chart, ranges_of
from multibrain_server.analyses.normative.fitting import NormFit
from multibrain_server.analyses.normative.results import FeatureNorm, NormativeResults
from multibrain_server.linear_model.hypotheses import check_estimable
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.linear_model.tables import TableTotals
from multibrain_server.maps.listing import MAPS, listed_map, with_picture
from multibrain_server.prepared import Prepared
from multibrain_server.results import BrainMap, Outcome

DRAWN_FROM = 0.02
"""The explained share of variance from which a region or voxel is coloured."""


async def run(prepared: Prepared) -> Outcome[NormativeResults]:
    """Fit the norm, and send it to every site to score its own people with."""
    study, plan, layout = prepared.study, prepared.plan, prepared.space.layout
    prepared.aggregator.step = "Fitting"
    setup = await ModelSetup.settle(prepared)
    fitting.check_size(prepared, setup)
    steps: list[Coroutine[Any, Any, Any]] = [prepared.describe(), TableTotals.gather(setup, plan)]
    common, totals = await together(steps)
    fit_norm = fitting.fit_voxels if layout.geometry else fitting.fit_table
    fit = await fit_norm(prepared, setup, totals)
    ranges = ranges_of(setup.design, common)
    fitted = FittedNorm(norm=fit.norm, used=fit.used, ranges=ranges)
    prepared.aggregator.tell(AnalysisStep(step=fitted))
    sources = tuple(plan.sites(plan.everyone))
    model = NormativeFile(study=study, space=prepared.space, sources=sources, fitted=fitted)

    names = list(compress(layout.features, fit.used))
    explained = _explained(fit.norm, totals.fullest)
    unused = dict.fromkeys(compress(layout.features, ~fit.used), fitting.NOTHING_LEFT)
    common = common.replace(
        features=len(explained),
        set_aside=common.set_aside | unused | setup.set_aside,
        voxels_set_aside=fit.voxels_set_aside,
    )
    results = NormativeResults(
        **dict(common),
        reference_people=round(fit.people.max()),
        explained=np.median(explained),
        scores_change=fit.norm.change_variance is not None,
        norms=tuple(_described(fit, names, explained)),
        chart=centile_chart(fit.norm, setup.design, ranges, names, explained),
        knots=setup.design.knots,
        remarks=tuple(check_estimable(totals.fullest, setup.design, [])),
    )
    outcome = Outcome(results, {"normative": model})
    if not layout.geometry:
        return outcome
    files = TemporaryDirectory()
    maps = _maps(fit, explained, layout.geometry, study, Path(files.name))
    return replace(outcome, results=results.replace(maps=tuple(maps)), files=files)


def _explained(norm: Norm, totals: CrossProducts) -> Array:
    design = totals.design[int(totals.repeated) :].sum(axis=0) / (totals.people - totals.scanners)
    variance = np.sum(design @ norm.slopes * norm.slopes, axis=0)
    return np.asarray(variance / (variance + norm.spread**2))


def _described(fit: NormFit, names: list[str], explained: Array) -> Iterator[FeatureNorm]:
    norm, skews = fit.norm, skewness(fit.norm.skew)
    for place, name in enumerate(names):
        yield FeatureNorm(
            feature=name,
            people=round(fit.people[place]),
            mean=norm.mean[place] + norm.origin @ norm.slopes[:, place],
            sd=norm.spread[place],
            explained=explained[place],
            skewness=skews[place],
            scanner_sd=norm.spread[place] * np.sqrt(norm.offset_variance[place]),
        )


def _maps(
    fit: NormFit, explained: Array, geometry: Geometry, study: Study, folder: Path
) -> Iterator[BrainMap]:
    mean = fit.norm.mean + fit.norm.origin @ fit.norm.slopes
    kinds = {"mask": np.ones(1), "mean": mean, "sd": fit.norm.spread, "explained": explained}
    maps = {name: np.zeros(geometry.size, np.float32) for name in kinds}
    for name, values in maps.items():
        values[fit.used] = kinds[name]
        save_map(values, geometry, folder / MAPS, name)
        entry = listed_map(name, geometry)
        if name == "explained":
            drawing = draw_map(values, geometry, study, name, DRAWN_FROM, maps["mean"])
            entry = with_picture(entry, folder, name, drawing, DRAWN_FROM)
        yield entry
