"""The streamed path against the one for tables, on the same numbers."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import CLASSES, multibrain, run
from imaging import SMALL, Imaged, image_study, run_folders, volume

from benchmarks.privacy.formulas import unrounded
from multibrain_core.images.basis_file import read_basis
from multibrain_core.privacy.policy import OPEN
from multibrain_core.statistics.base import InWords
from multibrain_core.statistics.preparation.voxels import VoxelProducts
from multibrain_core.study.schema import DEFAULT_METHODS
from multibrain_server.planning import voxel_basis
from multibrain_simulations.volumes import Brains

pytestmark = pytest.mark.slow

CLINICAL = {"target": "diagnosis", "classes": CLASSES, "adjust_for": "age", "covariates": "sex"}


def both(cohort, tmp_path, policy=None, **settings):
    images = run_folders(image_study(**settings), cohort.write(tmp_path / "data"), policy)
    with unrounded():  # Only a table can hold a derived feature.
        tables = run(image_study(features="v*", **settings), cohort.tables(), tmp_path, policy)
    return images, tables


def assert_same_predictions(images, tables, methods, name="validation", within=1e-4):
    for method in methods:
        for site in images.results.sites:
            ours, theirs = (f.table(site, method, name) for f in (images, tables))
            pd.testing.assert_frame_equal(ours, theirs, rtol=0, atol=within, obj=method)


@pytest.mark.parametrize("settings", [{}, CLINICAL], ids=["age", "diagnosis"])
def test_every_default_method_predicts_as_from_a_table(tmp_path, monkeypatch, settings):
    monkeypatch.setattr("multibrain_core.images.blocks.MOST_BLOCK", 500)
    cohort = Imaged.of(Brains((16, 18, 14)), (76, 78, 80, 30))  # Even enough for a table's budget.
    cohort.people["site3"][["age", "diagnosis"][bool(settings)]] = np.nan
    cohort.people["site2"]["scanner"] = np.resize(["a", "b"], 80)
    images, tables = both(cohort, tmp_path, methods=DEFAULT_METHODS, **settings)
    assert images.results.reduction == tables.results.reduction == "sketch"
    assert images.results.features == tables.results.features > 1000
    assert list(images.results.ranked) == list(tables.results.ranked)
    assert_same_predictions(images, tables, DEFAULT_METHODS)
    assert_same_predictions(images, tables, DEFAULT_METHODS, "predictions")
    assert len(images.table("site3", "combat", "predictions")) == 30


@pytest.mark.parametrize(
    ("shape", "policy", "reduction"),
    [
        ((2, 2, 2), None, "none"),
        ((3, 3, 3), None, "principal components"),
        ((4, 4, 4), OPEN, "none"),
    ],
)
def test_a_few_voxels_are_reduced_exactly_or_not_at_all(tmp_path, shape, policy, reduction):
    methods = ("pooled", "hierarchical")
    images, tables = both(
        Imaged.of(Brains(shape, stripped=False)), tmp_path, policy, methods=methods
    )
    assert images.results.reduction == tables.results.reduction == reduction
    assert_same_predictions(images, tables, methods, within=1e-3)


@pytest.mark.parametrize(("totals_too", "within"), [(False, 0.01), (True, 0.05)])
def test_a_basis_in_16_bits_predicts_the_same(tmp_path, monkeypatch, totals_too, within):
    if not totals_too:
        monkeypatch.setattr(VoxelProducts, "words", InWords.words)
    monkeypatch.setattr(voxel_basis, "LARGE", 0)
    monkeypatch.setattr(voxel_basis.BasisMaker, "_strongest", lambda _, whitening: whitening)
    images, tables = both(Imaged.of(), tmp_path, methods="combat")
    (basis_block,) = read_basis(next(images.folder.glob("models/basis-*")))
    assert basis_block.stored.dtype == np.int16
    assert_same_predictions(images, tables, ["combat"], within=within)


def test_one_mixture_a_component_holds_nearly_as_much_variance(tmp_path, monkeypatch):
    cohort = Imaged.of()
    monkeypatch.setattr(voxel_basis, "LARGE", 0)
    done = run_folders(image_study(methods="pooled"), cohort.write(tmp_path / "data"))
    (basis_block,) = read_basis(next(done.folder.glob("models/basis-*")))
    assert len(basis_block.stored) == (count := done.results.components)
    rows = basis_block.block.standard(np.vstack(list(cohort.rows.values()), dtype="f4"))
    held = np.sum((rows @ np.linalg.qr(basis_block.directions.T).Q) ** 2)
    assert held > 0.97 * np.sum(np.linalg.svdvals(rows)[:count] ** 2)


@pytest.mark.parametrize(
    ("sketched", "in_runs_of", "short_by"),
    [(600, 1, 0.02), (600, voxel_basis.RUN, 0.04), (2400, voxel_basis.RUN, 0.02)],
    ids=["a few", "a few whole runs", "most"],
)
def test_a_sketch_of_some_voxels_gives_a_basis_of_all(
    tmp_path, monkeypatch, sketched, in_runs_of, short_by
):
    monkeypatch.setattr(voxel_basis, "RUN", in_runs_of)
    monkeypatch.setattr("multibrain_core.images.blocks.MOST_BLOCK", 1500)
    monkeypatch.setattr(voxel_basis, "FEWEST_SKETCHED", 1)
    cohort = Imaged.of(Brains((16, 18, 14), stripped=False))
    study = image_study(methods=("pooled", "combat"), covariates="sex", export="harmonised")
    whole = run_folders(study, cohort.write(tmp_path / "whole/data"))
    monkeypatch.setattr(voxel_basis, "SKETCHED", sketched)
    sampled = run_folders(study, cohort.write(tmp_path / "sampled/data"))
    numbers = [each.results.released["voxel-sketch"] for each in (sampled, whole)]
    assert numbers[0] / numbers[1] == pytest.approx(sketched / (16 * 18 * 14), rel=short_by)
    for method in study.methods:
        ours, theirs = (each.results.methods[method].loss for each in (sampled, whole))
        assert ours == pytest.approx(theirs, rel=0.15)
    harmonised = f"sites/site1/harmonised/{cohort.people['site1'].subject[0]}.nii"
    for name in "maps/mask.nii", harmonised:
        np.testing.assert_array_equal(volume(sampled.folder / name), volume(whole.folder / name))


def test_harmonised_images_equal_the_harmonised_table(tmp_path, monkeypatch):
    monkeypatch.setattr("multibrain_core.images.blocks.MOST_BLOCK", 200)
    cohort = Imaged.of()
    images, tables = both(cohort, tmp_path, methods="combat", covariates="sex", export="harmonised")
    table = pd.read_csv(tables.folder / "sites/site1/harmonised.csv", index_col="subject")
    used = [int(name[1:]) for name in table]
    model, site = images.folder / "models/combat.npz", tmp_path / "data/site1"
    multibrain("export", model, site, "--out", tmp_path / "offline")
    for folder in (images.folder / "sites/site1", tmp_path / "offline"):
        written = np.array([volume(folder / f"harmonised/{who}.nii") for who in table.index])
        np.testing.assert_allclose(written[:, used], table, atol=1e-4)
        assert not written[:, ~SMALL.inside].any()
    assert np.abs(written - cohort.rows["site1"]).max() > 0.01


def test_an_atlas_gives_the_table_of_its_regions_means(tmp_path):
    cohort = Imaged.of()
    labels = (np.arange(len(SMALL.inside)) // 300 + 1) * SMALL.inside
    flipped = cohort.image(labels.astype(np.int16)).slicer[::-1]
    nib.save(flipped, tmp_path / "atlas.nii.gz")
    (tmp_path / "s.toml").write_text('target="age"\nfeatures="images"\natlas="atlas.nii.gz"')
    data = cohort.write(tmp_path / "data")
    multibrain("simulate", tmp_path / "s.toml", data, "--out", tmp_path / "out")
    tables = {
        site: people.assign(
            **{
                f"region_{k}": cohort.rows[site][:, labels == k].mean(axis=1)
                for k in set(labels) - {0}
            }
        )
        for site, people in cohort.people.items()
    }
    expected = run(image_study(features="region_*"), tables, tmp_path).table("site0", "pooled")
    found = pd.read_csv(tmp_path / "out/sites/site0/validation.csv").query("method == 'pooled'")
    np.testing.assert_allclose(found.prediction, expected.prediction, rtol=1e-5)
