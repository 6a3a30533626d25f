"""Kill a site or the coordinator at seeded moments, and compare with the undisturbed result.

python -m benchmarks.deployment.faults --kills 10
"""

import argparse
import json
import os
import random
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from multibrain_client.disclosure.history.entries import Spent
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.protection.account import most_spent
from multibrain_client.reading.frozen import STATE
from multibrain_core.errors import MultibrainError
from multibrain_core.privacy.policy import Policy
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.study.schema import Study
from multibrain_core.study.toml import read_settings
from multibrain_core.system.files import write_private, write_whole
from multibrain_simulations.cohort import generate
from multibrain_simulations.deployment.loopback import Loopback
from multibrain_simulations.simulation import read_sites, simulate, simulated_secret

SIZES = {"north": 90, "east": 80, "south": 70, "new": 30}
STUDY = """\
target = "diagnosis"
classes = ["control", "patient"]
features = ["*_thickness"]
methods = ["pooled", "hierarchical"]
"""
VICTIMS = ("site", "serve", "site", "superlink", "serve and run")
FIRST_STEP = "Reading the sites' files"


@dataclass(frozen=True)
class Kill:
    """One trial: which process was killed in which round, and what followed."""

    victim: str
    round: int
    starts: int
    """How often the study began. Once means that the victim had already done its part."""
    seconds: float
    """From the kill to the result."""
    difference: float
    spent: float
    """The most studies' worth of privacy budget that it cost anyone."""


def trial(seed: int, folder: Path) -> Kill:
    """A new federation's first protected study, with one SIGKILL and a restart as by systemd."""
    draw, path, data = random.Random(seed), folder / "study.toml", folder / "data"
    write_whole(path, STUDY.encode())
    generate(SIZES, regions=10).write(data, hidden={"new": "diagnosis"})
    study, expected = read_settings(path, Study), folder / "simulated"
    rounds = simulate(study, read_sites(data, study), expected).results.rounds
    victim, moment = VICTIMS[seed % len(VICTIMS)], draw.randrange(1, rounds)
    victim = f"site {draw.choice(list(SIZES))}" if victim == "site" else victim

    with Loopback(folder / "deployed") as local:
        local.coordinator("serve")
        for name in SIZES:
            write_private(data / name / STATE / "secret", simulated_secret(name).material)
            local.enrol(name, data / name)
            local.start_site(name)
        local.approve(study)
        local.coordinator("run", path, "--out", folder / "out")
        jobs = local.home.jobs
        local.until(jobs.all)
        (job,) = jobs.all()
        local.until(lambda: jobs.progress(job).round >= moment or not jobs.is_open(job))
        time.sleep(draw.uniform(0, 0.25))
        _kill(local, victim)
        killed = time.monotonic()
        if local.finish("run"):
            raise MultibrainError(f"The study failed after {victim} was killed: {local.log('run')}")
        seconds = time.monotonic() - killed
    outputs = {name: home.output(study_id(study)) for name, home in local.sites.items()}
    starts = local.log("serve").count(FIRST_STEP)
    entries = (e for home in local.sites.values() for e in Ledger(home.state).entries())
    spent = most_spent([entry for entry in entries if isinstance(entry, Spent)]) / Policy().mu ** 2
    return Kill(
        victim, moment, starts, seconds, difference(expected, folder / "out", outputs), spent
    )


def _kill(local: Loopback, victim: str) -> None:
    if victim == "superlink":
        worker = re.findall(r"as process (\d+)", local.log("serve"))[-1]
        os.kill(int(worker), signal.SIGKILL)
        return
    for name in victim.split(" and "):
        local.kill(name)
        local.start(name)


def difference(simulated: Path, out: Path, site_outputs: dict[str, Path]) -> float:
    """The largest gap to a simulation in any prediction or score, or infinity if text differs."""
    pairs = [(_results(simulated), _results(out))]
    for site, output in site_outputs.items():
        for table in ("validation.csv", "predictions.csv"):
            expected = pd.read_csv(simulated / "sites" / site / table)
            pairs.append((expected, pd.read_csv(output / table)))
    return max(_gap(first, second) for first, second in pairs)


def _results(folder: Path) -> pd.DataFrame:
    """Without the models' hashes, which a last bit changes, as another number of threads can."""
    results = _without_lists(json.loads((folder / "results.json").read_bytes()))
    return pd.json_normalize(results).filter(regex=r"^(?!.*\.(sha256|simulated)$)")


def _without_lists(value: Any) -> Any:
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        return {str(key): _without_lists(each) for key, each in value.items()}
    return value


def _gap(first: pd.DataFrame, second: pd.DataFrame) -> float:
    numbers = first.select_dtypes("number").columns
    rest = (frame.drop(columns=numbers, errors="ignore") for frame in (first, second))
    if not (first.isna().equals(second.isna()) and pd.DataFrame.equals(*rest)):
        return np.inf
    return float(np.nanmax((first[numbers] - second[numbers]).abs().to_numpy(), initial=0))


def main() -> None:
    """Print a line for each seeded kill."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    print(
        "| Seed | Killed | In round | Starts | Seconds to the result | Largest difference | Spent |"
    )
    print("|---|---|---|---|---|---|---|")
    for seed in range(parser.parse_args().kills):
        with TemporaryDirectory() as temporary:
            found = trial(seed, Path(temporary))
        print(
            f"| {seed} | {found.victim} | {found.round} | {found.starts} "
            f"| {found.seconds:.0f} | {found.difference:.1g} | {found.spent:.2f} |"
        )


if __name__ == "__main__":
    main()
