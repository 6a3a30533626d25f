"""CIFTI: dense maps, maps of parcels, and connectivity between parcels."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import cifti2

from multibrain_core.errors import InputError
from multibrain_core.images.formats.image import (
    Encoding,
    Image,
    ReadOptions,
    check_claim,
    check_whole,
)
from multibrain_core.images.formats.parcels import connections, parcels
from multibrain_core.images.formats.surfaces import SHARED_VERTICES, mesh_of
from multibrain_core.images.geometry import Grid
from multibrain_core.values import VoxelArray


def read_cifti(path: Path, image: Any, options: ReadOptions) -> Image:
    """The maps of an opened CIFTI file."""
    check_whole(path)
    proxy, rows, columns = image.dataobj, image.header.get_axis(0), image.header.get_axis(1)
    check_claim(path, (len(columns),), len(rows), Encoding(proxy.offset, proxy.dtype.str))
    is_named = isinstance(rows, cifti2.ScalarAxis | cifti2.LabelAxis)
    names = tuple(map(str, rows.name)) if is_named else ()
    if isinstance(columns, cifti2.ParcelsAxis):
        if isinstance(rows, cifti2.ParcelsAxis):
            return connections(np.asarray(proxy), rows.name.tolist(), columns.name.tolist())
        return replace(parcels(np.asarray(proxy), columns.name.tolist()), names=names)
    if not isinstance(columns, cifti2.BrainModelAxis):
        raise InputError("it has no value for each vertex or parcel; give a .dscalar.nii.")
    places, size, parts = cifti_places(columns)
    # Rebuilt from the one axis, so that no name or history of the file goes with it.
    xml = cifti2.Cifti2Header.from_axes((cifti2.ScalarAxis(["map"]), columns)).to_xml()
    mesh = mesh_of(path, options, "fs_LR") if SHARED_VERTICES in columns.nvertices.values() else ""
    grid = Grid(suffix=".dscalar.nii", shape=(size,), parts=parts, cifti=xml.decode(), mesh=mesh)
    maps = np.full((len(rows), size), np.nan, np.float32)
    maps[:, places] = proxy
    return Image(grid, len(maps), maps, names)


def cifti_places(models: Any) -> tuple[VoxelArray, int, tuple[str, ...]]:
    """Each value's place, the number of places, and the structures that they make up.

    Surfaces come first and whole, with their medial wall, so that they equal other formats'.
    """
    places, size, parts = np.empty(len(models), np.intp), 0, []
    structures = sorted(
        models.iter_structures(), key=lambda s: (s[0] not in models.nvertices, s[0])
    )
    for name, columns, part in structures:
        name_of_part = name.removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")
        if name in models.nvertices:
            places[columns], size = size + part.vertex, size + models.nvertices[name]
            parts.append(name_of_part)
        else:
            places[columns], size = size + np.arange(len(part)), size + len(part)
            parts.append(f"{name_of_part} at {zlib.crc32(part.voxel.astype('<i4').tobytes()):x}")
    return places, size, tuple(parts)
