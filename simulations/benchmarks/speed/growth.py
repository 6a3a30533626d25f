"""What ten times the sites, people, columns or levels costs, and what a very large site does."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO

from threadpoolctl import threadpool_limits

from benchmarks.speed import audit
from benchmarks.speed.inputs import ANALYSES, THICKNESS, ImageInput, TableInput, study_file
from benchmarks.speed.measuring import Bench, Cost
from benchmarks.speed.named import TWO_METHODS
from multibrain.commands.simulate import simulate
from multibrain_core.study.method_specs import DEFAULT_METHODS

CLASSES = 'target = "diagnosis"\nclasses = ["control", "patient"]\n'

STUDIES = {
    **{method: f'target = "age"\nmethods = ["{method}"]\n' for method in DEFAULT_METHODS},
    "classes": CLASSES,
    **{name: text for name, text in ANALYSES.items() if name != "prediction"},
}
"""Each default method by itself, those for classes together, and the other analyses."""

STARTS = {
    "sites": TableInput(10, 50, 30),
    "people": TableInput(3, 500, 68),
    "columns": TableInput(3, 300, 68),
    "levels": TableInput(3, 1_500, 30, levels=5),
}

FEW_VOXELS = ImageInput(3, 40, (50, 50, 40))
IMAGES = {"people": ImageInput(3, 400, (50, 50, 40)), "voxels": ImageInput(3, 40, (100, 100, 100))}

BIOBANK = TableInput(1, 50_000, 68)


@contextmanager
def _one_core() -> Iterator[None]:
    """A simulation then makes no forks, each of which would import its libraries afresh."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        with threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)


@_one_core()
def growth(bench: Bench) -> None:
    """Print the processor's seconds before and after each tenfold step, without start-up."""
    bench.table("Ten times the", "Study", "From", "Before, s", "After, s", "Ratio")
    steps: list[tuple[str, str, str, TableInput | ImageInput, TableInput | ImageInput]] = [
        (what, name, THICKNESS + _with_levels(text, start), start, start.tenfold(what))
        for what, start in STARTS.items()
        for name, text in STUDIES.items()
    ]
    for what, larger in IMAGES.items():
        steps.append((what, "images", f"{TWO_METHODS}components = 9\n", FEW_VOXELS, larger))
    warm = set[str]()
    for what, name, text, small, large in steps:
        if bench.wants(what, name):
            before, after = (partial(_simulated, bench, text, each) for each in (small, large))
            if name not in warm:
                before()  # This pays for imports and templates.
                warm.add(name)
            _row(bench, what, name, small, *bench.best(before, after))
    if bench.wants("people", name := f"the audit of study {audit.STUDIES}"):
        before, after = (partial(audit.cost, n * audit.PEOPLE) for n in (1, 10))
        _row(bench, "people", name, f"1 × {audit.PEOPLE:,} × 68", *bench.best(before, after))


def biobank(bench: Bench) -> None:
    """Print the cost of every analysis at one very large site, and the size of its largest page."""
    bench.table(f"Analysis of {BIOBANK}", "Ours", "Processor, s", "Largest page, MB")
    for name, text in (ANALYSES | {"classes": CLASSES}).items():
        if bench.wants(name):
            study, data = study_file(bench.work, THICKNESS + text), BIOBANK.write(bench.work)
            out = bench.fresh()
            cost = bench.python("multibrain", "simulate", study, data, "--out", out)
            largest = max(page.stat().st_size for page in out.rglob("*.html"))
            bench.row(name, cost, cost.processor, largest / 1e6)


def _with_levels(study: str, data: TableInput) -> str:
    """The study with the column of levels as a term or a covariate, if the data have one."""
    if not data.levels:
        return study
    study += 'release = "exact"\n'
    if "terms" in study:
        return study.replace('"sex"]', '"sex", "centre"]')
    return f'{study}covariates = ["centre"]\n'


def _simulated(bench: Bench, text: str, data: TableInput | ImageInput) -> Cost:
    study, folder = study_file(bench.work, text), data.write(bench.work)
    start = time.process_time()
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        simulate(study, folder, bench.fresh())
    return Cost(used := time.process_time() - start, used, 0)


def _row(bench: Bench, what: str, name: str, start: object, before: Cost, after: Cost) -> None:
    bench.row(what, name, start, before.seconds, after.seconds, after.seconds / before.seconds)
