"""The standard brain, from the files that nilearn and abagen install. Neither is imported."""

import csv
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from multibrain_core.brain.shapes import Hemisphere, Parcellation
from multibrain_core.images.geometry import Geometry, Grid
from multibrain_core.images.read import read_maps
from multibrain_core.values import VoxelArray

INSTALL = "install the extra `multibrain[brain]`"

FSAVERAGE = (10_242, 40_962, 163_842)
"""The vertices of fsaverage5, fsaverage6 and fsaverage. Each starts with those of the last."""

_ASEG = {"thalamusproper": "thalamus", "accumbensarea": "accumbens_area"}


def installed() -> bool:
    """Whether the extra that holds the standard brain is installed."""
    return all(map(find_spec, ("nilearn", "abagen")))


@cache
def fsaverage5() -> tuple[Hemisphere, ...]:
    """The inflated left and right hemisphere."""

    def part(name: str) -> Any:
        return _load("nilearn", f"datasets/data/fsaverage5/{name}.gii.gz").agg_data()

    sides = [(*part(f"infl_{side}"), part(f"sulc_{side}")) for side in ("left", "right")]
    return tuple(Hemisphere(points, faces, sulci) for points, faces, sulci in sides)


@cache
def desikan_surface() -> Parcellation:
    """The Desikan-Killiany regions on fsaverage5."""
    sides = [
        _load("abagen", f"data/atlas-desikankilliany-{side}.label.gii.gz").agg_data()
        for side in ("lh", "rh")
    ]
    grids = tuple(Grid(suffix=".gii", shape=side.shape) for side in sides)
    names = {number: name for number, name in _names().items() if name.startswith(("lh_", "rh_"))}
    return Parcellation(Geometry(grids=grids), np.concatenate(sides), names, standard=True)


@cache
def desikan_volume() -> Parcellation:
    """The Desikan-Killiany regions and seven subcortical structures, in MNI152 at 1 mm."""
    grid, maps = read_maps(_file("abagen", "data/atlas-desikankilliany.nii.gz"))
    return Parcellation(Geometry(grids=(grid,)), maps[0].astype(np.uint8), _names(), standard=True)


@cache
def mni152() -> VoxelArray:
    """The T1-weighted template, cut to the voxels of `desikan_volume`."""
    name = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
    whole, maps = read_maps(_file("nilearn", name))
    [part] = desikan_volume().geometry.grids
    start = np.linalg.solve(np.array(whole.affine), np.array(part.affine))[:3, 3].astype(int)
    cut = tuple(map(slice, start, start + part.shape))
    return maps[0].reshape(whole.shape, order="F")[cut].astype(np.float32).ravel(order="F")


def _names() -> dict[int, str]:
    """As FreeSurfer's tables have them: lh_insula, but left_amygdala."""
    names = {}
    with _file("abagen", "data/atlas-desikankilliany.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            cortex = row["structure"] == "cortex"
            sides = {"L": "lh_", "R": "rh_"} if cortex else {"L": "left_", "R": "right_"}
            name = _ASEG.get(row["label"], row["label"])
            names[int(row["id"])] = sides.get(row["hemisphere"], "") + name
    return names


def _file(package: str, name: str) -> Path:
    spec = find_spec(package)
    assert spec
    return Path(str(spec.origin)).parent / name


def _load(package: str, name: str) -> Any:
    return nib.load(_file(package, name))
