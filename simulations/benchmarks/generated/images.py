"""Age from generated volumes, beside ridge regression on all voxels."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from benchmarks.speed.peers.images import pooled_rows
from multibrain_client.prediction.offline import predict_folder
from multibrain_core.images.read import read_maps
from multibrain_core.study.schema import Study
from multibrain_simulations.simulation import read_sites, simulate
from multibrain_simulations.volumes import Brains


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
    accuracy()
