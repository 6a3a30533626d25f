"""Where a picture puts its colours, read back from its pixels."""

from io import BytesIO

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from nilearn.datasets import load_fsaverage, load_fsaverage_data

from multibrain_core.brain import standard
from multibrain_core.brain.pictures import draw_map, draw_regions
from multibrain_core.errors import InputError
from multibrain_core.images.geometry import Geometry, Grid
from multibrain_core.study.file import read_study
from multibrain_core.study.schema import Study

STUDY = Study(target="age", features="images")


def coloured(drawing, sign, index=0):
    """(across, down) of each red or blue pixel above the colour bar, as shares of the panels."""
    pixels = imread(BytesIO(drawing.pictures[index].png))[:-144]
    down, across = np.nonzero(sign * (pixels[..., 0] - pixels[..., 2]) > 0.2)
    return np.column_stack([across / pixels.shape[1], down / pixels.shape[0]])


@pytest.mark.parametrize("flip", [1, -1])
def test_the_left_of_a_volume_is_drawn_at_the_left_however_it_is_stored(flip):
    affine = np.array([[4 * flip, 0, 0, -58 * flip], [0, 4, 0, -58], [0, 0, 4, -58], [0, 0, 0, 1]])
    x, y, z = nib.affines.apply_affine(affine, np.indices((30,) * 3).reshape(3, -1, order="F").T).T
    blob = np.exp(-((x + 38) ** 2 + (y - 30) ** 2 + (z - 30) ** 2) / 200)
    geometry = Geometry(grids=(Grid(suffix=".nii", shape=(30,) * 3, affine=affine.tolist()),))
    drawing = draw_map(-5 * blob, geometry, STUDY, "t", 3, np.ones_like(blob))
    across, down = coloured(drawing, -1).T
    panel, within = np.divmod(3 * across, 1)
    assert [within[panel == each].mean() > 0.5 for each in range(3)] == [True, False, False]
    assert down.max() < 0.55
    assert not len(coloured(drawing, 1))
    assert not len(coloured(draw_map(-5 * blob, geometry, STUDY, "t", 6), -1))


@pytest.mark.slow
def test_regions_are_drawn_on_their_side_and_in_their_lobe():
    values = {"L_parstriangularis_thickavg": 4, "rh_cuneus_thickness": -3, "lh_insula_thickness": 1}
    drawing = draw_regions(values | {"rh_insula_area": 1, "eTIV": 9}, STUDY, "t", 2)
    assert [picture.measure for picture in drawing.pictures] == ["thickness", "area"]
    assert "1 of 5 features, such as eTIV" in drawing.note
    # The front of the left lateral view, and the back of the right medial one.
    assert np.all(coloured(drawing, 1).max(axis=0) < (0.2, 0.5))
    assert np.all(np.quantile(coloured(drawing, -1), 0.05, axis=0) > (0.85, 0.5))
    assert not len(coloured(drawing, 1, index=1))


def test_the_regions_lie_where_their_names_say():
    regions, pial = standard.desikan_surface(), load_fsaverage()["pial"].parts
    points = np.vstack([pial["left"].coordinates, pial["right"].coordinates])
    centres = pd.DataFrame(points, columns=list("xyz")).groupby(regions.labels).mean().drop(0)
    centres = centres.rename(regions.names)
    assert list(centres.x < 0) == [name.startswith("lh_") for name in centres.index]
    for side in ("lh_", "rh_"):
        own = centres.filter(like=side, axis=0)
        assert own.y.idxmax() == side + "frontalpole"
        assert own.y.idxmin() == side + "lateraloccipital"
        assert own.y[side + "precentral"] > own.y[side + "postcentral"]


def test_the_templates_thickness_by_region_is_that_of_real_people(data):
    regions, parts = (
        standard.desikan_surface(),
        load_fsaverage_data(data_type="thickness").data.parts,
    )
    thickness = pd.Series(np.concatenate([parts["left"], parts["right"]]))
    table = pd.read_csv(data / "abide_thickness.csv")
    placed = regions.place(table.columns)["thickness"]
    assert len(placed) >= 62
    template = thickness.groupby(regions.labels).mean()[list(placed.values())]
    assert np.corrcoef(template, table[list(placed)].mean())[0, 1] > 0.85


def test_what_cannot_be_placed_says_how_to_get_the_picture(monkeypatch):
    unknown = draw_regions({"lh_superiorfrontal_1_thickness": 3}, STUDY, "t", 2)
    assert (unknown.pictures, "`labels`" in unknown.note) == ((), True)
    # As many vertices as fsaverage has, but so has fs_LR, whose order differs.
    gifti = Geometry(grids=(Grid(suffix=".gii", shape=(163_842,)),) * 2)
    assert "`mesh`" in draw_map(np.ones(gifti.size), gifti, STUDY, "t", 0).note
    monkeypatch.setattr(standard, "installed", lambda: False)
    assert "multibrain[brain]" in draw_regions({"lh_insula_area": 3}, STUDY, "t", 2).note


def study_with(folder, anatomy):
    (folder / "study.toml").write_text(f'target = "age"\nfeatures = "*"\n[anatomy]\n{anatomy}')
    study = read_study(folder / "study.toml")
    return Study.model_validate_json(study.model_dump_json())


@pytest.mark.slow
@pytest.mark.parametrize("labels", ["annot", "label.gii"])
def test_an_atlas_and_meshes_come_from_the_users_files(tmp_path, labels):
    names = ["Unknown", "G&S_front", "G_back"]
    for side, mesh in zip(("lh", "rh"), standard.fsaverage5(), strict=True):
        nib.freesurfer.write_geometry(tmp_path / f"{side}.inflated", mesh.points, mesh.faces)
        numbers = np.digitize(-mesh.points[:, 1], [-90, -50, 50]).astype(np.int32)
        numbers = np.int32([0, 1, 0, 2])[numbers]
        colours = np.array([[10 * n, 5, 5, 0] for n in range(1, 4)])
        nib.freesurfer.write_annot(tmp_path / f"{side}.annot", numbers, colours, names)
        image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(numbers, intent="label")])
        for key, name in enumerate(names):
            image.labeltable.labels.append(label := nib.gifti.GiftiLabel(key))
            label.label = name
        nib.save(image, tmp_path / f"{side}.label.gii")
    files = f'labels = ["lh.{labels}", "rh.{labels}"]\nmesh = ["lh.inflated", "rh.inflated"]'
    values = {"lh_g_and_s_front_thickness": 3, "rh_g_back_thickness": -3}
    drawing = draw_regions(values, study_with(tmp_path, files), "t", 2)
    red, blue = coloured(drawing, 1), coloured(drawing, -1)
    assert (drawing.note, red[:, 0].max() < 0.5 < blue[:, 0].min()) == ("", True)
    assert red[red[:, 1] < 0.5, 0].max() < 0.2


@pytest.mark.parametrize(
    "table",
    ["index\tname\n7\tMy Nucleus\n", "# LUT\n7  My-Nucleus  1 2 3 0\n", '7,"my nucleus"\r\n'],
)
def test_a_volumes_regions_get_their_names_from_a_table(tmp_path, table):
    labels = np.zeros((10, 10, 10), np.int16)
    labels[1:4, 2:8, 2:8], labels[6:9, 2:8, 2:8] = 7, 9
    nib.save(nib.Nifti1Image(labels, np.eye(4)), tmp_path / "atlas.nii")
    (tmp_path / "names.txt").write_text(table)
    study = study_with(tmp_path, 'labels = "atlas.nii"\nnames = "names.txt"')
    drawing = draw_regions({"my_nucleus_volume": 3}, study, "t", 2)
    assert (len(coloured(drawing, 1)) > 0, drawing.note) == (True, "")


@pytest.mark.parametrize(
    ("anatomy", "problem"),
    [
        ('mesh = ["lh.pial", "rh.pial"]', "lh.pial.*no such file"),
        ('mesh = ["study.toml", "study.toml"]', "damaged"),
        ('mesh = "lh.pial"', "mesh"),
        ('names = "study.toml"', "'labels'"),
        ('label = "a.nii"', "label"),
    ],
)
def test_bad_anatomy_is_refused_before_the_study(tmp_path, anatomy, problem):
    with pytest.raises(InputError, match=problem):
        study_with(tmp_path, anatomy)
