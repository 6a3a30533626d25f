"""GIFTI, and FreeSurfer's surface maps and annotations."""

import re
import struct
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import freesurfer

from multibrain_core.errors import InputError
from multibrain_core.images.formats.image import (
    Encoding,
    Image,
    ReadOptions,
    UnstatedError,
    check_claim,
    check_whole,
    suffix_of,
)
from multibrain_core.images.geometry import LEFT, RIGHT, Grid

STRUCTURE = "AnatomicalStructurePrimary"
SHARED_VERTICES = 163_842
"""A hemisphere of fsaverage and one of fs_LR 164k both have this many, in different places."""

_MESHES = {"fsaverage": re.compile("fsaverage", re.I), "fs_LR": re.compile("fs_?LR", re.I)}
_HOME_MESH = {"": "fsaverage", ".mgh": "fsaverage", ".mgz": "fsaverage"}
_SIDE = re.compile(r"(?:^|[._])([lr])h(?:[._]|$)|(?:hemi-|\.)([LR])[._]")
_CURV = struct.Struct(">3siii")
_NO_REGION = re.compile(r"unknown|corpuscallosum|\?+|.*medial_wall", re.I)


def surface_grid(path: Path, vertices: int, options: ReadOptions, side: str | None = None) -> Grid:
    """The grid of a surface map. Most formats tell the hemisphere by the file's name alone."""
    if side not in (LEFT, RIGHT):
        letters = {(a or b).lower() for a, b in _SIDE.findall(path.name)}
        side = {"l": LEFT, "r": RIGHT}.get("".join(letters))
    suffix, shared = suffix_of(path), vertices in (SHARED_VERTICES, 2 * SHARED_VERTICES)
    mesh = mesh_of(path, options, _HOME_MESH.get(suffix, "")) if shared else ""
    return Grid(suffix=suffix, shape=(vertices,), parts=(side,) if side else (), mesh=mesh)


def mesh_of(path: Path, options: ReadOptions, home: str) -> str:
    """The mesh that the site states, else that in the file's or its folder's name, else `home`."""
    if options.mesh:
        return options.mesh
    for name in (path.name, path.parent.name):
        if len(named := [mesh for mesh, sign in _MESHES.items() if sign.search(name)]) == 1:
            return named[0]
    if not home:
        raise UnstatedError(
            f"fsaverage and fs_LR 164k both have {SHARED_VERTICES:,} vertices a hemisphere, and it "
            "does not say which it is on; put fsaverage or fs_LR in its name",
            'put mesh = "fsaverage" or "fs_LR"',
        )
    return home


def read_curv(path: Path, options: ReadOptions) -> Image:
    """Open a FreeSurfer surface map, such as lh.thickness. It has no ending of its own."""
    with path.open("rb") as file:
        magic, vertices, _, _ = _CURV.unpack(file.read(_CURV.size))
    if magic != b"\xff\xff\xff":
        raise InputError(
            "it is no image that can be read; give NIfTI (.nii, .nii.gz, .hdr), MGH (.mgh, .mgz), "
            "GIFTI, CIFTI, a FreeSurfer surface map such as lh.thickness, or a matrix as text."
        )
    encoding = Encoding(_CURV.size, ">f4")
    check_claim(path, (vertices,), 1, encoding)
    return Image(surface_grid(path, vertices, options), 1, encoding)


def read_annotation(path: Path, options: ReadOptions) -> Image:
    """Open an .annot as labels from 1, with 0 for the medial wall."""
    check_whole(path)
    try:
        labels, _, spelled = freesurfer.read_annot(path)
    except Exception as error:  # nibabel raises the base class for a bad colour table.
        raise ValueError from error
    names = tuple(name.decode() for name in spelled)
    numbers = [0 if _NO_REGION.fullmatch(name) else n for n, name in enumerate(names, start=1)]
    maps = np.array([*numbers, 0])[labels][None]
    return Image(surface_grid(path, len(labels), options), 1, maps, regions=names)


def read_gifti(path: Path, options: ReadOptions) -> Image:
    """Open the arrays of values in a GIFTI file. CAT12 saves the mesh beside them."""
    check_whole(path)
    image: Any = nib.load(path)
    mesh = [nib.nifti1.intent_codes.code[name] for name in ("pointset", "triangle", "vector")]
    if not (arrays := [array for array in image.darrays if array.intent not in mesh]):
        raise InputError("it is a mesh; give a map of one value a vertex, such as a .shape.gii.")
    maps = np.column_stack([array.data for array in arrays]).T
    names = tuple(array.meta.get("Name", "") for array in arrays)
    grid = surface_grid(path, maps.shape[1], options, image.meta.get(STRUCTURE))
    return Image(grid, len(maps), maps, names if all(names) and len(names) == len(maps) else ())
