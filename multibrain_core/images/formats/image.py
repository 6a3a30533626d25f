"""What every adapter takes and returns, and the limits on a file's size."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from multibrain_core.errors import InputError
from multibrain_core.images.geometry import MOST_VOXELS, Grid, Suffix
from multibrain_core.values import VoxelArray

COMPRESSED = (".nii.gz", ".mgz")
MOST_COMPRESSION = 1032
"""Deflate's limit, by which a compressed file can be too short for its header."""

MOST_WHOLE_BYTES = 2**30
"""For the formats that are read whole."""

Orientation = Literal["qform", "sform", "LAS", "RAS"]
"""The transform to follow where a header's two conflict, or the axes where it has none."""


class ReadOptions(NamedTuple):
    """What a site states about its images, where their files leave it open."""

    map: str = ""
    """The name, or a pattern for the names, of the maps to take from a file."""
    orientation: tuple[Orientation, ...] = ()
    mesh: str = ""


class UnstatedError(InputError):
    """A file leaves something open, which a key of site.toml could state."""

    def __init__(self, problem: str, key: str) -> None:
        super().__init__(f"{problem}.")
        self.with_key = f"{problem}, or {key} in site.toml."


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
    names: tuple[str, ...] = ()
    """Of its maps, if the format names them."""
    regions: tuple[str, ...] = ()
    """The names of the labels 1, 2, ... of an annotation."""


def suffix_of(path: Path) -> Suffix:
    """The ending of a file's name that tells its format."""
    return next(suffix for suffix in get_args(Suffix) if path.name.lower().endswith(suffix))


def voxel_file(path: Path) -> Path:
    """The file that holds an image's voxels: its own, or the .img of a pair."""
    return path.with_suffix({".hdr": ".img", ".HDR": ".IMG"}.get(path.suffix, path.suffix))


def check_claim(path: Path, shape: tuple[int, ...], count: int, encoding: Encoding) -> None:
    """Refuse a header that claims more voxels than the limit, or than its file can hold."""
    claim = " × ".join(map(str, shape if count == 1 else (*shape, count)))
    if min(count, *shape) < 1 or prod(shape) > MOST_VOXELS:
        raise InputError(
            f"its header claims {claim} voxels, and an image may have 1 to {MOST_VOXELS:,}; "
            "make it again, or resample it."
        )
    size = voxel_file(path).stat().st_size
    room = size * (MOST_COMPRESSION if suffix_of(path) in COMPRESSED else 1)
    if encoding.offset + count * prod(shape) * encoding.itemsize > room:
        raise InputError(
            f"it is cut short: its header claims {claim} voxels, more than its "
            f"{size:,} bytes hold; copy or make it again."
        )


def check_whole(path: Path) -> None:
    """Refuse a file that is too large to be read whole."""
    if path.stat().st_size > MOST_WHOLE_BYTES:
        raise InputError("it is over the limit of 1 GB for its format; give one file a subject.")
