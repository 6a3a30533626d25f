import gzip
import shutil
import struct

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from imaging import Imaged, image_study

from multibrain_client.reading import read_site
from multibrain_client.reading.frozen import data_folder, freeze
from multibrain_core.errors import InputError
from multibrain_core.images.geometry import Geometry, Grid
from multibrain_core.images.read import read_maps
from multibrain_core.images.write import file_names, save_map

COHORT = Imaged.of(sizes=(6,))
ROWS, IDS = COHORT.rows["site0"], list(COHORT.people["site0"].subject)


@pytest.fixture
def site(tmp_path):
    return COHORT.write(tmp_path) / "site0"


def read(site, images=None, cache=None, **settings):
    if images:
        (site / "site.toml").write_text(images if "=" in images else f'images = "{images}"')
    scans = read_site(site, image_study(**settings), cache=cache).scans
    return scans.read(0, scans.geometry.size)


def replace_one(site, image):
    nib.save(image, site / "maps" / f"{IDS[2]}.nii")


@pytest.mark.slow
def test_the_four_real_surface_files_are_one_map_and_round_trip(data, tmp_path):
    paths = sorted((data / "formats/surface").iterdir())
    expected = np.nan_to_num(nib.freesurfer.read_morph_data(paths[0]))
    assert len(paths) == 4
    for path in paths:
        grid, maps = read_maps(path)
        np.testing.assert_array_equal(np.nan_to_num(maps), [expected])
        geometry = Geometry(grids=(grid,))
        save_map(expected, geometry, tmp_path, "copy")
        again, maps = read_maps(tmp_path / next(file_names("copy", geometry)))
        assert again == grid
        np.testing.assert_array_equal(maps, [expected])


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mgh", ".mgz"])
def test_a_volume_round_trips_through_nibabel(site, suffix):
    for who, row in zip(IDS, ROWS, strict=True):
        nib.save(COHORT.image(row), site / f"{who}{suffix}")
    np.testing.assert_array_equal(read(site, f"{{subject}}{suffix}"), ROWS)
    grid, _ = read_maps(site / f"{IDS[0]}{suffix}")
    save_map(ROWS[0] / 3, Geometry(grids=(grid,)), site, "map")
    written = nib.load(site / f"map{suffix}")
    np.testing.assert_allclose(written.affine, COHORT.affine, atol=1e-4)
    np.testing.assert_array_equal(written.get_fdata(), COHORT.image(ROWS[0] / 3).get_fdata())


def test_two_hemispheres_read_alike_in_every_format(site):
    left, right = np.hsplit(ROWS[:, 1000:1100] + 1, 2)
    cortex = [i for i in range(50) if i != 7]
    left[:, 7] = 0
    axis = nib.cifti2.BrainModelAxis
    models = axis.from_surface(cortex, 50, "CortexLeft") + axis.from_surface(
        np.arange(50), 50, "CortexRight"
    )
    for who, lh, rh in zip(IDS, left, right, strict=True):
        for side, values in {"lh": lh, "rh": rh}.items():
            nib.freesurfer.write_morph_data(site / f"{side}.{who}.thickness", values)
            gifti = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values)])
            nib.save(gifti, site / f"{who}.{side[0].upper()}.shape.gii")
            nib.save(nib.MGHImage(values[:, None, None], np.eye(4)), site / f"{who}.{side}.mgh")
        both = np.append(lh[cortex], rh)[None]
        cifti = nib.Cifti2Image(both, (nib.cifti2.ScalarAxis([who]), models))
        nib.save(cifti, site / f"{who}.dscalar.nii")
    for images in [
        "{hemi}.{subject}.thickness",
        "{subject}.{hemi}.shape.gii",
        'images = ["{subject}.lh.mgh", "{subject}.rh.mgh"]',
        "{subject}.dscalar.nii",
    ]:
        np.testing.assert_array_equal(read(site, images), np.hstack([left, right]))
    assert IDS[0] not in read_maps(site / f"{IDS[0]}.dscalar.nii")[0].cifti
    backwards = (nib.cifti2.ScalarAxis(["x"]), models[49:] + models[:49])
    nib.save(nib.Cifti2Image(np.roll(both, -49), backwards), site / f"{IDS[5]}.dscalar.nii")
    np.testing.assert_array_equal(read(site), np.hstack([left, right]))
    with pytest.raises(InputError, match="the right hemisphere is first"):
        read(site, 'images = ["{subject}.R.shape.gii", "{subject}.L.shape.gii"]')
    (site / f"{IDS[3]}.lh.mgh").unlink()
    for who in set(IDS) - {IDS[3]}:
        (site / f"{who}.rh.mgh").unlink()
    with pytest.raises(InputError, match="it has 'CortexRight', against 'CortexLeft'"):
        read(site, "{subject}.*.mgh")
    (site / f"rh.{IDS[1]}.thickness").unlink()
    with pytest.raises(InputError, match=f"only one hemisphere of '{IDS[1]}'"):
        read(site, "{hemi}.{subject}.thickness")


def test_one_4d_file_follows_the_table_or_a_list(site):
    volumes = np.stack([COHORT.image(row).get_fdata(dtype="f4") for row in ROWS[::-1]], axis=-1)
    nib.save(nib.Nifti1Image(volumes, COHORT.affine), site / "all.nii.gz")
    COHORT.people["site0"][::-1].to_csv(site / "subjects.csv", index=False)
    np.testing.assert_array_equal(read(site, 'images = "all.nii.gz"\nimage_order = "rows"'), ROWS)
    COHORT.people["site0"].to_csv(site / "subjects.csv", index=False)
    (site / "order.txt").write_text("\n".join(IDS[::-1]))
    listed = 'images = "all.nii.gz"\nimage_order = "order.txt"'
    np.testing.assert_array_equal(read(site, listed), ROWS)
    (site / "order.txt").write_text("\n".join(IDS[1:]))
    with pytest.raises(InputError, match=r"all\.nii\.gz: it holds 6 maps, but 5 subjects"):
        read(site)


@pytest.mark.parametrize("prefix", ["sub-", ""])
@pytest.mark.parametrize(
    "images", ["derivatives/vbm", "derivatives/vbm/sub-{subject}/*/anat/*_probseg.nii.gz"]
)
def test_a_bids_folder_gives_each_persons_first_session(site, images, prefix):
    labels = [f"{number:02}" for number in range(6)]
    table = COHORT.people["site0"].assign(subject=[prefix + label for label in labels])
    table.rename(columns={"subject": "participant_id"}).to_csv(site / "subjects.csv", index=False)
    for label, row in zip(labels, ROWS, strict=True):
        for session, values in {"2": row, "10": 2 * row}.items():
            stem = f"sub-{label}/ses-{session}/anat/sub-{label}_ses-{session}_label-GM_probseg"
            (path := site / "derivatives/vbm" / stem).parent.mkdir(parents=True)
            nib.save(COHORT.image(values), f"{path}.nii.gz")
            path.with_suffix(".json").write_text("{}")
    np.testing.assert_array_equal(read(site, images), ROWS)
    nib.save(COHORT.image(row), f"{path}.nii.gz".replace("GM", "WM"))
    with pytest.raises(InputError, match=r"several files for '(sub-)?05'.*GM.*WM"):
        read(site)


def test_a_4d_file_follows_the_ids_and_not_the_row_numbers(site):
    volumes = np.stack([COHORT.image(row).get_fdata(dtype="f4") for row in ROWS], axis=-1)
    (site / "ses-1").mkdir()
    nib.save(nib.Nifti1Image(volumes, COHORT.affine), site / "ses-1/all.nii")
    table = pd.DataFrame({"code": range(1, 7), "age": 70, "visit": "bl", "Images": 1.5})
    table.to_csv(site / "subjects.csv")
    np.testing.assert_array_equal(read(site, "ses-1/all.nii"), ROWS)


def test_the_tables_settle_where_an_id_ends_or_it_is_an_error(site):
    def lay_out(ids, name):
        shutil.rmtree(site)
        site.mkdir()
        pd.DataFrame({"subject": ids, "age": 70}).to_csv(site / "subjects.csv", index=False)
        for who, row in zip(ids, ROWS, strict=False):
            nib.save(COHORT.image(row), site / name.format(who))

    lay_out(["002_S_01", "002_S_02"], "{}_m_06.nii")
    np.testing.assert_array_equal(read(site, "./{subject}_{session}.nii"), ROWS[:2])
    (site / "subjects.csv").unlink()
    with pytest.raises(InputError, match="could be any part of it"):
        read(site)
    lay_out(["13", "3"], "wc{}.nii")
    with pytest.raises(InputError, match=r"wc13\.nii could be '13', '3'"):
        read(site, "*{subject}.nii")


def test_a_frozen_copy_holds_the_images_and_the_sites_output_is_no_input(site):
    shutil.copytree(site / "maps", site / "multibrain/0123/harmonised")
    np.testing.assert_array_equal(read(site, "**/{subject}.nii"), ROWS)
    freeze(site, "first")
    shutil.rmtree(site / "maps")
    np.testing.assert_array_equal(read(data_folder(site)), ROWS)
    with pytest.raises(InputError, match="matches no file"):
        freeze(site, "second")


def shifted(image, by):
    return nib.Nifti1Image(image.dataobj, image.affine + np.eye(4, k=3) * by)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: shifted(image, 1e-5),
        lambda image: image.slicer[::-1],
        lambda image: image.as_reoriented([[2, -1], [0, 1], [1, -1]]),
        lambda image: nib.Nifti1Image(image.dataobj[..., None], image.affine),
        lambda image: nib.Nifti1Image(np.where(image.dataobj, image.dataobj, np.nan), image.affine),
        lambda image: nib.Nifti2Image(image.get_fdata(), image.affine),
    ],
    ids=[
        "rounded affine",
        "flipped",
        "permuted",
        "a fourth axis",
        "NaN outside",
        "NIfTI-2 doubles",
    ],
)
def test_an_image_saved_another_way_reads_the_same(site, change):
    replace_one(site, change(COHORT.image(ROWS[2])))
    np.testing.assert_array_equal(read(site), ROWS)


def test_scaled_integers_are_read_as_nibabel_does(site):
    image = COHORT.image(ROWS[2])
    image.set_data_dtype(">i2")
    replace_one(site, image)
    stored = nib.load(site / "maps" / f"{IDS[2]}.nii")
    assert stored.dataobj.slope != 1
    np.testing.assert_allclose(read(site)[2], stored.get_fdata().ravel(order="F"), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda image: shifted(image, 2.5), r"up to 2\.5 mm .* register raw scans"),
        (lambda image: image.slicer[1:], "13 × 16 × 12 voxels, against 14 × 16 × 12 .* MNI152"),
        (lambda image: COHORT.image(ROWS[2] + np.inf), "infinite"),
        (lambda image: nib.concat_images([image, image]), "holds 2 maps"),
    ],
)
def test_an_image_that_does_not_belong_is_named(site, change, said):
    replace_one(site, change(COHORT.image(ROWS[2])))
    with pytest.raises(InputError, match=rf"Site 'site0', .*{IDS[2]}\.nii: .*{said}"):
        read(site)
    excluded = f'images = "maps/{{subject}}.nii"\nexclude = ["{IDS[2]}"]'
    np.testing.assert_array_equal(read(site, excluded), np.delete(ROWS, 2, axis=0))


def claiming(content, *shape):
    return content[:42] + struct.pack("<3h", *shape) + content[48:]


@pytest.mark.parametrize(
    ("suffix", "damage", "said"),
    [
        (".nii", lambda content: content[:-10], "cut short"),
        (".nii", lambda content: content[:100], "damaged"),
        (".nii", lambda content: b"", "damaged"),
        (".nii", lambda content: claiming(content, 30000, 30000, 30000), "claims 30000 × 30000"),
        (".nii.gz", lambda content: gzip.compress(content)[:-900], "damaged"),
        (".nii.gz", lambda content: gzip.compress(content[:-10]), "cut short"),
        (".nii.gz", lambda content: gzip.compress(content)[:-8] + bytes(8), "damaged"),
        (".nii.gz", lambda content: gzip.compress(claiming(content, 500, 500, 500)), "claims 500"),
        (".mgz", lambda content: content, "damaged"),
        (".gii", lambda content: b"<GIFTI>", "damaged"),
        (".thickness", lambda content: b"\xff\xff\xff" + b"\x7f" * 20, "claims"),
        (".png", lambda content: content, "no image that can be read"),
    ],
)
def test_a_damaged_file_is_named(site, suffix, damage, said):
    (site / f"{IDS[0]}{suffix}").write_bytes(damage(COHORT.image(ROWS[0]).to_bytes()))
    with pytest.raises(InputError, match=f"{IDS[0]}{suffix}: .*{said}"):
        read(site, f"{{subject}}{suffix}")


def test_a_file_is_decompressed_once_and_its_copy_dropped_when_it_changes(site, tmp_path):
    for who, row in zip(IDS, ROWS, strict=True):
        nib.save(COHORT.image(row), site / f"{who}.nii.gz")
    cache = tmp_path / "state" / "cache"

    def copies():
        return {(path, path.stat().st_mtime_ns) for path in cache.rglob("plain")}

    read(site, "{subject}.nii.gz", cache)
    first = copies()
    nib.save(COHORT.image(ROWS[0] * 1.5), site / f"{IDS[0]}.nii.gz")
    (site / f"{IDS[5]}.nii.gz").unlink()
    np.testing.assert_array_equal(read(site, cache=cache), [ROWS[0] * 1.5, *ROWS[1:5]])
    assert (len(first), len(copies()), len(first & copies())) == (6, 5, 4)
    assert cache.stat().st_mode & 0o077 == 0


def test_turning_a_grid_agrees_with_nibabel():
    image = nib.Nifti1Image(np.arange(24.0).reshape(2, 3, 4), np.diag([1.0, 2, 3, 1]))
    turned = image.as_reoriented([[1, 1], [2, -1], [0, -1]])
    ours, theirs = (
        Grid(suffix=".nii", shape=i.shape, affine=i.affine.tolist()) for i in (image, turned)
    )
    carried = ours.carry(image.get_fdata().ravel(order="F"), theirs)
    np.testing.assert_array_equal(carried, turned.get_fdata().ravel(order="F"))
