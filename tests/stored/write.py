"""Write what this release stores, from generated data, into a new folder beside this file.

Run it when a format gets a new version. Never write an existing folder again.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from multibrain import load_model
from multibrain_client.analyses import offline
from multibrain_core.study.schema import Study
from multibrain_server.service.state.jobs import Job, Progress
from multibrain_simulations.cohort import generate
from multibrain_simulations.deployment.loopback import Loopback
from multibrain_simulations.simulation import read_sites, simulate
from multibrain_simulations.volumes import Brains

EVERY = {"features": "*_thickness", "methods": "all", "validation": {"labels": 10}}
STUDIES = {
    "age": Study(target="age", covariates="sex", **EVERY),
    "diagnosis": Study(
        release="exact",
        target="diagnosis",
        classes=("control", "patient"),
        adjust_for="age",
        **EVERY,
    ),
    "images": Study(target="age", features="images", methods=("pooled", "combat")),
}
GROUPS = {"levels": {"diagnosis": ("control", "patient")}, "features": "*_thickness"}
NORM = {"terms": ("spline(age)", "sex"), "reference": {"diagnosis": "control"}, **GROUPS}
STUDIES |= {
    "protected": Study(target="diagnosis", classes=("control", "patient"), features="*_thickness"),
    "association": Study(
        analysis="association", terms=("diagnosis", "age"), test="diagnosis", **GROUPS
    ),
    "normative": Study(analysis="normative", **NORM),
    "harmonisation": Study(analysis="harmonisation", **NORM),
    "brain-age": Study(
        analysis="brain-age", target="age", reference={"diagnosis": "control"}, **GROUPS
    ),
}


def apply(model, site, out):
    """Write the table that a model gives a site."""
    if load_model(model).study.analysis == "harmonisation":
        offline("export", model)(model, site, out.parent / "exported")
        (out.parent / "exported/harmonised.csv").replace(out)
    else:
        offline("predict", model)(model, site, out, None)


def write_study(name, study, folder, scratch):
    data, out = scratch / name, scratch / f"{name} out"
    if study.has_images:
        Brains((6, 6, 6)).write(data, [30, 30, 30, 6])
    else:
        generate([70, 70, 70, 24], regions=4).write(data)
    shutil.move(data / "site03", folder / "new")
    simulate(study, read_sites(data, study), out)
    if (out / "models").exists():
        shutil.copytree(out / "models", folder / "models")
    shutil.copy(out / "results.json", folder)
    for model in (folder / "models" / f"{n}.npz" for n in ("combat", "normative", "brain-age")):
        if model.exists():
            own = model.with_stem("adapted")
            offline("predict", model)(model, folder / "new", scratch / f"{name}.csv", own)
    for model in folder.glob("models/*.npz"):
        apply(model, folder / "new", table := scratch / f"{name} {model.stem}.csv")
        (folder / "predicted").mkdir(exist_ok=True)
        shutil.copy(table, folder / "predicted" / f"{model.stem}.csv")
    if name == "age":
        shutil.copytree(data, folder / "data")
    if name in ("age", "protected"):
        shutil.copytree(out / "sites/site00/.multibrain", folder / "state")


def write_deployment(folder, scratch):
    with Loopback(scratch / "deployed") as local:
        local.coordinator("serve")
        local.enrol("north", scratch / "north")
        local.approve(STUDIES["age"])
    job = local.home.jobs.submit(Job(study=STUDIES["age"], sites=("north",)))
    local.home.jobs.report(job, Progress(state="finished", step="Finished."))
    unwanted = shutil.ignore_patterns("key.pem", "lock")
    shutil.copytree(local.home.folder, folder / "coordinator", ignore=unwanted)
    shutil.copytree(scratch / "north", folder / "site", ignore=unwanted)


if __name__ == "__main__":
    (release := Path(__file__).with_name(sys.argv[1])).mkdir()
    with TemporaryDirectory() as temporary:
        for name, study in STUDIES.items():
            (release / name).mkdir()
            write_study(name, study, release / name, Path(temporary))
        write_deployment(release, Path(temporary))
