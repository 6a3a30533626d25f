"""Whole-brain images: time and memory beside scikit-learn, growth, accuracy and deployment.

Each timed contender is a process of its own, from start to exit, with the files in the page cache.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import roc_auc_score

from multibrain_client.prediction.offline import predict_folder
from multibrain_core.images.geometry import Suffix
from multibrain_core.images.read import read_maps
from multibrain_core.study.schema import Study
from multibrain_core.values import VoxelArray
from multibrain_simulations.simulation import read_sites, simulate
from multibrain_simulations.volumes import Brains

WHOLE_BRAIN = (256, 256, 170)
TWO_METHODS = 'methods = ["pooled", "hierarchical"]\n'


class Cost(NamedTuple):
    """The time and peak memory of one command."""

    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(*arguments: str | Path) -> Cost:
    """The cost of running Python with these arguments in a new process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def generate(data: Path, shape: tuple[int, int, int], people: int, suffix: Suffix = ".nii") -> None:
    """Write three sites' volumes from another process, as a child inherits our peak memory."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(Brains(shape, stripped=False).write, data, [people] * 3, suffix).result()


def study_cost(data: Path, settings: str = "", *options: str) -> Cost:
    """The cost of `multibrain simulate` on these images."""
    os.sync()
    with TemporaryDirectory() as temporary:
        study = Path(temporary, "study.toml")
        study.write_text(f'target = "age"\nfeatures = "images"\n{settings}')
        out = Path(temporary, "out")
        return measure("-m", "multibrain", "simulate", study, data, "--out", out, *options)


def pooled_rows(data: Path) -> tuple[VoxelArray, pd.DataFrame]:
    """All sites' voxels as one matrix, and the table of their people."""
    sites = sorted(data.iterdir())
    people = pd.concat([pd.read_csv(s / "subjects.csv").assign(site=s.name) for s in sites])
    paths = [data / row.site / "maps" / f"{row.subject}.nii" for _, row in people.iterrows()]
    rows = np.empty((len(paths), np.prod(nib.load(paths[0]).shape)), np.float32)
    for row, path in zip(rows, paths, strict=True):
        row[:] = np.asarray(nib.load(path).dataobj).ravel(order="F")
    return rows, people


def peer(data: str, note: str) -> None:
    """Pooling at its cheapest: one penalty, no scaling, and no copy that can be avoided."""
    rows, people = pooled_rows(Path(data))
    for site in people.site.unique():
        held = (people.site == site).to_numpy()
        ridge = Ridge(alpha=1000, copy_X=False).fit(rows[~held], people.age[~held])
        print(np.abs(ridge.predict(rows[held]) - people.age[held]).mean())
    start = time.perf_counter()
    Ridge(alpha=1000, copy_X=False).fit(rows, people.age)
    Path(note).write_text(str(time.perf_counter() - start))


def plain_read(data: Path) -> float:
    """The seconds that it takes to read every image file once."""
    start, buffer = time.perf_counter(), bytearray(2**20)
    for path in data.glob("*/maps/*"):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def speed(repeats: int = 3) -> None:
    """Print the cost of whole-brain studies beside scikit-learn's."""
    with TemporaryDirectory() as temporary:
        data, note = Path(temporary, "data"), Path(temporary, "final fit")
        generate(data, WHOLE_BRAIN, 40)
        for _ in range(repeats):
            plain_read(data)
            theirs = measure("-m", __spec__.name, "peer", data, note)
            folds = theirs.seconds - float(note.read_text())
            plain_read(data)
            read, two, default = plain_read(data), study_cost(data, TWO_METHODS), study_cost(data)
            print(
                f"scikit-learn {theirs}, its folds alone {folds:.1f} s; plain read {read:.1f} s; "
                f"two methods {two}: {two.seconds / theirs.seconds:.2f} of scikit-learn, "
                f"{two.seconds / folds:.2f} of its folds, {two.seconds / read:.1f} reads; "
                f"default methods {default}: {default.seconds / two.seconds:.2f} times"
            )


def growth() -> None:
    """Print the cost with ten times the people, and with ten times the voxels."""
    base = (119, 119, 79)
    for name, shape, people in [
        ("base", base, 40),
        ("10 × the subjects", base, 400),
        ("10 × the voxels", WHOLE_BRAIN, 40),
    ]:
        with TemporaryDirectory() as temporary:
            generate(data := Path(temporary), shape, people)
            print(name, study_cost(data, TWO_METHODS + "components = 9\n"))


def deployed() -> None:
    """Print the cost of a study of images on daemons."""
    with TemporaryDirectory() as temporary:
        generate(data := Path(temporary), (100, 100, 100), 40, ".nii.gz")
        print("10⁶ voxels, deployed:", study_cost(data, "", "--deploy"))


def accuracy(seeds: int = 5) -> None:
    """Print the error beside that of ridge regression on all voxels, for each cohort."""
    kinds = {
        "usual": {},
        "weak atrophy": {"atrophy": 0.03},
        "more noise": {"noise": 0.2},
        "rich anatomy": {"own": 0.1},
    }
    for name, settings in kinds.items():
        runs = [_accuracy(Brains(seed=seed, **settings)) for seed in range(seeds)]  # type: ignore[arg-type]
        print(name, pd.DataFrame(runs).agg(["mean", "min", "max"]).round(3).to_string(), sep="\n")


def _accuracy(brains: Brains) -> dict[str, float]:
    """Three sites of 100, and a fourth that had no part in the basis."""
    study = Study(target="age", features=("images",), methods=("pooled", "hierarchical"))
    with TemporaryDirectory() as temporary:
        data, out, new = (Path(temporary, name) for name in ("data", "out", "new"))
        brains.write(data, [100] * 4)
        rows, people = pooled_rows(data)
        (data / "site03").rename(new)
        methods = simulate(study, read_sites(data, study), out).results.methods
        pattern = read_maps(out / "maps" / "pooled-pattern.nii")[1][0]
        age, later = people.age.to_numpy(), {}
        for method in study.methods:
            predict_folder(out / "models" / f"{method}.npz", new, out / "new.csv", None)
            later[method] = pd.read_csv(out / "new.csv")

    site, rows = np.arange(len(age)) // 100, rows[:, brains.inside].astype(float)
    rows = (rows - rows[site < 3].mean(axis=0)) / rows[site < 3].std(axis=0)
    errors = []
    for held in range(4):
        learned = (site < 3) & (site != held)
        ridge = RidgeCV(np.logspace(1, 7, 25)).fit(rows[learned], age[learned])
        errors.append(np.abs(ridge.predict(rows[site == held]) - age[site == held]).mean())
    found = {
        "ridge": np.mean(errors[:3]),
        "pattern AUC": roc_auc_score(brains.planted[brains.inside], -pattern[brains.inside]),
    }
    for method, table in later.items():
        found[f"{method}/ridge"] = methods[method].loss / found["ridge"]
        found[f"{method[:4]}. new"] = np.abs(table.prediction - age[site == 3]).mean() / errors[3]
        found[f"{method[:4]}. cover"] = np.mean(
            (table.lower <= age[site == 3]) & (age[site == 3] <= table.upper)
        )
    return found


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["peer", data, note]:
            peer(data, note)
        case parts:
            for part in (speed, growth, deployed, accuracy):
                if not parts or part.__name__ in parts:
                    part()
