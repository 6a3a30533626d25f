"""Write a map as floats, in the format and geometry of the input."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import scipy
from nibabel import cifti2, freesurfer, gifti

from multibrain_core.images.formats.cifti import cifti_places
from multibrain_core.images.formats.image import COMPRESSED
from multibrain_core.images.formats.surfaces import STRUCTURE
from multibrain_core.images.geometry import LEFT, RIGHT, Geometry, Grid
from multibrain_core.system.files import write_table, write_whole
from multibrain_core.values import VoxelArray

LONGEST_NIFTI1_AXIS = 2**15 - 1


def file_names(name: str, geometry: Geometry) -> Iterator[str]:
    """The names of a map's files: one, or one a hemisphere."""
    alone = {LEFT: "lh.", RIGHT: "rh."}.get("".join(geometry.parts), "")
    sides = ("lh.", "rh.") if len(geometry.grids) == 2 else (alone,)
    for side, grid in zip(sides, geometry.grids, strict=True):
        yield side + name + (".shape.gii" if grid.suffix == ".gii" else grid.suffix)


def save_map(values: VoxelArray, geometry: Geometry, folder: Path, name: str) -> None:
    """Write a map into a folder, in the format and geometry of the images."""
    pieces = geometry.split(values.astype(np.float32, copy=False))
    for file, grid, piece in zip(file_names(name, geometry), geometry.grids, pieces, strict=True):
        if grid.parcels:
            _save_parcels(folder / file, piece, grid)
            continue
        content = _encoded(piece, grid)
        if grid.suffix in COMPRESSED:
            content = gzip.compress(content, compresslevel=1, mtime=0)
        write_whole(folder / file, content)


@dataclass(frozen=True)
class MapFile:
    """A map that arrives a block at a time, and is gathered on disk."""

    path: Path
    geometry: Geometry

    def append(self, values: VoxelArray) -> None:
        """Add the next block's values."""
        with self.path.open("ab") as file:
            file.writelines([b"" if file.tell() else _heading(self.geometry), values.data])

    def read(self) -> VoxelArray:
        """The values so far, mapped from the disk."""
        return np.memmap(self.path, np.float32, "r", offset=len(_heading(self.geometry)))

    def finish(self, folder: Path, name: str, onto: Geometry | None = None) -> None:
        """Turn the gathered values into the map's files, by default in their own geometry."""
        if (onto := onto or self.geometry) == self.geometry and _heading(onto):
            folder.mkdir(exist_ok=True)
            self.path.replace(folder / next(file_names(name, onto)))
        else:
            save_map(self.geometry.carry(self.read(), onto), onto, folder, name)
            self.path.unlink()


@lru_cache(1)
def _heading(geometry: Geometry) -> bytes:
    """With it, the gathered file of a plain NIfTI is the finished one."""
    grid, *others = geometry.grids
    if others or grid.suffix != ".nii":
        return b""
    image = _nifti(np.broadcast_to(np.float32(0), (*grid.shape, 1, 1)[:3]), grid)
    image.header.set_slope_inter(1, 0)
    heading = BytesIO()
    image.header.write_to(heading)
    return heading.getvalue()


def _encoded(values: VoxelArray, grid: Grid) -> bytes:
    match grid.suffix:
        case "":
            file = BytesIO()
            freesurfer.write_morph_data(file, values)
            return file.getvalue()
        case ".gii":
            meta = gifti.GiftiMetaData({STRUCTURE: grid.parts[0]} if grid.parts else {})
            array = gifti.GiftiDataArray(values, intent="shape")
            return gifti.GiftiImage(darrays=[array], meta=meta).to_bytes()
        case ".dscalar.nii":
            return _cifti(values, grid).to_bytes()
    volume = values.reshape((*grid.shape, 1, 1)[:3], order="F")
    if grid.suffix in (".mgh", ".mgz"):
        return nib.MGHImage(volume, np.array(grid.affine or np.eye(4))).to_bytes()
    return _nifti(volume, grid).to_bytes()


def _save_parcels(path: Path, values: VoxelArray, grid: Grid) -> None:
    """A symmetric matrix, or a line a parcel."""
    rows, names = (
        (scipy.spatial.distance.squareform(values), grid.parcels)
        if grid.pairs
        else (values[:, None], ["value"])
    )
    named = zip(grid.parcels, rows, strict=True)
    write_table(path, ["parcel", *names], ([name, *row] for name, row in named))


def _nifti(volume: VoxelArray, grid: Grid) -> Any:
    affine = np.array(grid.affine or np.eye(4))
    kind = nib.Nifti2Image if max(grid.shape) > LONGEST_NIFTI1_AXIS else nib.Nifti1Image
    image = kind(volume, affine)
    image.set_sform(affine, grid.space)
    image.set_qform(affine, grid.space)
    image.header.set_xyzt_units("mm")
    return image


def _cifti(values: VoxelArray, grid: Grid) -> Any:
    parser = cifti2.parse_cifti2.Cifti2Parser()
    parser.parse(string=grid.cifti.encode())
    places, *_ = cifti_places(parser.header.get_axis(1))
    image = cifti2.Cifti2Image(values[None, places], parser.header)
    image.nifti_header.set_intent("ConnDenseScalar")
    return image
