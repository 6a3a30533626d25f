"""How often maps show an effect that is not there, and how often protected intervals cover."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.association import associate, study_of
from benchmarks.studies import Tables, public, row
from multibrain_core.images.read import read_maps
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import federate, read_sites, simulated_site
from multibrain_simulations.volumes import Brains

SHAPE = (20, 24, 19)


def maps(model: str, null: int = 100, planted: int = 20) -> None:
    """Print the error rates over generated cohorts of three sites of 40."""
    study = study_of("patient", features="images", model=model)
    row(
        f"Atrophy, {model}",
        "Cohorts",
        "False discovery rate",
        "Family-wise rate",
        "Top peak is planted",
    )
    for atrophy, cohorts in (0, null), (0.08, planted):
        found = []
        for seed in range(cohorts):
            brains = Brains(SHAPE, seed, atrophy)
            with TemporaryDirectory() as temporary:
                brains.write(data := Path(temporary, "data"), [40] * 3)
                sites = [simulated_site(r, Path(temporary)) for r in read_sites(data, study)]
                outcome = federate(study, sites)
            assert outcome.files is not None
            stem, results = Path(outcome.files.name, "maps", "diagnosis[patient]"), outcome.results
            t, q = (read_maps(Path(f"{stem}-{name}.nii"))[1][0] for name in "tq")
            false = ~brains.planted | (not atrophy)
            found.append(
                (
                    np.sum(q[false] < 0.05) / max(np.sum(q < 0.05), 1),
                    np.any(np.abs(t[false]) >= results.findings[0].family_threshold),
                    bool(results.peaks) and not false[results.peaks[0].peak.index],
                )
            )
        row(atrophy, cohorts, *np.array(found).mean(axis=0))


def shuffled(tables: Tables, seed: int, size: float) -> tuple[Tables, "pd.Series[float]"]:
    """Real thicknesses with diagnoses shuffled within sites, and a known effect added."""
    rng, frame = np.random.default_rng(seed), pd.concat(tables.values()).filter(like="_thickness")
    effect = size * frame.std() * rng.standard_normal(frame.shape[1])
    changed = {}
    for site, table in tables.items():
        changed[site] = own = table.assign(diagnosis=rng.permutation(table.diagnosis.to_numpy()))
        added = np.outer(own.diagnosis != "control", effect)
        own[effect.index] = own[effect.index].where(own[effect.index] > 0) + added
    return changed, effect


def coverage(repeats: int = 20) -> None:
    """Print how often protected intervals hold the known effect, and how much wider they are."""
    abide = public("abide")
    three = {site: abide[site] for site in ("KKI", "USM", "UM_1")}
    small = generate([60] * 4, regions=8, classes=["control", "autism"]).tables
    row("Data", "Effects' spread, in SD", "Covered", "Width, against exact")
    for name, tables in {"ABIDE": abide, "ABIDE, 3 sites": three, "Generated": small}.items():
        terms = ["diagnosis", "spline(age)", *(["sex"] if tables is not three else [])]
        for size in 0, 0.5:
            covered, widths = [], []
            for seed in range(repeats * (4 if tables is small else 1)):
                changed, effect = shuffled(tables, seed, size)
                study = study_of("autism", terms=terms, release="protected", seed=seed)
                ours, _ = associate(study, changed)
                covered.append(
                    abs(ours.estimate - effect[ours.feature].to_numpy()) < 1.96 * ours.se
                )
                if seed < 3:
                    exact, _ = associate(study_of("autism", terms=terms), changed)
                    widths.append(np.median(ours.se / exact.se))
            row(name, size, float(np.mean(np.concatenate(covered))), float(np.mean(widths)))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("fixed", "mixed", "meta", "coverage"):
        coverage() if name == "coverage" else maps(name)
