"""The demo's input: a generated consortium, laid out as a user's files would be."""

from pathlib import Path

from multibrain_core.errors import InputError
from multibrain_core.system.files import write_whole
from multibrain_core.system.output.manifest import Destination
from multibrain_simulations.consortium import DESIKAN, NEWCOMER, consortium, on_the_cortex
from multibrain_simulations.volumes import Brains

TABLES_TITLE = "Demo: a generated Alzheimer's-like cohort, with no real people"
IMAGES_TITLE = "Demo: generated brain-like volumes, with no real people"

TABLE_STUDIES = {
    "prediction": """\
target = "diagnosis"
classes = ["control", "alzheimers"]
predict_only = ["MCI"]
features = ["*_thickness"]
adjust_for = ["age", "sex"]
reference = "control"
primary = "hierarchical"
""",
    "association": """\
analysis = "association"
features = ["*_thickness"]
terms = ["diagnosis", "spline(age)", "sex"]
test = ["diagnosis"]
model = ["mixed", "fixed", "meta"]
release = "exact"

[levels]
diagnosis = ["control", "alzheimers"]

[include]
diagnosis = ["control", "alzheimers"]
""",
    "harmonisation": """\
analysis = "harmonisation"
features = ["*_thickness"]
terms = ["spline(age)", "sex"]
reference = { diagnosis = "control" }
""",
    "brain-age": """\
analysis = "brain-age"
target = "age"
features = ["*_thickness"]
reference = { diagnosis = "control" }
terms = ["diagnosis", "spline(age)", "sex"]

[levels]
diagnosis = ["control", "MCI", "alzheimers"]
""",
    "normative": """\
analysis = "normative"
features = ["*_thickness"]
terms = ["spline(age)", "sex"]
reference = { diagnosis = "control" }
visit = "all"
""",
}

IMAGE_STUDIES = {
    "prediction": """\
target = "age"
features = "images"
primary = "hierarchical"
""",
    "association": """\
analysis = "association"
features = "images"
terms = ["diagnosis", "age", "sex"]
test = ["diagnosis"]
release = "exact"

[levels]
diagnosis = ["control", "patient"]
""",
    "harmonisation": """\
analysis = "harmonisation"
features = "images"
terms = ["age", "sex"]
reference = { diagnosis = "control" }
""",
    "normative": """\
analysis = "normative"
features = "images"
terms = ["spline(age)", "sex"]
reference = { diagnosis = "control" }
release = "exact"
""",
}

FREESURFER = {"north": "7.4", "east": "7.4", "south": "6.0", "hill": "7.4", NEWCOMER: "7.4"}


def write_demo(
    folder: Path, images: bool = False, analysis: str = "prediction"
) -> tuple[Path, Path]:
    """Write the study and its sites, and return their paths."""
    study, data = folder / "study.toml", folder / "data"
    title, studies = (IMAGES_TITLE, IMAGE_STUDIES) if images else (TABLES_TITLE, TABLE_STUDIES)
    if analysis not in studies:
        raise InputError(
            f"There is no such demo of {analysis!r}; choose from {', '.join(studies)}."
        )
    text = f'title = "{title}"\n{studies[analysis]}'
    earlier = study.read_bytes() if study.is_file() else None
    if earlier and earlier != text.encode() and earlier.startswith(b'title = "Demo: '):
        raise InputError(f"{folder} holds another demo, or your edit of one; give another --out.")
    if earlier != text.encode() and (study.exists() or data.exists()):
        raise InputError(
            f"The demo would overwrite your own files in {folder}; give another --out."
        )
    (destination := Destination(folder, "demo")).check()
    with destination.staging() as stage:
        write_whole(stage / study.name, text.encode())
        if images:
            Brains().write(stage / data.name, [60, 70, 80], ".nii.gz")
        else:
            _write_tables(stage / data.name, analysis)
    return study, data


def _write_tables(data: Path, analysis: str) -> None:
    if analysis == "prediction":
        consortium().write(data, hidden={NEWCOMER: "diagnosis"})
    else:
        on_the_cortex(consortium(regions=2 * len(DESIKAN))).write(data)
    for site, version in FREESURFER.items():
        write_whole(data / site / "site.toml", f'[processing]\nFreeSurfer = "{version}"\n'.encode())
