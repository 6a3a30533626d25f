"""Solve for the diagnoses, holding every scan and knowing who took part (docs/privacy.md).

Whoever holds the scans can work out all that a site computes without its labels. So the attempts
take that from the sites themselves, and of the labels they have only the totals.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.recording import Recording, record
from benchmarks.studies import public, row, study_of
from multibrain_client.answering.site import Site
from multibrain_client.data.records import Records
from multibrain_client.preparation.scaled import ScaledState
from multibrain_client.reading import read_frame
from multibrain_core.privacy.gaussian import in_steps, share_deviation
from multibrain_core.statistics.protected.base import Protected
from multibrain_core.statistics.protected.target import TargetTotal
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_server.results import Outcome
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import read_sites, simulated_site
from multibrain_simulations.volumes import Brains

METHOD, OUTSIDERS = "pooled", 0.25
MOST_UNKNOWNS = 36
"""The people at a site up to which a subset sum is solved."""


def subset_sum(terms: Array, total: float) -> Array:
    """Ones for the terms whose sum is nearest the total, by meeting in the middle."""
    halves = np.array_split(terms, 2)
    sums = [np.zeros(1), np.zeros(1)]
    for side, half in enumerate(halves):
        for term in half:
            sums[side] = np.append(sums[side], sums[side] + term)
    order = np.argsort(sums[1])
    above = np.searchsorted(sums[1][order], total - sums[0])
    partners = order[np.clip([above - 1, above], 0, len(order) - 1)]
    side, first = np.unravel_index(
        np.abs(sums[0] + sums[1][partners] - total).argmin(), partners.shape
    )
    picked = first, partners[side, first]
    return np.concatenate([n >> np.arange(len(h)) & 1 for n, h in zip(picked, halves, strict=True)])


def equations(recording: Recording, states: dict[str, ScaledState]) -> tuple[Array, Array]:
    """All noisy totals as t = A y + standard normal noise, for the labels y of these sites."""
    sizes = [len(state.y) for state in states.values()]
    first = dict(zip(states, np.cumsum([0, *sizes]), strict=False))
    blocks, totals = [], []
    for release in recording.releases:
        if not isinstance(statistic := release.statistic, Protected):
            continue
        total, sites = release.total.sums.flatten(), recording.plan.sites(release.roster)
        block = np.zeros((len(total), sum(sizes)))
        for site in sites:
            ((rows, _),) = states[site].placement.asked_for(release.roster)
            own = states[site].sample(statistic.stage).only(rows)
            places = first[site] + np.flatnonzero(rows)
            for place, known in zip(places, statistic.known(own.without_target()), strict=True):
                each = (statistic.contribution(known, np.array([y]), own.target) for y in (0, 1))
                control, patient = in_steps(np.array([*each]), statistic.bound).reshape(2, -1)
                block[:, place], total = patient - control, total - control
        deviation = share_deviation(statistic.mu, len(sites)) * np.sqrt(len(sites))
        blocks.append(block / deviation)
        totals.append(total / deviation)
    return np.vstack(blocks), np.concatenate(totals)


def attempt(study: Study, everyone: list[Records]) -> dict[str, float]:
    """The share of diagnoses that each attempt gets right, when a random quarter stays out."""
    rng = np.random.default_rng(study.seed)
    with TemporaryDirectory() as folder:
        sites = []
        for own in everyone:
            out = rng.permutation(len(own.y)) < OUTSIDERS * len(own.y)
            sites.append(simulated_site(replace(own, target=own.target.mask(out)), Path(folder)))
        recording = record(study, sites)
        outsiders = pd.concat(map(_outsiders, sites, everyone))
    assert isinstance(recording.outcome, Outcome)
    states = {site.name: _state(site) for site in sites}
    members = pd.concat(
        pd.DataFrame({"site": site, "y": state.y, "p": state.predictions[METHOD][:, 1]})
        for site, state in states.items()
    )
    y, p = members["y"].to_numpy(), members["p"].to_numpy()

    # A Brier score is linear in the labels. Those of the other sites are given away.
    excess = len(y) * recording.outcome.results.methods[METHOD].loss - np.sum((p - y) ** 2)
    solved = [
        subset_sum(terms := 1 - 2 * own["p"].to_numpy(), terms @ own["y"] + excess) == own["y"]
        for _, own in members.groupby("site")
        if len(own) <= MOST_UNKNOWNS
    ]
    found = {"subset sum": float(np.mean(np.concatenate(solved)))}
    if not study.protected:
        return found

    a, t = equations(recording, states)
    posterior = np.linalg.inv(a.T @ a + 4 * np.eye(len(y)))
    evidence = posterior @ a.T @ (t - a.sum(axis=1) / 2) / np.diag(posterior)
    rates = _rates(recording)

    def clues(people: pd.DataFrame) -> Array:
        return np.c_[logit(people["p"].clip(1e-6, 1 - 1e-6)), people["site"].map(rates)]

    guessed = cross_val_predict(LogisticRegression(), np.c_[clues(members), evidence], y)
    of_others = LogisticRegression().fit(clues(members), y).predict(clues(outsiders))
    alone = a.T @ (t - a @ y) + np.sum(a**2, axis=0) * (y - 0.5) > 0
    return found | {
        "members": np.mean(guessed == y),
        "non-members": np.mean(of_others == outsiders["y"]),
        "given all others": np.mean(alone == y),
    }


def _state(site: Site) -> ScaledState:
    assert site._run is not None
    state = site._run[2].state
    assert isinstance(state, ScaledState)
    return state


def _outsiders(site: Site, records: Records) -> pd.DataFrame:
    """What the final model predicts for those who stayed out, beside their labels."""
    frame = pd.read_csv(site.output / "predictions.csv", dtype={"subject": str})
    frame = frame[frame["method"] == METHOD]
    p = frame.filter(regex="^p_").iloc[:, 1]
    return pd.DataFrame({"site": site.name, "y": frame["subject"].map(records.target), "p": p})


def _rates(recording: Recording) -> "pd.Series[float]":
    """Each site's noisy mean code, shrunk by as many people as the noise is worth."""
    cells = pd.DataFrame(
        (each.roster.site, each.total.sums.item(), each.people)
        for each in recording.of(TargetTotal)
    )
    totals = cells.groupby(0).sum()
    shrunk = totals[1] / (totals[2] + 100)
    return shrunk / shrunk.std()


def tasks(folder: Path) -> Iterator[tuple[str, Study, list[Records], int]]:
    """Each task's name, study, sites and number of draws. Generated scans tell nothing of it."""
    autism = study_of("diagnosis", classes=["control", "autism"], methods=METHOD)
    abide = [read_frame(table, autism, site) for site, table in public("abide").items()]
    yield "ABIDE", autism, abide, 10

    study = autism.replace(classes=("control", "patient"))
    wide = generate((40, 80, 130), regions=1000).tables
    tables = {s: t.assign(diagnosis=np.resize(study.classes, len(t))) for s, t in wide.items()}
    yield "1,000 features", study, [read_frame(t, study, s) for s, t in tables.items()], 30

    study = study.replace(features=("images",))
    Brains((14, 16, 12), atrophy=0).write(folder, (40, 80, 130))
    yield "images", study, read_sites(folder, study), 30


def main(wanted: list[str]) -> None:
    """Print how many diagnoses each attempt gets right, under exact and protected release."""
    attempts = ["subset sum", "members", "non-members", "lead", "given all others"]
    row("data", "subset sum: exact", *attempts)
    with TemporaryDirectory() as folder:
        for name, study, sites, draws in tasks(Path(folder)):
            if not wanted or any(word in name for word in wanted):
                studies = (study.replace(release="protected", seed=seed) for seed in range(draws))
                found = pd.DataFrame([attempt(each, sites) for each in studies]).mean()
                found["lead"] = found["members"] - found["non-members"]
                shares = attempt(study, sites)["subset sum"], *found[attempts]
                row(name, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    main(sys.argv[1:])
