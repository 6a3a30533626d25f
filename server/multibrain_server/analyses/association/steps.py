"""A study of association, from the prepared study to its findings."""

from collections.abc import Coroutine
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from multibrain_core.brain.placing import is_volume
from multibrain_core.errors import InputError
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.numerics.linear.least_squares import LinearFit
from multibrain_core.statistics.linear.sites import Estimates, SiteEstimates
from multibrain_core.study.schema import ModelName
from multibrain_server.analyses.association.participants import describe_participants
from multibrain_server.analyses.association.regions import RegionalTest
from multibrain_server.analyses.association.remarks import check_pooled, remarks
from multibrain_server.analyses.association.results import AssociationResults
from multibrain_server.analyses.association.voxels import VoxelTests
from multibrain_server.linear_model.hypotheses import Hypothesis, check_estimable, tested
from multibrain_server.linear_model.protected import fit_protected
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.linear_model.tables import TableTotals, estimating_sites
from multibrain_server.linear_model.voxels import VoxelPass
from multibrain_server.prepared import Prepared
from multibrain_server.results import Outcome


async def run(prepared: Prepared, whole: Prepared | None = None) -> Outcome[AssociationResults]:
    """Check the design's counts, gather its totals, and test each hypothesis at each feature.

    If the features are derived from those of another study, the results describe that, `whole`.
    """
    study, plan = prepared.study, prepared.plan
    prepared.aggregator.step = "Fitting"
    setup = await ModelSetup.settle(prepared)
    prepared = replace(prepared, set_aside=prepared.set_aside | setup.set_aside)
    design = study.whole_design(prepared.space)
    wanted, mixed = tested(study, design), "mixed" in study.model
    steps: list[Coroutine[Any, Any, Any]] = [
        (whole or prepared).describe(),
        describe_participants(prepared, setup.design),
        TableTotals.gather(setup, plan, means=mixed),
        _site_estimates(prepared, wanted),
    ]
    common, participants, totals, by_site = await together(steps)
    if prepared.sloped:  # Each slope has used up one scan.
        parts = [(t._replace(scans=t.scans - t.scanners), own) for t, own in totals.parts]
        totals = replace(totals, parts=parts)
    known = tested(study, setup.design)
    results = AssociationResults(
        **dict(common) | {"set_aside": common.set_aside | setup.set_aside},
        findings=(),
        participants=participants,
        scans=round(totals.fullest.scans),
        knots=design.knots,
        remarks=(
            *check_estimable(totals.fullest, setup.design, known),
            *remarks(study, prepared.space.target, setup, known),
        ),
    )
    if geometry := plan.layout.geometry:
        files, results = TemporaryDirectory(), results.replace(on_surface=not is_volume(geometry))
        voxels = VoxelTests(VoxelPass(prepared, totals.fullest), wanted, Path(files.name))
        return Outcome(voxels.run(results), files=files)

    within = totals.fit()
    fits: dict[ModelName, LinearFit] = {"fixed": within}
    if mixed:
        fits["mixed"] = totals.fit(random_scanners=True)
    if study.protected:
        fits["fixed"], within, counts = await fit_protected(
            prepared, design, setup.design, totals.fullest, within
        )
        results = results.replace(participants=participants.replace(noisy_counts=counts))
    tests = [RegionalTest(prepared, h, fits, within, by_site.get(h.name, {})) for h in wanted]
    return Outcome(_with_regions(results, tests))


async def _site_estimates(
    prepared: Prepared, wanted: list[Hypothesis]
) -> dict[str, dict[str, Estimates]]:
    """For each hypothesis of one degree of freedom, the estimates of the sites that gave any."""
    single = [each for each in wanted if not each.joint]
    rosters, study = estimating_sites(prepared, len(single)), prepared.study
    if study.voxelwise or study.protected or not single or len(rosters) < 2:
        return {}
    statistic = SiteEstimates(contrasts=tuple(each.contrast for each in single))
    answers = await ask([Question(statistic, roster) for roster in rosters.values()])
    return {
        hypothesis.name: {
            site: Estimates._make(field[place] for field in own)
            for site, own in zip(rosters, answers, strict=True)
            if np.any(own.errors[place])
        }
        for place, hypothesis in enumerate(single)
    }


def _with_regions(results: AssociationResults, tests: list[RegionalTest]) -> AssociationResults:
    for test in tests if "meta" in results.study.model else ():
        check_pooled(test.hypothesis, list(test.by_site), results.policy.min_subjects)
    found = [(test, rows) for test in tests if (rows := test.associations())]
    if tests and not found:
        raise InputError("No feature can be tested on these terms; choose other 'features'.")
    return results.replace(
        findings=tuple(test.finding(rows) for test, rows in found),
        associations=tuple(row for _, rows in found for row in rows),
        site_estimates=tuple(each for test, rows in found for each in test.site_estimates(rows)),
    )
