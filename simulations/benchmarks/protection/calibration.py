"""Whether verdicts and intervals stay honest under the noise of protection (docs/privacy.md)."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.generated import clinical
from benchmarks.privacy.observed import Observed
from benchmarks.studies import row, study_of
from multibrain_client.prediction.predicting import predict_site
from multibrain_client.reading import read_frame
from multibrain_core.analyses.prediction import HeldOut
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.protocol.messages import AnalysisStep
from multibrain_core.study.schema import Study
from multibrain_server.results import Outcome
from multibrain_simulations.cohort import REALISTIC, Shifts, generate

STUDIES = 100
SIZES = (130, 90, 130, 60, 45)
FRESH = 10
"""For each member, the further people of their site on whom a model's true score is found."""

SHIFTS = Shifts(**vars(REALISTIC) | {"scanner_scale": 0})
"""Without scales, an effect is the same at every site."""


def traps() -> None:
    """Print what protected studies claim under the clinical traps, with no true effect."""
    clinical.traps("protected", severities=(0,))


def false_discoveries() -> None:
    """Print the share of protected studies of no true effect that have a finding."""
    clinical.false_discoveries("protected")


def coverage() -> None:
    """Print how often the 95% intervals hold the truth, each study in a population of its own."""
    row("target", "interval", "covers", "the noise's share of its variance")
    settings = {"release": "protected", "methods": "pooled", "demographic": "sex"}
    for study in (
        study_of("diagnosis", classes=["control", "patient"], adjust_for="sex", **settings),
        study_of("age", **settings),
    ):
        found = defaultdict(list)
        for seed in range(STUDIES):
            for name, truth, (lower, upper), noise in _intervals(study.replace(seed=seed)):
                found[name].append((lower <= truth <= upper, noise))
        for name, each in found.items():
            row(study.target, name, *(f"{share:.1%}" for share in np.mean(each, axis=0)))


def _intervals(study: Study) -> Iterator[tuple[str, float, tuple[float, float], float]]:
    """One study's intervals, each after its name and truth, and before its share of noise."""
    cohort = generate([(1 + FRESH) * n for n in SIZES], SHIFTS, regions=12, seed=study.seed)
    tables = {site: t[:n] for (site, t), n in zip(cohort.tables.items(), SIZES, strict=True)}
    observed = Observed.of(study, tables)
    outcome = observed.recording.outcome
    assert isinstance(outcome, Outcome)
    results, truth = outcome.results, next(iter(cohort.truth.values()))
    slopes = truth.atrophy[1] if study.classes else truth.ageing
    for effect, slope in zip(results.effects, slopes, strict=False):
        yield "a feature's effect", slope, (effect.lower, effect.upper), effect.noise

    fresh = pd.concat(
        _predicted(observed, outcome, site, cohort.tables[site][len(members) :])
        for site, members in tables.items()
    )
    by_site, errors = fresh.groupby("site"), fresh[["mean", "pooled"]].sub(fresh["y"], axis=0)
    if study.classes:
        each = [roc_auc_score(own["y"], own["pooled"]) for _, own in by_site]
        name, ranking, losses = "AUC", np.average(each, weights=by_site.size()), errors**2
    else:
        within = fresh[["y", "pooled"]] - by_site[["y", "pooled"]].transform("mean")
        name, ranking, losses = "r", np.corrcoef(within.T)[0, 1], errors.abs()
    if found := results.methods["pooled"].discrimination:
        yield name, ranking, found.over_people, found.noise
    (gain,) = (d for d in results.differences if {d.method, d.against} == {"mean", "pooled"})
    true_gain = (losses[gain.method] - losses[gain.against]).mean()
    yield "the gain over mean", true_gain, gain.over_people, gain.noise


def _predicted(
    observed: Observed, outcome: Outcome[Any], site: str, table: pd.DataFrame
) -> pd.DataFrame:
    """What the models that held a site out predict for other people of that site."""
    study, recording = observed.study, observed.recording
    (part,) = recording.plan.parts_of(site)
    updates = (u for each in recording.exchanges if each.site == site for u in each.round.updates)
    steps = (update.step for update in updates if isinstance(update, AnalysisStep))
    models = next(s.models for s in steps if isinstance(s, HeldOut) and s.group == part.group)
    records = read_frame(table, study, "new")
    unlabelled = replace(records, target=records.target * np.nan)
    files = {name: outcome.models[name].replace(fitted=models[name]) for name in ("mean", "pooled")}
    columns = {
        name: predict_site(cast(ModelFile, file), unlabelled) for name, file in files.items()
    }
    predictions = {n: p.predictions[:, 1 if study.classes else 0] for n, p in columns.items()}
    return pd.DataFrame(predictions).assign(y=records.y, site=site).dropna()


if __name__ == "__main__":
    for part in (traps, false_discoveries, coverage):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
