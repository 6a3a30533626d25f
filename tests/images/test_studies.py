"""Studies of images, from the command line to the maps."""

import errno
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, multibrain
from imaging import SMALL, Imaged, image_study, run_folders, volume
from sklearn.metrics import roc_auc_score

from multibrain_client.answering.site import Site
from multibrain_core.errors import InputError
from multibrain_core.system.files import files_in
from multibrain_simulations.simulation import federate, read_sites, simulated_site
from multibrain_simulations.volumes import Brains

pytestmark = pytest.mark.slow

COHORT = Imaged.of(sizes=(50, 50, 50, 20))
SOURCES = ("site0", "site1", "site2")
STUDY = 'target = "age"\nfeatures = "images"\nmethods = ["pooled", "combat", "bayesian-cca"]\n'


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    COHORT.write(folder / "data", only=SOURCES)
    COHORT.write(folder, only=["site3"])
    (folder / "site3/subjects.csv").unlink()
    (folder / "study.toml").write_text(STUDY)
    multibrain("simulate", folder / "study.toml", folder / "data", "--out", folder / "out")
    return folder


def predictions(model, site, out, *options):
    multibrain("predict", model, site, "--out", out, *options)
    return pd.read_csv(out, index_col="subject").prediction


def test_the_weight_map_makes_the_models_predictions(done, tmp_path):
    rows, maps = np.vstack([COHORT.rows[site] for site in SOURCES]), done / "out/maps"
    used = volume(maps / "mask.nii") > 0
    np.testing.assert_allclose(volume(maps / "mean.nii")[used], rows.mean(axis=0)[used], atol=1e-5)
    standard = (COHORT.rows["site3"] - rows.mean(axis=0))[:, used] / rows.std(axis=0)[used]
    by_hand = standard @ volume(maps / "pooled-weights.nii")[used]
    mean_age = np.mean([COHORT.people[site].age for site in SOURCES])
    found = predictions(done / "out/models/pooled.npz", done / "site3", tmp_path / "p.csv")
    np.testing.assert_allclose(found, mean_age + by_hand, atol=1e-3)


def test_the_pattern_is_each_voxels_correlation_and_finds_the_planted_region(done):
    rows = np.vstack([COHORT.rows[site] for site in SOURCES])[:, SMALL.inside]
    standard = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    weights, pattern, factors = (
        volume(done / f"out/maps/{name}.nii")[SMALL.inside]
        for name in ("pooled-weights", "pooled-pattern", "bayesian-cca-target-factors")
    )
    score = standard @ weights
    correlation = standard.T @ score / score.std() / len(score)
    assert np.corrcoef(pattern, correlation)[0, 1] > 0.95
    assert pattern @ correlation / (pattern @ pattern) == pytest.approx(1, abs=0.05)
    for found in (pattern, factors):
        assert roc_auc_score(SMALL.planted[SMALL.inside], -found) > 0.95


def test_maps_are_floats_on_the_input_grid_and_zero_outside(done):
    listed = json.loads((done / "out/results.json").read_text())["maps"]
    assert {each["kind"] for each in listed} == {
        *("mask", "mean", "pattern", "weights", "target-factors", "site-factors")
    }
    for each in listed:
        image = nib.load(done / "out" / each["files"][0])
        assert (image.shape, image.get_data_dtype()) == (SMALL.shape, np.float32)
        np.testing.assert_allclose(image.affine, COHORT.affine, atol=1e-4)
        values = volume(image.get_filename())
        assert np.isfinite(values).all()
        assert values.any()
        assert not values[~SMALL.inside].any()
    page = (done / "out/report.html").read_text()
    assert page.count("data:image/png") == sum(bool(each["picture"]) for each in listed) == 1


def test_a_later_subject_is_predicted_as_in_the_batch(done, tmp_path):
    saved, options = tmp_path / "kept/own.npz", (done / "site3", tmp_path / "p.csv")
    batch = predictions(done / "out/models/combat.npz", *options, "--save-adapted", saved)
    alone = shutil.copytree(done / "site3", tmp_path / "site3")
    for path in sorted(alone.glob("maps/*"))[1:]:
        path.unlink()
    later = predictions(saved, alone, tmp_path / "p.csv")
    np.testing.assert_allclose(later, batch[:1], rtol=1e-5)
    unadapted = predictions(done / "out/models/combat.npz", alone, tmp_path / "p.csv")
    assert unadapted.iloc[0] != pytest.approx(batch.iloc[0], rel=1e-5)


def test_a_model_needs_its_whole_basis(done, tmp_path):
    model = Path(shutil.copy(done / "out/models/pooled.npz", tmp_path))
    command = "predict", model, done / "site3", "--out", tmp_path / "p.csv"
    (whole,) = done.glob("out/models/basis-*")
    assert f"needs {whole.name} beside it" in multibrain(*command, status=2)
    (tmp_path / whole.name).write_bytes(whole.read_bytes()[:-8] + bytes(8))
    assert "is damaged" in multibrain(*command, status=2)
    assert not (tmp_path / "p.csv").exists()


def test_a_site_on_flipped_axes_changes_nothing(done, tmp_path):
    data = COHORT.write(tmp_path / "data", only=SOURCES[1:])
    COHORT.write(data, lambda image: image.slicer[::-1], only=SOURCES[:1])
    found = run_folders(image_study(), data).table("site0", "pooled").prediction
    usual = pd.read_csv(done / "out/sites/site0/validation.csv").query("method == 'pooled'")
    np.testing.assert_allclose(found, usual.prediction, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda i: nib.Nifti1Image(i.dataobj, i.affine + np.eye(4, k=3) * 3), "site03-0000.*3 mm"),
        (lambda i: nib.Nifti1Image(i.dataobj * 1000, i.affine), "times larger than at other sites"),
    ],
)
def test_a_site_in_another_space_or_unit_stops_the_study(tmp_path, change, said):
    data = COHORT.write(COHORT.write(tmp_path / "data"), change, only=["site3"])
    with pytest.raises(InputError, match=f"Site 'site3'.*{said}"):
        run_folders(image_study(), data)


def test_a_mask_beside_the_study_limits_the_voxels(done, tmp_path):
    mask = SMALL.inside & (np.arange(len(SMALL.inside)) < 1400)
    nib.save(COHORT.image(mask.astype(np.uint8)), tmp_path / "mask.nii.gz")
    (tmp_path / "study.toml").write_text(STUDY + 'mask = "mask.nii.gz"')
    command = "simulate", tmp_path / "study.toml", done / "data", "--out", tmp_path / "out"
    multibrain(*command)
    np.testing.assert_array_equal(volume(tmp_path / "out/maps/mask.nii"), mask)
    nib.save(COHORT.image(mask.astype(np.uint8)).slicer[1:], tmp_path / "mask.nii.gz")
    assert "the study's mask does not fit the images" in multibrain(*command, status=2)


@pytest.mark.parametrize("classes", [(), CLASSES], ids=["age", "diagnosis"])
def test_every_method_runs_on_images(tmp_path, classes):
    target = "diagnosis" if classes else "age"
    study = image_study(target=target, classes=classes, methods="all", validation={"labels": 10})
    cohort = Imaged.of(Brains((8, 9, 8)), (90, 90, 90))
    results = run_folders(study, cohort.write(tmp_path / "data")).results
    assert {name: each.failure for name, each in results.methods.items() if each.failure} == {}


def test_a_new_process_can_answer_any_round(done, tmp_path, monkeypatch):
    """As on a stock SuperNode, which keeps only `context.state`."""
    monkeypatch.setattr("multibrain_core.images.blocks.MOST_BLOCK", 1000)
    study = image_study(methods="combat", export="harmonised")
    records, answer = read_sites(done / "data", study), Site.answer

    def outputs(folder):
        federate(study, [simulated_site(each, folder) for each in records])
        names = "validation.csv", "harmonised/site01-0003.nii"
        return [(folder / "sites/site1" / name).read_bytes() for name in names]

    def forgetful(site, message, memory):
        site._run = None
        return answer(site, message, memory)

    expected = outputs(tmp_path / "kept")
    monkeypatch.setattr(Site, "answer", forgetful)
    assert outputs(tmp_path / "forgotten") == expected


def test_the_deployment_gives_the_simulations_output(done, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    multibrain("simulate", done / "study.toml", done / "data", "--out", tmp_path, "--deploy")
    assert files_in(tmp_path).keys() == files_in(done / "out").keys()
    for name in ("maps/combat-pattern.nii", "maps/pooled-weights.nii"):
        np.testing.assert_allclose(volume(tmp_path / name), volume(done / "out" / name), atol=1e-5)
    ours, theirs = (pd.read_csv(f / "sites/site2/validation.csv") for f in (tmp_path, done / "out"))
    pd.testing.assert_frame_equal(ours, theirs)


def test_surfaces_go_from_the_files_to_maps_and_harmonised_copies(tmp_path):
    data = tmp_path / "data"
    for site in SOURCES:
        (data / site).mkdir(parents=True)
        COHORT.people[site].assign(subject=range(50)).to_csv(data / site / "t.csv", index=False)
        (data / site / "site.toml").write_text('images = "{subject}.thickness"')
        for number, row in enumerate(COHORT.rows[site][:, SMALL.inside]):
            nib.freesurfer.write_morph_data(data / site / f"{number}.thickness", row)
    out = run_folders(image_study(methods="combat", export="harmonised"), data).folder
    pattern = nib.freesurfer.read_morph_data(out / "maps/combat-pattern")
    assert roc_auc_score(SMALL.planted[SMALL.inside], -pattern) > 0.9
    assert "name their `mesh`" in (out / "report.html").read_text()

    copies = out / "sites/site1/harmonised"
    written = [nib.freesurfer.read_morph_data(copies / str(number)) for number in range(50)]
    np.testing.assert_allclose(written, COHORT.rows["site1"][:, SMALL.inside], atol=0.3)
    export = "export", out / "models/combat.npz", data / "site1", "--out", tmp_path / "export"
    multibrain(*export)
    ((copies := tmp_path / "export/harmonised") / "mine").touch()
    (data / "site1/7.thickness").unlink()
    multibrain(*export)
    assert [(copies / name).exists() for name in ("6", "7", "mine")] == [True, False, True]


def test_losing_many_voxels_at_one_site_is_said(tmp_path):
    def halved(image):
        return nib.Nifti1Image(image.dataobj * (np.arange(12) < 6), image.affine)

    data = COHORT.write(COHORT.write(tmp_path / "data"), halved, only=["site3"])
    page = (run_folders(image_study(), data).folder / "report.html").read_text()
    assert "constant or wild at some sites only" in page


def test_an_image_that_changes_during_the_study_stops_it(tmp_path):
    data, study = COHORT.write(tmp_path / "data", only=SOURCES), image_study()
    sites = [simulated_site(each, tmp_path) for each in read_sites(data, study)]
    nib.save(COHORT.image(COHORT.rows["site1"][1]), data / "site1/maps/site01-0000.nii")
    with pytest.raises(InputError, match=r"site01-0000\.nii changed while it was in use"):
        federate(study, sites)


def test_a_full_disk_is_named_and_leaves_the_earlier_output(done, tmp_path, monkeypatch):
    out = shutil.copytree(done / "out", tmp_path / "out")
    (tmp_path / "study.toml").write_text(STUDY + "components = 3")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    move = shutil.move

    def filling(source, destination):
        if destination.is_relative_to(out) and source.name == "pooled-pattern.nii":
            raise OSError(errno.ENOSPC, "No space left on device")
        return move(source, destination)

    command = "simulate", tmp_path / "study.toml", done / "data", "--out", out
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", filling)
        said = multibrain(*command, status=1)
    assert "pooled-pattern.nii cannot be written (No space left on device)" in said
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before

    (out / "maps/mask.mgz").write_bytes(b"mine")
    assert "could overwrite your" in multibrain(*command, status=2)
    (out / "maps/mask.mgz").unlink()
    (out / "maps/mine.nii").write_bytes(b"mine")
    (tmp_path / "study.toml").write_text(STUDY.replace(', "bayesian-cca"', "") + "components = 3")
    multibrain(*command)
    assert len(list(out.glob("models/basis-*"))) == 1
    assert not list(out.glob("maps/bayesian-cca*"))
    assert (out / "maps/mine.nii").exists()
