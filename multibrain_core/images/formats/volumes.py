"""NIfTI, Analyze and MGH. A header is checked before any voxel is read."""

from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import cifti2, freesurfer
from nibabel.openers import ImageOpener

from multibrain_core.errors import InputError
from multibrain_core.images.formats.cifti import read_cifti
from multibrain_core.images.formats.image import (
    Encoding,
    Image,
    Orientation,
    ReadOptions,
    UnstatedError,
    check_claim,
    suffix_of,
)
from multibrain_core.images.formats.surfaces import surface_grid
from multibrain_core.images.geometry import Grid
from multibrain_core.values import Array

_MGH_HEADER_BYTES = 90
_ALIGNED = 2
"""NIfTI's code for millimetres in the space of some other image."""


def read_mgh(path: Path, options: ReadOptions) -> Image:
    """Open an .mgh or .mgz. nibabel would decompress the whole file, to reach a footer."""
    with ImageOpener(str(path)) as file:
        header = freesurfer.mghformat.MGHHeader(file.read(_MGH_HEADER_BYTES))
    encoding = Encoding(header.get_data_offset(), header.get_data_dtype().str)
    shape, count = _shape(path, header, encoding)
    if shape[1:] == (1, 1):
        return Image(surface_grid(path, shape[0], options), count, encoding)
    return Image(_grid(path, shape, header.get_best_affine(), _ALIGNED), count, encoding)


def read_nifti(path: Path, options: ReadOptions) -> Image:
    """Open NIfTI in one file or a pair, the CIFTI that it may hold, or an Analyze pair."""
    image: Any = nib.load(path, mmap=False)
    if isinstance(image, cifti2.Cifti2Image):
        return read_cifti(path, image, options)
    proxy = image.dataobj
    encoding = Encoding(proxy.offset, proxy.dtype.str, float(proxy.slope), float(proxy.inter))
    shape, count = _shape(path, image.header, encoding)
    if shape[1:] == (1, 1):
        return Image(surface_grid(path, shape[0], options), count, encoding)
    return Image(_grid(path, shape, *_placement(image, options.orientation)), count, encoding)


def _shape(path: Path, header: Any, encoding: Encoding) -> tuple[tuple[int, ...], int]:
    lengths = [*map(int, header.get_data_shape()), 1, 1]
    shape, count = tuple(lengths[:3]), prod(lengths[3:])
    check_claim(path, shape, count, encoding)
    if np.dtype(encoding.dtype).kind not in "uif":
        raise InputError("it holds colours or complex numbers; give one real number a voxel.")
    return shape, count


def _grid(path: Path, shape: tuple[int, ...], affine: Array, space: int) -> Grid:
    if not abs(np.linalg.det(affine)) > 0:
        raise InputError("its header places the voxels nowhere; correct its affine.")
    return Grid(suffix=suffix_of(path) or ".nii", shape=shape, affine=affine.tolist(), space=space)


def _placement(image: Any, stated: tuple[Orientation, ...]) -> tuple[Array, int]:
    """The affine and its space, if the header or the site settles which side is the left."""
    header = image.header
    codes = {name: int(header.get(f"{name}_code", 0)) for name in ("sform", "qform")}
    if not any(codes.values()):
        return _unoriented(image, stated), _ALIGNED
    forms = {name: getattr(header, f"get_{name}")() for name, code in codes.items() if code}
    usable = list(forms)
    if len(forms) == 2 and prod(map(np.linalg.det, forms.values())) < 0:
        usable = [name for name in forms if name in stated]
        if len(usable) != 1:
            raise UnstatedError(
                "its qform and sform disagree on left and right; find out which is right, and "
                "copy it over the other (as fslorient does)",
                'name it with orientation = "qform" or "sform"',
            )
    return forms[usable[0]], codes[usable[0]]


def _unoriented(image: Any, stated: tuple[Orientation, ...]) -> Array:
    if ("LAS" in stated) == ("RAS" in stated):
        holder = "its header" if isinstance(image, nib.Nifti1Pair) else "the Analyze format"
        raise UnstatedError(
            f"{holder} does not state left and right; save it as NIfTI with an sform",
            'put orientation = "LAS" (the first axis runs to the left) or "RAS"',
        )
    affine: Array = image.affine.copy()
    if (affine[0, 0] > 0) != ("RAS" in stated):
        affine[0] *= -1
    return affine
