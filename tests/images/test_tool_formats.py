"""Images as tools write them. Each remedy that an error offers is followed."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from imaging import Imaged, image_study, run_folders
from nibabel.cifti2 import BrainModelAxis, ParcelsAxis, ScalarAxis
from numpy.testing import assert_allclose, assert_array_equal

from multibrain_client.prediction.offline import predict_folder
from multibrain_client.reading import read_site
from multibrain_client.reading.frozen import data_folder, freeze
from multibrain_core.errors import InputError
from multibrain_core.images.formats.surfaces import SHARED_VERTICES
from multibrain_core.study.file import read_study

IDS = ["S1", "S2", "S10"]
"""In the table's order, which is not that of their files' names."""
VOLUMES = np.random.default_rng(0).uniform(1, 2, (3, 5, 3, 3)).astype("f4")
ROWS = np.array([volume.ravel(order="F") for volume in VOLUMES])
EXPECTED = ROWS[np.argsort(IDS)]
RAS = nib.affines.from_matvec(2 * np.eye(3), [-4, -2, -2])
LAS = np.diag([-1, 1, 1, 1]) @ RAS
CORTEX = BrainModelAxis.from_surface(np.arange(45), 45, "CortexLeft")


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "north").mkdir()
    pd.DataFrame({"subject": IDS, "age": 50}).to_csv(folder / "people.csv", index=False)
    return folder


def records(site, images, more="", study=""):
    (site / "site.toml").write_text(f'images = "{images}"\n{more}')
    (path := site.parent / "study.toml").write_text(f'target = "age"\nfeatures = "images"\n{study}')
    return read_site(site, read_study(path))


def read(site, images, more=""):
    scans = records(site, images, more).scans
    return scans.read(0, scans.geometry.size)


def save_volumes(site, suffix=".nii", kind=nib.Nifti1Image):
    for who, volume in zip(IDS, VOLUMES, strict=True):
        nib.save(kind(volume, RAS), site / f"{who}{suffix}")


def gifti(*arrays):
    return nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(*each) for each in arrays])


def test_a_conflict_of_left_and_right_names_every_file(site):
    save_volumes(site)
    for who, volume in zip(IDS[:2], VOLUMES, strict=False):
        image = nib.Nifti1Image(volume[::-1], RAS)
        image.set_qform(LAS, 1, update_affine=False)
        nib.save(image, site / f"{who}.nii")
    with pytest.raises(InputError, match=r'S1\.nii: its qform .* orientation = "qform".*S2\.nii'):
        read(site, "{subject}.nii")
    scans = records(site, "{subject}.nii", 'orientation = "qform"').scans
    assert_array_equal(scans.onto(scans.scans[1].geometry, "").read(0, 45), EXPECTED)


@pytest.mark.parametrize(("stated", "step"), [("RAS", 1), ("LAS", -1)])
@pytest.mark.parametrize("suffix", [".nii", ".img"])
def test_an_image_without_an_orientation_needs_one_stated(site, suffix, stated, step):
    save_volumes(site, suffix, nib.Nifti1Pair if suffix == ".img" else nib.Nifti1Image)
    kind = nib.AnalyzeImage if suffix == ".img" else nib.Nifti1Image
    bare = kind(VOLUMES[0][::step], None)
    bare.header.set_zooms((2, 2, 2))
    nib.save(bare, site / f"S1{suffix}")
    with pytest.raises(InputError, match=f"S1{suffix}: .* does not state left and right"):
        read(site, f"{{subject}}{suffix}")
    assert_array_equal(read(site, f"{{subject}}{suffix}", f'orientation = "{stated}"'), EXPECTED)


@pytest.mark.parametrize("images", ["{subject}.hdr", "{subject}.img"])
def test_a_pair_is_one_image_and_is_frozen_whole(site, images):
    save_volumes(site, ".img", nib.Nifti1Pair)
    assert_array_equal(read(site, images), EXPECTED)
    freeze(site, "first")
    assert_array_equal(read(data_folder(site), images), EXPECTED)


def test_values_beside_a_mesh(site):
    mesh = (np.zeros((4, 3), "i4"), "triangle"), (np.zeros((45, 3), "f4"), "pointset")
    for who, row in zip(IDS, ROWS, strict=True):
        nib.save(gifti((row,), *mesh), site / f"mesh.thickness.{who}.gii")
    assert_array_equal(read(site, "mesh.thickness.{subject}.gii"), EXPECTED)


def test_meshes_with_the_same_number_of_vertices_stay_apart(site):
    values = np.ones(SHARED_VERTICES, "f4")
    for who in IDS:
        nib.freesurfer.write_morph_data(site / f"{who}.lh.thickness", values)
        nib.save(gifti((values,)), site / f"{who}.L.gii")
    fsaverage = records(site, "{subject}.lh.thickness").scans.geometry
    with pytest.raises(InputError, match="does not say which it is on"):
        read(site, "{subject}.L.gii")
    records(site, "{subject}.L.gii", 'mesh = "fsaverage"').scans.onto(fsaverage, "the study's")
    for who in IDS:
        (site / f"{who}.L.gii").rename(site / f"{who}.L.164k_fs_LR.gii")
    with pytest.raises(InputError, match="the mesh 'fs_LR', against 'fsaverage'"):
        records(site, "{subject}.L.164k_fs_LR.gii").scans.onto(fsaverage, "the study's")


def test_a_map_is_chosen_by_its_name_in_an_image_or_an_atlas(site):
    for who, row in zip(IDS, ROWS, strict=True):
        axes = ScalarAxis([f"{who}_Myelin", f"{who}_Thickness"]), CORTEX
        nib.save(nib.Cifti2Image(np.array([2 * row, row]), axes), site / f"{who}.dscalar.nii")
    with pytest.raises(InputError, match=r"'S1_Myelin', 'S1_Thickness'.* adding #\*_Myelin"):
        read(site, "{subject}.dscalar.nii")
    with pytest.raises(InputError, match="no map called 'area'; choose from 'S1_Myelin'"):
        read(site, "{subject}.dscalar.nii#area")
    assert_array_equal(read(site, images := "{subject}.dscalar.nii#*_thickness"), EXPECTED)
    labels = np.array([np.ones(45), np.arange(45) < 9], "f4")
    atlas = nib.Cifti2Image(labels, (ScalarAxis(["whole", "corner"]), CORTEX))
    nib.save(atlas, site.parent / "a.dscalar.nii")
    with pytest.raises(InputError, match=r"'whole', 'corner'.* adding #whole"):
        records(site, images, study='atlas = "a.dscalar.nii"')
    means = records(site, images, study='atlas = "a.dscalar.nii#corner"').features.region_1
    assert_allclose(means, EXPECTED[:, :9].mean(axis=1), rtol=1e-6)


def test_an_annotation_names_its_regions_and_leaves_out_the_medial_wall(site):
    colours = np.array([[25, 5, 25, 0], [20, 100, 40, 0], [200, 30, 9, 0]])
    for side in ("lh", "rh"):
        names = ["unknown", "cuneus", "G&S_subcentral"]
        nib.freesurfer.write_annot(
            site.parent / f"{side}.annot", np.arange(45) // 15, colours, names
        )
        for who, row in zip(IDS, ROWS, strict=True):
            nib.freesurfer.write_morph_data(site / f"{who}.{side}", row + (side == "rh"))
    features = records(site, "{subject}.{hemi}", study='atlas = ["lh.annot", "rh.annot"]').features
    assert list(features)[:3] == ["lh_cuneus", "lh_g_and_s_subcentral", "rh_cuneus"]
    means = EXPECTED.reshape(3, 3, 15).mean(axis=2)[:, 1:]
    assert_allclose(features, np.hstack([means, means + 1]), rtol=1e-6)


def test_a_stack_follows_its_maps_names(site):
    axes = ScalarAxis([f"{who}_Thickness" for who in IDS[::-1]]), CORTEX
    nib.save(nib.Cifti2Image(ROWS[::-1], axes), site / "all.dscalar.nii")
    assert_array_equal(read(site, "all.dscalar.nii"), EXPECTED)
    with pytest.raises(InputError, match="map 1 is named for 'S10', but 'image_order' has 'S1'"):
        read(site, "all.dscalar.nii", 'image_order = "rows"')


def test_a_stack_that_may_be_in_the_order_of_file_names_is_asked_about(site):
    nib.save(nib.Nifti1Image(np.moveaxis(VOLUMES[[0, 2, 1]], 0, -1), RAS), site / "all.nii")
    with pytest.raises(InputError, match="name it as 'image_order'"):
        read(site, "all.nii")
    (site / "order.txt").write_text("S1_FA.nii.gz\nS10_FA.nii.gz\nS2_FA.nii.gz\n")
    assert_array_equal(read(site, "all.nii", 'image_order = "order.txt"'), EXPECTED)


def parcels(names):
    return ParcelsAxis.from_brain_models([(n, CORTEX[i : i + 1]) for i, n in enumerate(names)])


def test_parcels_are_matched_by_name(site):
    for who, row, names in zip(IDS, ROWS, ["abc", "cab", "bca"], strict=True):
        values = row[None, ["abc".index(name) for name in names]]
        image = nib.Cifti2Image(values, (ScalarAxis(["thickness"]), parcels(names)))
        nib.save(image, site / f"{who}.pscalar.nii")
    assert_array_equal(read(site, "{subject}.pscalar.nii"), EXPECTED[:, :3])
    nib.save(nib.Cifti2Image(values, (ScalarAxis(["x"]), parcels("abd"))), site / "S2.pscalar.nii")
    with pytest.raises(InputError, match="only one of the two has the parcels 'c', 'd'"):
        read(site, "{subject}.pscalar.nii")


def matrix(row, names="abcd"):
    upper = np.zeros((4, 4))
    upper[np.triu_indices(4, 1)] = row[:6]
    whole = pd.DataFrame(upper + upper.T + np.eye(4), list("abcd"), list("abcd"))
    return whole.loc[list(names), list(names)]


WRITERS = {
    ".pconn.nii": lambda row, path: nib.save(
        nib.Cifti2Image(matrix(row, "dbca").to_numpy(), (parcels("dbca"),) * 2), path
    ),
    "_relmat.tsv": lambda row, path: matrix(row, "dbca").to_csv(path, sep="\t", index_label="Node"),
    "_header.csv": lambda row, path: matrix(row, "dbca").to_csv(path, index=False),
    "_r.txt": lambda row, path: matrix(row, "dbca").to_csv(path, sep=" ", index_label=False),
    "_bare.txt": lambda row, path: np.savetxt(path, matrix(row) + np.diag([np.inf] * 4)),
    "_nan.csv": lambda row, path: (
        matrix(row).replace(1, np.nan).to_csv(path, header=False, index=False)
    ),
    "_numbered.csv": lambda row, path: pd.DataFrame(matrix(row).to_numpy()).to_csv(path),
    "_ended.tsv": lambda row, path: np.savetxt(path, matrix(row), delimiter="\t", newline="\t\n"),
    "_upper.csv": lambda row, path: np.savetxt(path, np.triu(matrix(row)), "%f", ",", header="x"),
    "_lower.csv": lambda row, path: np.savetxt(path, np.tril(matrix(row)), "%f", ","),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_a_connectivity_matrix_is_its_upper_triangle(site, ending):
    for who, row in zip(IDS, ROWS, strict=True):
        WRITERS[ending](row, site / f"{who}{ending}")
    found = records(site, f"{{subject}}{ending}")
    assert_allclose(found.scans.read(0, 6), EXPECTED[:, :6], atol=1e-6)
    assert found.notes == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [("1,2\n3,1", "not symmetric"), ("1,2,3\n2,1,3", "no square"), ("1,2\nx,1", "not a number")],
)
def test_what_is_no_such_matrix_is_named(site, text, said):
    (site / "S1_m.csv").write_text(text)
    with pytest.raises(InputError, match=rf"S1_m\.csv: .*{said}"):
        read(site, "{subject}_m.csv")


@pytest.mark.slow
def test_a_study_of_connectivity_gives_maps_as_matrices(tmp_path):
    rng, names = np.random.default_rng(0), list("abcdef")
    for number in range(3):
        (site := tmp_path / f"data/site{number}").mkdir(parents=True)
        ages = pd.Series(rng.uniform(20, 80, 40), [f"p{n}" for n in range(40)], name="age")
        ages.to_csv(site / "people.csv", index_label="subject")
        (site / "site.toml").write_text('images = "{subject}.tsv"')
        for who, age in ages.items():
            half = np.triu(rng.normal(0, 0.1, (6, 6)), 1)
            half[1, 4] += age / 50
            pd.DataFrame(half + half.T, names, names).to_csv(site / f"{who}.tsv", sep="\t")
    done = run_folders(image_study(), tmp_path / "data")
    pattern = pd.read_csv(done.folder / "maps/pooled-pattern.csv", index_col="parcel")
    assert pattern.stack().idxmax() == ("b", "e")


def test_nan_in_a_region_is_left_out_of_its_mean(site):
    labels = np.arange(45).reshape(5, 3, 3) // 27 + 1
    nib.save(nib.Nifti1Image(labels.astype("i2"), RAS), site.parent / "atlas.nii")
    save_volumes(site)
    holed = VOLUMES[0].copy()
    holed[0], holed[3], holed[4, 0] = np.nan, np.nan, np.nan
    nib.save(nib.Nifti1Image(holed[::-1], LAS), site / "S1.nii")
    found = records(site, "{subject}.nii", study='atlas = "atlas.nii"')
    assert_allclose(found.features.loc["S1"], [VOLUMES[0][1:3].mean(), np.nan], rtol=1e-6)
    assert "missing voxels ('S1')" in found.notes[-1]


@pytest.mark.slow
def test_nan_in_the_brain_hardly_moves_a_prediction_in_a_study_or_later(tmp_path):
    cohort = Imaged.of()
    data, model = cohort.write(tmp_path / "data"), "models/pooled.npz"
    clean = run_folders(image_study(), data)
    who, row = cohort.people["site0"].subject[0], cohort.rows["site0"][0].copy()
    ages, rows = cohort.people["site0"].age, cohort.rows["site0"]
    row[np.argsort((ages - ages.mean()) @ rows)[:5]] = np.nan
    nib.save(cohort.image(row), data / f"site0/maps/{who}.nii")
    holed = run_folders(image_study(), data)
    assert_array_equal(*(nib.load(d.folder / "maps/mask.nii").dataobj for d in (clean, holed)))

    for path in set((data / "site0/maps").iterdir()) - {data / f"site0/maps/{who}.nii"}:
        path.unlink()

    def alone(values):
        nib.save(cohort.image(values), data / f"site0/maps/{who}.nii")
        predict_folder(clean.folder / model, data / "site0", tmp_path / "alone.csv", None)
        return pd.read_csv(tmp_path / "alone.csv").prediction[0]

    assert abs(alone(row) - alone(rows[0])) < abs(alone(np.nan_to_num(row)) - alone(rows[0])) / 4
