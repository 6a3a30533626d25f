"""Open an image file with nibabel. A volume's header is checked before any voxel is read."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, get_args
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel import cifti2, freesurfer
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from multibrain_core.errors import InputError
from multibrain_core.images.geometry import LEFT, MOST_VOXELS, RIGHT, Grid, Suffix
from multibrain_core.values import VoxelArray

COMPRESSED = (".nii.gz", ".mgz")
MOST_COMPRESSION = 1032
"""Deflate's limit, by which a compressed file can be too short for its header."""

MOST_SURFACE_BYTES = 2**30
"""These formats are read whole."""

STRUCTURE = "AnatomicalStructurePrimary"
_CURV = struct.Struct(">3siii")
_MGH_HEADER_BYTES = 90
_SIDE = re.compile(r"(?:^|[._])([lr])h(?:[._]|$)|(?:hemi-|\.)([LR])[._]")
_DAMAGE = (
    *(EOFError, ExpatError, HeaderDataError, ImageFileError, struct.error, zlib.error),
    *(freesurfer.mghformat.MGHError, cifti2.Cifti2HeaderError),
    *(ArithmeticError, AssertionError, LookupError, TypeError, ValueError),
)


class Encoding(NamedTuple):
    """How voxels lie in an uncompressed file."""

    offset: int = 0
    dtype: str = "<f4"
    slope: float = 1
    intercept: float = 0

    @property
    def itemsize(self) -> int:
        """The bytes that one voxel takes."""
        return np.dtype(self.dtype).itemsize

    def decode(self, stored: VoxelArray) -> VoxelArray:
        """The voxels' values, after the header's scaling."""
        unscaled = (self.slope, self.intercept) == (1, 0)
        return stored if unscaled else stored * self.slope + self.intercept


@dataclass(frozen=True)
class Image:
    """An opened image file: its grid, and its maps or where to find them."""

    grid: Grid
    count: int
    """Its maps: more than one in a 4-D file."""
    content: Encoding | VoxelArray
    """Where a volume's voxels are once it is decompressed, or the (count, size) values."""


def suffix_of(path: Path) -> Suffix:
    """The ending of a file's name that tells its format."""
    return next(suffix for suffix in get_args(Suffix) if path.name.lower().endswith(suffix))


@contextmanager
def undamaged() -> Iterator[None]:
    """Turn a failure to parse an image into an `InputError`. The caller names the file."""
    problem = "it is damaged, cut short or no image ({}); copy or make it again."
    try:
        yield
    except _DAMAGE as error:
        raise InputError(problem.format(type(error).__name__)) from error
    except OSError as error:
        if error.errno:
            raise
        raise InputError(problem.format(type(error).__name__)) from error


def open_image(path: Path) -> Image:
    """Open and check an image file of any supported format."""
    suffix = suffix_of(path)
    with undamaged():
        if suffix in (".mgh", ".mgz"):
            # nibabel would decompress the whole file, to reach a footer.
            with ImageOpener(str(path)) as file:
                header = freesurfer.mghformat.MGHHeader(file.read(_MGH_HEADER_BYTES))
            encoding = Encoding(header.get_data_offset(), header.get_data_dtype().str)
            return _volume(path, header, encoding)
        if suffix in (".gii", ""):
            _check_surface_size(path)
            return _gifti(path) if suffix else _curv(path)
        image: Any = nib.load(path, mmap=False)
        if isinstance(image, cifti2.Cifti2Image):
            return _cifti(path, image)
        proxy = image.dataobj
        encoding = Encoding(proxy.offset, proxy.dtype.str, float(proxy.slope), float(proxy.inter))
        space = int(image.header["sform_code"] or image.header["qform_code"])
        return _volume(path, image.header, encoding, space or 2)


def read_maps(path: Path) -> tuple[Grid, VoxelArray]:
    """All of a file's maps at once, as (count, size)."""
    image = open_image(path)
    if not isinstance(encoding := image.content, Encoding):
        return image.grid, encoding
    with undamaged(), ImageOpener(str(path)) as file:
        file.seek(encoding.offset)
        content = file.read(image.count * image.grid.size * encoding.itemsize)
        stored = np.frombuffer(content, encoding.dtype).reshape(image.count, image.grid.size)
    return image.grid, encoding.decode(stored)


def _volume(path: Path, header: Any, encoding: Encoding, space: int = 2) -> Image:
    lengths = [*map(int, header.get_data_shape()), 1, 1]
    shape, count = tuple(lengths[:3]), prod(lengths[3:])
    _check_claim(path, shape, count, encoding)
    if np.dtype(encoding.dtype).kind not in "uif":
        raise InputError("it holds colours or complex numbers; give one real number a voxel.")
    if shape[1:] == (1, 1):
        return Image(_surface(path, shape[0]), count, encoding)
    affine = header.get_best_affine()
    if not abs(np.linalg.det(affine)) > 0:
        raise InputError("its header places the voxels nowhere; correct its affine.")
    grid = Grid(suffix=suffix_of(path), shape=shape, affine=affine.tolist(), space=space)
    return Image(grid, count, encoding)


def _check_claim(path: Path, shape: tuple[int, ...], count: int, encoding: Encoding) -> None:
    claim = " × ".join(map(str, shape if count == 1 else (*shape, count)))
    if min(count, *shape) < 1 or prod(shape) > MOST_VOXELS:
        raise InputError(
            f"its header claims {claim} voxels, and an image may have 1 to {MOST_VOXELS:,}; "
            "make it again, or resample it."
        )
    room = path.stat().st_size * (MOST_COMPRESSION if suffix_of(path) in COMPRESSED else 1)
    if encoding.offset + count * prod(shape) * encoding.itemsize > room:
        raise InputError(
            f"it is cut short: its header claims {claim} voxels, more than its "
            f"{path.stat().st_size:,} bytes hold; copy or make it again."
        )


def _check_surface_size(path: Path) -> None:
    if path.stat().st_size > MOST_SURFACE_BYTES:
        raise InputError("it is over the limit of 1 GB for a surface; give one file a subject.")


def _surface(path: Path, vertices: int, side: str | None = None) -> Grid:
    """Most formats tell the hemisphere by the file's name alone."""
    if side not in (LEFT, RIGHT):
        letters = {(a or b).lower() for a, b in _SIDE.findall(path.name)}
        side = {"l": LEFT, "r": RIGHT}.get("".join(letters))
    return Grid(suffix=suffix_of(path), shape=(vertices,), parts=(side,) if side else ())


def _curv(path: Path) -> Image:
    with path.open("rb") as file:
        magic, vertices, _, _ = _CURV.unpack(file.read(_CURV.size))
    if magic != b"\xff\xff\xff":
        raise InputError(
            "it is no image that can be read; give NIfTI (.nii, .nii.gz), MGH (.mgh, .mgz), "
            "GIFTI, CIFTI or a FreeSurfer surface map such as lh.thickness."
        )
    encoding = Encoding(_CURV.size, ">f4")
    _check_claim(path, (vertices,), 1, encoding)
    return Image(_surface(path, vertices), 1, encoding)


def _gifti(path: Path) -> Image:
    image: Any = nib.load(path)
    if image.get_arrays_from_intent("pointset"):
        raise InputError("it is a mesh; give a map of one value a vertex, such as a .shape.gii.")
    maps = np.column_stack([array.data for array in image.darrays]).T
    return Image(_surface(path, maps.shape[1], image.meta.get(STRUCTURE)), len(maps), maps)


def _cifti(path: Path, image: Any) -> Image:
    _check_surface_size(path)
    proxy, models = image.dataobj, image.header.get_axis(1)
    if not isinstance(models, cifti2.BrainModelAxis):
        raise InputError("it has no value for each vertex; give a .dscalar.nii, or a table.")
    _check_claim(path, (len(models),), proxy.shape[0], Encoding(proxy.offset, proxy.dtype.str))
    places, size, parts = cifti_places(models)
    # Rebuilt from the one axis, so that no name or history of the file goes with it.
    xml = cifti2.Cifti2Header.from_axes((cifti2.ScalarAxis(["map"]), models)).to_xml()
    grid = Grid(suffix=".dscalar.nii", shape=(size,), parts=parts, cifti=xml.decode())
    maps = np.zeros((proxy.shape[0], size), np.float32)
    maps[:, places] = proxy
    return Image(grid, len(maps), maps)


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
