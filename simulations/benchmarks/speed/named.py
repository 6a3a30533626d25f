"""Whole studies of public tables and of images, beside their peers and an earlier release."""

import gzip
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.inputs import ANALYSES, IMAGES, THICKNESS, ImageInput, study_file
from benchmarks.speed.measuring import CHECKOUT, Bench, Cost
from benchmarks.studies import FILES

WHOLE_BRAIN = ImageInput(3, 40, (256, 256, 170))
COARSE = ImageInput(4, 50, (50, 50, 40))

AGE = ANALYSES["prediction"]
TWO_METHODS = f'{IMAGES}{AGE}methods = ["pooled", "hierarchical"]\n'

RIDGE: dict[str, tuple[str, ...]] = {"scikit-learn": ("tables", "study", "prediction")}


class Named(NamedTuple):
    """A study, its data and its peers."""

    study: str
    data: str | ImageInput
    """The name of a public table, or generated images."""
    peers: dict[str, tuple[str, ...]]
    """For each, its module in `peers` and its first arguments."""
    options: tuple[str, ...] = ()


STUDIES = {
    "ABIDE connectivity": Named(
        f'features = ["fc_*"]\n{AGE}methods = ["pooled"]\n', "connectivity", RIDGE
    ),
    "ABIDE thickness": Named(THICKNESS + AGE, "abide", RIDGE),
    "ABIDE deployed": Named(THICKNESS + AGE, "abide", RIDGE, ("--deploy",)),
    "Prediction from images": Named(
        TWO_METHODS, WHOLE_BRAIN, {"scikit-learn": ("images", "ridge")}
    ),
    "Association of images": Named(
        f'{IMAGES}{ANALYSES["association"]}release = "exact"\n',
        WHOLE_BRAIN,
        {"nilearn": ("images", "association")},
    ),
    "Harmonisation of images": Named(
        IMAGES + ANALYSES["harmonisation"],
        COARSE,
        {
            "neuroHarmonize, in memory": ("images", "harmonisation"),
            "neuroHarmonize, by its functions for NIfTI": ("images", "harmonisation_of_files"),
        },
    ),
}


def studies(bench: Bench, earlier: Path | None) -> None:
    """Print each study's cost, and its time over that of each rival."""
    bench.table("Study", "Ours", "Beside", "Its cost", "Ratio", "In processor time")
    for name, named in STUDIES.items():
        if not bench.wants(name):
            continue
        ours, rivals = _contenders(bench, named, earlier)
        cost, *costs = bench.best(ours, *rivals.values())
        for rival, other in zip(rivals, costs, strict=True):
            ratios = cost.seconds / other.seconds, cost.processor / other.processor
            bench.row(name, cost, rival, other, *ratios)


def _contenders(
    bench: Bench, named: Named, earlier: Path | None
) -> tuple[Callable[[], Cost], dict[str, Callable[[], Cost]]]:
    study, options = study_file(bench.work, named.study), named.options
    if isinstance(named.data, ImageInput):
        data = named.data.write(bench.work)
    else:
        data = Path(os.environ["MULTIBRAIN_DATA"], FILES[named.data]).resolve()
        if data.suffix == ".gz":  # Which 0.1.0 cannot read.
            (plain := bench.work / data.stem).write_bytes(gzip.decompress(data.read_bytes()))
            data = plain
        options += ("--site-column", "site")

    def simulate(checkout: Path = CHECKOUT) -> Cost:
        _read(data)
        arguments = "simulate", study, data, "--out", bench.fresh(), *options
        return bench.python("multibrain", *arguments, checkout=checkout)

    def peer(module: str, *arguments: str) -> Cost:
        _read(data)
        return bench.python(f"benchmarks.speed.peers.{module}", *arguments, data, bench.fresh())

    rivals: dict[str, Callable[[], Cost]] = {
        name: partial(peer, *arguments) for name, arguments in named.peers.items()
    }
    if earlier and AGE in named.study:
        rivals["The earlier release"] = partial(simulate, earlier)
    if named.data == WHOLE_BRAIN:
        rivals["One plain read of the files"] = partial(_read, data)
    return simulate, rivals


def _read(data: Path) -> Cost:
    """Read every image once, which also puts it in the page cache."""
    start, used, buffer = time.perf_counter(), time.process_time(), bytearray(2**20)
    for path in data.glob("*/maps/*"):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return Cost(time.perf_counter() - start, time.process_time() - used, 0)
