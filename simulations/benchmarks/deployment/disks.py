"""Fill a disk, or make it read-only, at seeded moments of a deployed study, and then run it again.

unshare --map-root-user --mount python -m benchmarks.deployment.disks --faults 20

The coordinator and each site get a small tmpfs, so the errors are the kernel's own.
"""

import argparse
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.deployment.faults import difference
from multibrain_core.errors import MultibrainError
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.study.schema import Study
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.service import following
from multibrain_server.service.state.jobs import Job
from multibrain_simulations.cohort import generate
from multibrain_simulations.deployment.loopback import Loopback
from multibrain_simulations.simulation import read_sites, simulate

SIZES = {"north": 60, "east": 50, "south": 40}
STUDY = Study(target="age", features=("*_thickness",), methods=("pooled",))
DEADLINE = 60
BRIEF_SECONDS = 0.5


@contextmanager
def mounted(folder: Path, *options: object) -> Iterator[None]:
    """Mount something on a folder for a while."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", *map(str, options), folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full(folder: Path) -> Iterator[None]:
    """Take all the room on a folder's disk for a while."""
    with suppress(OSError), (folder / ".ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(2**16))
    try:
        yield
    finally:
        (folder / ".ballast").unlink()


def run(local: Loopback, out: Path, watch: Watcher = lambda step, number: None) -> str:
    """What `coordinator run` would say: nothing, or why it failed."""
    job = Job(study=STUDY, sites=tuple(sorted(SIZES)), deadline=DEADLINE)
    try:
        following.run(local.home, job, out, watch)
    except MultibrainError as error:
        return str(error).replace(str(local.folder), "")
    return ""


def trial(seed: int, local: Loopback, disks: dict[str, Path], expected: Path, rounds: int) -> str:
    """One fault in one of the study's rounds, and the rerun, as a row of the table."""
    draw, out = random.Random(seed), disks["coordinator"] / "out"
    victim = draw.choice(list(SIZES)) if seed % 2 else "coordinator"
    kind, brief = ("full", "read-only")[seed // 2 % 2], seed % 5 == 4
    outputs = {name: home.output(study_id(STUDY)) for name, home in local.sites.items()}
    for folder in (out, *outputs.values()):
        shutil.rmtree(folder)
    disk, moment, reached = disks[victim], draw.randrange(rounds + 1), [-1]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, local, out, lambda step, number: reached.append(number))
        local.until(lambda: reached[-1] >= moment or running.done())
        with full(disk) if kind == "full" else mounted(disk, "--bind", "--read-only", disk):
            start = time.monotonic()
            with suppress(TimeoutError):
                running.result(BRIEF_SECONDS if brief else 2 * DEADLINE)
        said, seconds = running.result() or "Finished.", time.monotonic() - start
    again = run(local, out) or f"{difference(expected, out, outputs):.1g}"
    kind = f"briefly {kind}" if brief else kind
    return f"| {seed} | {victim} | {kind} | {moment} | {seconds:.1f} | {said} | {again} |"


def main() -> None:
    """Print a line for each seeded fault."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=20)
    faults = parser.parse_args().faults
    with TemporaryDirectory() as temporary, ExitStack() as stack:
        data, expected = Path(temporary, "data"), Path(temporary, "simulated")
        disks = {name: data / name for name in SIZES} | {"coordinator": Path(temporary, "hub")}
        for disk in disks.values():
            stack.enter_context(mounted(disk, "--types", "tmpfs", "--options", "size=32m", "none"))
        generate(SIZES, regions=4).write(data)
        rounds = simulate(STUDY, read_sites(data, STUDY), expected).results.rounds
        local = stack.enter_context(Loopback(disks["coordinator"]))
        local.coordinator("serve")
        for name in SIZES:
            local.enrol(name, disks[name])
            local.start_site(name)
        local.approve(STUDY)
        if failure := run(local, disks["coordinator"] / "out"):
            raise MultibrainError(failure)
        print("| Seed | Disk | Fault | Round | Seconds to the end | Message | Rerun's difference |")
        print("|---|---|---|---|---|---|---|")
        for seed in range(faults):
            print(trial(seed, local, disks, expected, rounds), flush=True)


if __name__ == "__main__":
    main()
