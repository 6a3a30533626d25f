"""`combat` in a prediction study: a site's list of reference people, and a lost effect."""

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, diagnosis_study, multibrain, run
from imaging import Imaged, image_study, run_folders, volume

from multibrain_simulations.cohort import Cohort, Disease, Shifts, generate
from multibrain_simulations.volumes import Brains

COMBAT = {"methods": "combat", "export": "harmonised"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"release": "protected"}, {"adjust_for": "age", "components": 4}]
)
def test_listed_controls_come_to_lie_where_the_sources_controls_do(settings, tmp_path):
    disease = Disease((0, 2), (0, 0), {"site03": (0.2, 0.8)})
    *sources, clinic = generate([200] * 4, Shifts(2), 8, disease=disease).tables.items()
    done = run(diagnosis_study(**COMBAT, **settings), dict(sources), tmp_path)
    done.outcome.models["combat"].save(model := tmp_path / "combat.npz")

    def controls(folder, table):
        harmonised = pd.read_csv(folder / "harmonised.csv", index_col="subject")
        return harmonised.loc[table.subject[table.diagnosis == "control"]]

    theirs = pd.concat(controls(done.folder / "sites" / s, table) for s, table in sources).mean()
    Cohort(dict([clinic]), {}).write(tmp_path, hidden={"site03": "diagnosis"})
    command = "export", model, tmp_path / "site03", "--out", (out := tmp_path / "out")
    multibrain(*command)
    blind = np.abs(controls(out, clinic[1]).mean() - theirs).mean()
    listed = controls(out, clinic[1]).index.tolist()
    (tmp_path / "site03" / "site.toml").write_text(f"reference = {listed}")
    assert f"the {len(listed)} 'reference' subjects" in multibrain(*command)
    assert np.abs(controls(out, clinic[1]).mean() - theirs).mean() < blind / 2
    (tmp_path / "site03" / "site.toml").write_text(f"reference = {listed[:4]}")
    assert "not from the 'reference' list" in multibrain(*command)


@pytest.mark.slow
def test_with_a_numeric_target_listed_people_come_to_lie_where_the_sources_do(tmp_path):
    tables = generate([60] * 4, Shifts(2), 6).tables
    clinic = tables.pop("site03")
    clinic.loc[20:, clinic.columns.str.endswith("_thickness")] -= 0.5
    done = run(age_study(**COMBAT), tables, tmp_path)
    done.outcome.models["combat"].save(model := tmp_path / "combat.npz")
    theirs = pd.concat(tables).filter(like="_thickness").mean().mean()
    Cohort({"site03": clinic}, {}).write(tmp_path, hidden={"site03": "age"})

    def first_twenty():
        said = multibrain("export", model, tmp_path / "site03", "--out", tmp_path / "out")
        harmonised = pd.read_csv(tmp_path / "out" / "harmonised.csv").filter(like="_thickness")
        return said, harmonised[:20].mean().mean() - theirs

    assert first_twenty()[1] > 0.1
    (tmp_path / "site03" / "site.toml").write_text(f"reference = {list(clinic.subject[:20])}")
    said, distance = first_twenty()
    assert "the 20 'reference' subjects" in said
    assert abs(distance) < 0.02


@pytest.mark.slow
def test_so_do_listed_controls_images(tmp_path):
    imaged = Imaged.of(Brains((12, 14, 10), atrophy=0.3), (40, 40, 40, 30))
    data = imaged.write(tmp_path / "data", only=["site0", "site1", "site2"])
    study = image_study(target="diagnosis", classes=("control", "patient"), **COMBAT)
    done = run_folders(study, data)

    def controls(folder, site):
        people = imaged.people[site].query("diagnosis == 'control'").subject
        images = [volume(folder / "harmonised" / f"{each}.nii") for each in people]
        return np.mean(images, axis=0)[imaged.brains.planted].mean()

    clinic = imaged.write(tmp_path / "new", only=["site3"]) / "site3"
    listed = imaged.people["site3"].query("diagnosis == 'control'").subject.tolist()
    with (clinic / "site.toml").open("a") as file:
        file.write(f"reference = {listed}")
    multibrain("export", done.folder / "models" / "combat.npz", clinic, "--out", tmp_path / "out")
    theirs = np.mean([controls(done.folder / "sites" / f"site{i}", f"site{i}") for i in range(3)])
    everyone = np.mean([imaged.rows[f"site{i}"][:, imaged.brains.planted] for i in range(3)])
    assert abs(controls(tmp_path / "out", "site3") - theirs) < abs(everyone - theirs) / 4


@pytest.mark.parametrize("years", [0, 15])
def test_a_table_that_has_lost_the_targets_effect_says_how_much(years, tmp_path):
    tables = generate([60] * 3, Shifts(), regions=6).tables
    for step, table in enumerate(tables.values()):
        table["age"] -= step * years
        table.iloc[:, 4:] += 0.007 * step * years
    done = run(age_study(**COMBAT), tables, tmp_path)
    said = (done.folder / "sites" / "site00" / "notes.txt").read_text()
    assert ("has lost" in said) == bool(years)
    if years:
        people = pd.concat(tables)
        after = pd.concat(pd.read_csv(done.folder / "sites" / s / "harmonised.csv") for s in tables)
        slopes = [
            np.polyfit(people.age, t.filter(like="thick").mean(axis=1), 1)[0]
            for t in (people, after)
        ]
        assert float(said.split("has lost about ")[1][:2]) == pytest.approx(
            100 * (1 - slopes[1] / slopes[0]), abs=8
        )
