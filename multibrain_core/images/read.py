"""Open an image file with the adapter for its format."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np
from nibabel import cifti2, freesurfer
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from multibrain_core.errors import InputError, listed
from multibrain_core.images.formats.image import Encoding, Image, ReadOptions, voxel_file
from multibrain_core.images.formats.parcels import read_matrix
from multibrain_core.images.formats.surfaces import read_annotation, read_curv, read_gifti
from multibrain_core.images.formats.volumes import read_mgh, read_nifti
from multibrain_core.images.geometry import Grid
from multibrain_core.values import VoxelArray

ADAPTERS: dict[tuple[str, ...], Callable[[Path, ReadOptions], Image]] = {
    (".nii", ".nii.gz", ".hdr", ".img"): read_nifti,
    (".mgh", ".mgz"): read_mgh,
    (".gii",): read_gifti,
    (".annot",): read_annotation,
    (".tsv", ".csv", ".txt"): read_matrix,
    ("",): read_curv,
}
"""By the endings of a file's name."""

AS_SAVED = ReadOptions()

_COMPANIONS = {".hdr": (".img", ".mat"), ".img": (".hdr", ".mat"), ".gii": (".dat",)}
_WITH_MAP = re.compile(r"(.+\.(?:nii|gii))#(.+)", re.IGNORECASE)
_DAMAGE = (
    *(EOFError, ExpatError, HeaderDataError, ImageFileError, struct.error, zlib.error),
    *(freesurfer.mghformat.MGHError, cifti2.Cifti2HeaderError),
    *(ArithmeticError, AssertionError, LookupError, TypeError, ValueError),
)


def file_and_map(name: str) -> tuple[str, str]:
    """The two parts of `file.dscalar.nii#map`. The second is empty if no map is named."""
    found = _WITH_MAP.fullmatch(name)
    return (found[1], found[2]) if found else (name, "")


def companions(path: Path) -> list[Path]:
    """The other files that hold a part of this image, such as the .img of an .hdr."""
    suffixes = _COMPANIONS.get(path.suffix.lower(), ())
    spelled = (suffix.upper() if path.suffix.isupper() else suffix for suffix in suffixes)
    return list(filter(Path.exists, map(path.with_suffix, spelled)))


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


def open_image(path: Path, options: ReadOptions = AS_SAVED) -> Image:
    """Open and check an image file of any supported format."""
    read = next(read for endings, read in ADAPTERS.items() if path.name.lower().endswith(endings))
    with undamaged():
        image = read(path, options)
    return _only(image, options.map) if options.map else image


def maps_of(path: Path, image: Image) -> VoxelArray:
    """All of an opened file's maps at once, as (count, size)."""
    if not isinstance(encoding := image.content, Encoding):
        return encoding
    with undamaged(), ImageOpener(str(voxel_file(path))) as file:
        file.seek(encoding.offset)
        content = file.read(image.count * image.grid.size * encoding.itemsize)
        stored = np.frombuffer(content, encoding.dtype).reshape(image.count, image.grid.size)
    return encoding.decode(stored)


def read_maps(path: Path) -> tuple[Grid, VoxelArray]:
    """A file's grid, and all of its maps."""
    image = open_image(path)
    return image.grid, maps_of(path, image)


def several_maps(count: int, names: tuple[str, ...]) -> str:
    """What to say of a file that should hold one map."""
    if not names:
        return f"it holds {count} maps, where one is needed; save that one by itself"
    shared = {name.rpartition("_")[0] for name in names}  # Often the subject's ID.
    example = f"*_{names[0].rpartition('_')[2]}" if len(shared) == 1 and any(shared) else names[0]
    return (
        f"it holds {count} maps ({listed(names)}), where one is needed; "
        f"choose it by adding #{example}, or another's name, to the file's name"
    )


def _only(image: Image, wanted: str) -> Image:
    names = [name.casefold() for name in image.names]
    pattern = wanted.casefold()
    chosen = [i for i, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)]
    if not chosen or isinstance(image.content, Encoding):
        remedy = f"choose from {listed(image.names)}" if names else "take the name off"
        raise InputError(f"it has no map called {wanted!r}; {remedy}.")
    own = tuple(image.names[i] for i in chosen)
    return replace(image, count=len(chosen), content=image.content[chosen], names=own)
