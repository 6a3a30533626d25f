"""The demo's input: a generated, Alzheimer's-like cohort, laid out as a user's files would be."""

from pathlib import Path

from multibrain_core.files import write_whole
from multibrain_simulations.cohort import generate

SIZES = {"north": 220, "east": 130, "south": 110, "west": 90, "harbour": 60, "hill": 45, "new": 40}

STUDY = """\
title = "Demo: a generated Alzheimer's-like cohort, with no real people"
target = "diagnosis"
classes = ["control", "alzheimers"]
features = ["*_thickness"]
covariates = ["age", "sex"]
"""


def write_demo(folder: Path) -> tuple[Path, Path]:
    """Write the study and its sites, of which `new` has no diagnoses, and return their paths."""
    study, data = folder / "study.toml", folder / "data"
    cohort = generate(SIZES, regions=34, classes=("control", "alzheimers"))
    cohort.write(data, hidden={"new": "diagnosis"})
    write_whole(study, STUDY.encode())
    return study, data
