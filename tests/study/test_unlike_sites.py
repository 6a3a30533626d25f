"""Sites that are each in order, and do not fit together. Each offered remedy is followed."""

import shutil

import numpy as np
import pytest
from helpers import age_study, run
from imaging import Imaged, image_study, run_folders

from multibrain_client.prediction.offline import predict_folder
from multibrain_core.errors import InputError, MultibrainError
from multibrain_simulations.cohort import generate
from multibrain_simulations.simulation import read_sites

STUDY = age_study(methods="pooled")


@pytest.fixture
def tables():
    return generate({"a": 50, "b": 50, "c": 50}, regions=4).tables


def as_folders(tables, data):
    for site, table in tables.items():
        (data / site).mkdir(parents=True)
        table.to_csv(data / site / "t.csv", index=False)
    return data


def error(finished):
    return finished.results.methods["pooled"].model_dump(exclude={"sha256"})


@pytest.mark.slow
def test_m_and_f_beside_male_and_female_are_one_coding(tables, tmp_path):
    study = age_study(methods="pooled", covariates=["sex"])
    clean = run(study, tables, tmp_path)
    initials = tables["b"].sex.str[0].str.upper()
    tables["a"]["sex"] = tables["a"].sex.str[0].str.upper().map({"F": "Female", "M": "Male"})
    tables["b"]["sex"] = initials
    assert error(run(study, tables, tmp_path)) == error(clean)


@pytest.mark.slow
def test_childrens_months_beside_adults_years(tables, tmp_path):
    tables["c"]["age"] = np.linspace(108, 131, 50)
    data = as_folders(tables, tmp_path / "data")
    with pytest.raises(MultibrainError, match=r"Site 'c', .* too large for years.* age = .months."):
        run_folders(STUDY, data)
    (data / "c/site.toml").write_text('[units]\nage = "months"')
    assert run_folders(STUDY, data).results.methods
    assert read_sites(data, STUDY)[2].y.max() == pytest.approx(131 / 12)


@pytest.mark.slow
def test_dkt_beside_desikan_in_a_study_and_later(tables, tmp_path):
    named = {
        site: table.rename(columns=lambda name: name.replace("region", "lh_region"))
        for site, table in tables.items()
    }
    data = as_folders(named, tmp_path / "data")
    for site, atlas in {"a": "DK40", "b": "DK40", "c": "DKTatlas"}.items():
        (data / site / "t.csv").rename(data / site / f"{atlas}.csv")
    with pytest.raises(MultibrainError, match=r"Site 'c'.* atlas DKT, and the study's of Desikan"):
        run_folders(STUDY, data)
    (data / "c/site.toml").write_text('[processing]\nparcellation = "Desikan"')
    model = run_folders(STUDY, data).folder / "models/pooled.npz"
    (data / "c/site.toml").unlink()
    with pytest.raises(InputError, match="atlas DKT"):
        predict_folder(model, data / "c", tmp_path / "p.csv", None)


def test_a_copied_folder_is_refused_in_a_simulation(tables, tmp_path):
    data = as_folders(tables, tmp_path / "data")
    shutil.copytree(data / "a", data / "a copy")
    with pytest.raises(InputError, match="Site 'a copy' has the same scans as 'a'"):
        read_sites(data, STUDY)
    images = Imaged.of(sizes=(3, 3)).write(tmp_path / "images")
    ours, theirs = (min((images / site / "maps").iterdir()) for site in ("site0", "site1"))
    shutil.copyfile(ours, theirs)
    with pytest.raises(InputError, match=rf"same scans as 'site0' \('{theirs.stem}'\)"):
        read_sites(images, image_study())
    with (images / "site1/site.toml").open("a") as settings:
        settings.write(f'exclude = ["{theirs.stem}"]')
    assert [len(site.y) for site in read_sites(images, image_study())] == [3, 2]


def test_a_copied_site_is_refused_by_its_totals_alone(tmp_path):
    tables = generate({"a": 120, "b": 120}, regions=4).tables
    with pytest.raises(InputError, match="'a', 'd' hold the same data twice"):
        run(STUDY, tables | {"d": tables["a"]}, tmp_path)


@pytest.mark.slow
def test_a_confound_that_the_site_fixes_is_named_or_gets_no_slope(tables, tmp_path):
    for table, field in zip(tables.values(), (1.5, 3, 3), strict=True):
        table["field"] = field
    study = age_study(methods="pooled", adjust_for=["field"])
    with pytest.raises(InputError, match="'field' cannot be adjusted for: it is the same for"):
        run(study, tables, tmp_path)
    tables["c"]["field"] = np.random.default_rng(0).uniform(3, 7, 50)
    adjusted, plain = (run(each, tables, tmp_path) for each in (study, STUDY))
    np.testing.assert_allclose(*(done.table("c", "pooled") for done in (adjusted, plain)))


@pytest.mark.slow
def test_a_new_site_beyond_the_sources_confounds_is_told(tables, tmp_path):
    new = generate({"new": 30}, regions=4, seed=1).tables["new"].drop(columns="age")
    rng = np.random.default_rng(0)
    for table in tables.values():
        table["motion"] = rng.uniform(2, 8, 50)
    targets = {"near": new.assign(motion=rng.uniform(2, 8, 30))}
    targets["far"] = new.assign(motion=rng.uniform(9, 10, 30))
    done = run(age_study(methods="pooled", adjust_for=["motion"]), tables | targets, tmp_path)
    near, far = ((done.folder / f"sites/{site}/notes.txt").read_text() for site in targets)
    assert "In 'motion', 30 of 30 subjects lie outside the sources' usual range" in far
    assert "motion" not in near
