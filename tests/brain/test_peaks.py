"""Peaks and clusters, against nilearn and against anatomy that is known beforehand."""

import nibabel as nib
import numpy as np
import pytest
from nilearn.reporting import get_clusters_table
from scipy.ndimage import gaussian_filter

from multibrain_core.brain import standard
from multibrain_core.brain.peaks import find_peaks
from multibrain_core.images.geometry import Geometry, Grid
from multibrain_core.study.schema import Study

STUDY = Study(target="age", features="images")
RAS = np.array([[3, 0, 0, -60], [0, 3, 0, -90], [0, 0, 4, -50], [0, 0, 0, 1.0]])
PSL = np.array([[0, 0, -2, 40], [-3, 0, 0, 50], [0, 2.5, 0, -40], [0, 0, 0, 1.0]])


def volume(shape, affine, space=2):
    return Geometry(grids=(Grid(suffix=".nii", shape=shape, affine=affine.tolist(), space=space),))


def surface(vertices, suffix=".mgh"):
    return Geometry(grids=(Grid(suffix=suffix, shape=(vertices,)),) * 2)


@pytest.mark.parametrize("affine", [RAS, PSL])
@pytest.mark.slow
def test_the_peaks_are_those_of_nilearns_cluster_table(affine):
    field = gaussian_filter(np.random.default_rng(0).normal(size=(24, 30, 20)), 1.2)
    field = (field / field.std()).astype(np.float32)
    table = get_clusters_table(nib.Nifti1Image(field, affine), 2.3, two_sided=True)
    table = table[table["Cluster Size (mm3)"] != ""]
    table = table.sort_values("Peak Stat", key=abs, ascending=False)
    peaks = find_peaks(field.ravel(order="F"), volume(field.shape, affine), STUDY, 2.3)
    assert {peak.sign for peak in peaks} == {"positive", "negative"}
    np.testing.assert_allclose(
        [[peak.x, peak.y, peak.z, peak.value, peak.cluster_mm3] for peak in peaks],
        table[["X", "Y", "Z", "Peak Stat", "Cluster Size (mm3)"]].astype(float),
        rtol=1e-6,
    )
    assert all(field.ravel(order="F")[peak.index] == peak.value for peak in peaks)


@pytest.mark.parametrize(
    ("place", "region"),
    [((-27, -21, -14), "left_hippocampus"), ((24, 6, 2), "right_putamen"), ((-60, -90, -50), "")],
)
def test_a_peak_in_mni152_has_the_textbooks_name(place, region):
    values = np.zeros((40, 50, 30), np.float32)
    values[tuple(np.linalg.solve(RAS, [*place, 1])[:3].round().astype(int))] = 5
    for space, name in ((4, region), (2, "")):
        [peak] = find_peaks(values.ravel(order="F"), volume(values.shape, RAS, space), STUDY, 3)
        assert (tuple(peak.place), peak.region) == (place, name)


def test_a_surfaces_clusters_follow_its_mesh():
    labels, names = standard.desikan_surface().labels, standard.desikan_surface().names
    number = {name: each for each, name in names.items()}
    planted = {"rh_insula": -6, "lh_cuneus": 5, "lh_parsorbitalis": 4}
    values = sum(size * (labels == number[name]) for name, size in planted.items()).astype(float)
    peaks = find_peaks(values, surface(10_242), STUDY, 3)
    assert [(p.region, p.hemisphere[0], p.value, p.cluster_size) for p in peaks] == [
        (name, name[0], size, np.sum(labels == number[name])) for name, size in planted.items()
    ]
    assert peaks[0].index == 10_242 + peaks[0].vertex


def test_without_a_mesh_each_side_has_one_peak_of_a_sign_and_no_cluster():
    values = np.zeros(200)
    values[[3, 50, 120, 130]] = 4, 5, -7, np.nan
    peaks = find_peaks(values, surface(100), STUDY, 3)
    assert [(p.hemisphere, p.vertex, p.cluster_size, p.region) for p in peaks] == [
        ("right", 20, None, ""),
        ("left", 50, None, ""),
    ]
    assert find_peaks(values, surface(100), STUDY, np.inf) == []
