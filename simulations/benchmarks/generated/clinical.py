"""Ways to publish a wrong result, tried on generated consortia whose truth is known."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.studies import Tables, row, run, study_of
from multibrain_client.prediction.predicting import predict_site
from multibrain_client.reading import read_frame
from multibrain_core.methods.hierarchical.averages import ClassesAverage
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import Shifts, generate
from multibrain_simulations.consortium import NEWCOMER, RATES, SCANNERS, consortium

SEEDS = range(20)
STUDIES = 200
PAIR = ["pooled", "hierarchical"]

EVEN = dict.fromkeys(SCANNERS, (0.45, 0.45, 0.1))
BY_SCANNER = dict(zip(SCANNERS, [(0.8, 0.2, 0), (0.2, 0.8, 0), (0.3, 0.7, 0)] * 2, strict=True))


def clinical_study(**settings: Any) -> Study:
    """The study of Alzheimer's disease against controls that every trap uses."""
    return study_of(
        "diagnosis", classes=["control", "alzheimers"], predict_only=["MCI"], **settings
    )


def hospitals(**settings: Any) -> Tables:
    """The tables of a generated consortium's source hospitals."""
    return {site: t for site, t in consortium(**settings).tables.items() if site != NEWCOMER}


def traps(release: str = "exact", severities: tuple[int, ...] = (0, 1)) -> None:
    """Print what studies claim under each trap, without a real effect and with a planted one."""
    settings: dict[str, tuple[dict[str, Any], list[str]]] = {
        "repeated scans": ({"years_older": 0, "rates": EVEN, "shifts": Shifts()}, []),
        "diagnosis tied to age": ({"years_older": 8, "rates": EVEN}, ["age"]),
        "diagnosis tied to scanner": ({"years_older": 0, "rates": BY_SCANNER}, []),
    }
    methods = ["combat", *PAIR]
    row("trap", "effect", *(f"AUC, {m}" for m in methods), "studies said to gain", "with a finding")
    for trap, (cohort, confounds) in settings.items():
        study = clinical_study(adjust_for=confounds, methods=methods, release=release)
        for severity in severities:
            done = [run(study, hospitals(seed=s, severity=severity, **cohort)) for s in SEEDS]
            results = [each.outcome.results for each in done]
            auc = np.mean([[r.methods[m].auc or 0.5 for m in methods] for r in results], axis=0)
            gains = sum(r.verdict.beats_mean and r.verdict.scans_add for r in results)
            findings = sum(any(effect.q < 0.05 for effect in r.effects) for r in results)
            row(trap, "planted" if severity else "none", *auc, gains, findings)


def class_rates() -> None:
    """An unlabelled hospital whose share of patients is unlike the sources'."""
    study = clinical_study(methods=PAIR, adjust_for=["age"], reference="control")
    row("patients", "pooled", "with neither", "with rates", "with 15 controls", "interval covers")
    fitted = [run(study, hospitals(seed=seed)) for seed in SEEDS]
    for share in (0.05, 0.5, 1.0):
        briers, covered = [], []
        for seed, done in zip(SEEDS, fitted, strict=True):
            rates = RATES | {NEWCOMER: (1 - share, share, 0)}
            table = consortium(seed, rates=rates).tables[NEWCOMER].query("session == 1")
            # A cohort of another size draws other people for the same scanner.
            sizes, healthy = SCANNERS | {NEWCOMER: 15}, RATES | {NEWCOMER: (1.0, 0.0, 0.0)}
            volunteers = consortium(seed, rates=healthy, sizes=sizes)
            controls = volunteers.tables[NEWCOMER].query("session == 1")
            controls = controls.assign(subject="volunteer-" + controls["subject"])
            ill = (table["diagnosis"] == "alzheimers").to_numpy()
            plain = read_frame(table.drop(columns="diagnosis"), study, NEWCOMER)
            both = read_frame(
                pd.concat([table, controls]).drop(columns="diagnosis"), study, NEWCOMER
            )
            cases = [
                ("pooled", plain),
                ("hierarchical", plain),
                ("hierarchical", replace(plain, expected_rates=(1 - share, share))),
                ("hierarchical", replace(both, reference=frozenset(controls["subject"]))),
            ]
            predicted = [predict_site(done.model(method), records) for method, records in cases]
            briers.append([np.mean((p.predictions[: len(ill), 1] - ill) ** 2) for p in predicted])
            assert predicted[1].adapted.adaptation is not None
            (adapted,) = predicted[1].adapted.adaptation.scanners.values()
            assert isinstance(adapted.model, ClassesAverage)
            low, high = adapted.model.rate_interval()[1]
            covered.append(low <= share <= high)
        row(f"{share:.0%}", *np.mean(briers, axis=0), np.mean(covered))


def false_discoveries(release: str = "exact") -> None:
    """With no true effect, the false discovery rate is the share of studies with any finding."""
    study = clinical_study(methods="mean", adjust_for=["age", "sex"], release=release)
    done = (run(study, hospitals(seed=seed, severity=0)) for seed in range(STUDIES))
    found = [any(effect.q < 0.05 for effect in each.outcome.results.effects) for each in done]
    row("false discovery rate at a nominal 0.05", np.mean(found))


def differences() -> None:
    """Intervals for a difference between methods, against its mean over many like studies."""
    sites = 6
    tables = list(generate([60] * sites * STUDIES, regions=12).tables.items())
    row("target", "difference", "over sites covers", "over people covers")
    for study in (
        study_of("age", methods=PAIR),
        study_of("diagnosis", classes=["control", "patient"], methods=PAIR),
    ):
        done = (run(study, dict(tables[n::STUDIES])) for n in range(STUDIES))
        everything = [d for each in done for d in each.outcome.results.differences]
        for pair in (("mean", "pooled"), ("pooled", "hierarchical")):
            found = [d for d in everything if {d.method, d.against} == set(pair)]
            signs = np.array([1 if d.method == pair[0] else -1 for d in found])
            truth = signs * np.mean(signs * [d.estimate for d in found])
            low, high = np.array([(d.over_sites, d.over_people) for d in found]).T
            row(study.target, " − ".join(pair), *np.mean((low <= truth) & (truth <= high), axis=1))


if __name__ == "__main__":
    for part in (traps, class_rates, false_discoveries, differences):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
