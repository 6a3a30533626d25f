"""Studies of images, against the same numbers as a table and against nilearn."""

import numpy as np
import pandas as pd
import pytest
from associating import associate, association_study
from imaging import Imaged, run_folders, volume
from nilearn.glm import OLSModel
from scipy.stats import false_discovery_control, t

from multibrain_server.analyses.association.voxels import file_stem
from multibrain_simulations.volumes import Brains

TERM = "diagnosis[patient]"


@pytest.fixture(scope="module")
def imaged():
    return Imaged.of(Brains((10, 12, 9), atrophy=0.2))


@pytest.fixture(scope="module")
def folders(imaged, tmp_path_factory):
    return imaged.write(tmp_path_factory.mktemp("images") / "data")


def mapped(finished, name):
    return volume(finished.folder / "maps" / f"{name}.nii")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["fixed", "mixed", "meta"])
def test_maps_equal_the_same_numbers_as_a_table(model, imaged, folders, tmp_path, monkeypatch):
    monkeypatch.setattr("multibrain_core.images.blocks.MOST_BLOCK", 100)
    finished = run_folders(association_study(features="images", model=model), folders)
    kept = np.flatnonzero(mapped(finished, "mask"))
    names = [f"v{number:06}" for number in kept]
    table = associate(imaged.tables(), tmp_path, features=names, model=model).of(model=model)
    assert list(table.index) == names
    if model == "meta":
        table["q"] = false_discovery_control(2 * t.sf(abs(table.statistic), (120 - 6) / 3))
    for ending, column in {"effect": "estimate", "t": "statistic", "q": "q"}.items():
        found = mapped(finished, f"{TERM}-{ending}")
        np.testing.assert_allclose(found[kept], table[column], rtol=1e-3, atol=2e-5)
        assert set(np.delete(found, kept)) == {ending == "q"}
    assert finished.results.findings[0].found == np.sum(table.q < 0.05) > 0


@pytest.mark.slow
def test_t_and_f_equal_nilearns_and_the_planted_region_is_the_top_peak(imaged, folders):
    terms = ["diagnosis", "spline(age)", "sex"]
    study = association_study(features="images", terms=terms, test=terms[:2])
    finished = run_folders(study, folders)
    people, kept = pd.concat(imaged.people, names=["site"]), mapped(finished, "mask") > 0
    knots = np.array(finished.results.knots["age"])
    cubes = (people.age.to_numpy()[:, None] - knots).clip(0) ** 3
    steps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    columns = people.diagnosis == "patient", people.age, steps[:, :-1] - steps[:, -1:]
    sites = pd.get_dummies(people.index.get_level_values("site"))
    design = np.column_stack([*columns, people.sex == "M", sites]).astype(float)
    fit = OLSModel(design).fit(np.vstack(list(imaged.rows.values()))[:, kept].astype(float))
    found = mapped(finished, f"{TERM}-t")
    np.testing.assert_allclose(found[kept], fit.Tcontrast(np.eye(8)[0]).t, atol=1e-4)
    joint = fit.Fcontrast(np.eye(8)[1:4]).F
    np.testing.assert_allclose(mapped(finished, "spline(age)-f")[kept], joint, rtol=1e-4, atol=1e-4)

    finding, top = finished.results.findings[0], finished.results.peaks[0]
    assert finding.family_threshold == pytest.approx(t.isf(0.025 / kept.sum(), 112))
    assert imaged.brains.planted[top.peak.index]
    assert (top.family_wise, top.peak.value) == (True, found.min())
    peaks = pd.read_csv(finished.folder / "tables" / "peaks.csv")
    assert peaks.statistic[0] == pytest.approx(found.min())
    assert "lower in patient than in control" in (finished.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("term", "stem"),
    [(TERM, TERM), ("a[b]:sex[m]", "a[b]+sex[m]"), ("../a+b", "%2E.%2Fa%2Bb"), ("a\\*", "a%5C%2A")],
)
def test_a_terms_files_stay_in_their_folder(term, stem):
    assert file_stem(term) == stem
