"""Read an image file through once: check it, decompress it, and note where its voxels are."""

import gzip
import os
import shutil
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.poly1305 import Poly1305

from multibrain_client.scans.cache import Cache, stamp
from multibrain_core.errors import InputError
from multibrain_core.images.formats.image import (
    COMPRESSED,
    Encoding,
    Image,
    ReadOptions,
    voxel_file,
)
from multibrain_core.images.geometry import Grid
from multibrain_core.images.read import open_image, undamaged
from multibrain_core.system.files import write_whole, writing
from multibrain_core.system.stored import Stored
from multibrain_core.values import Value, VoxelArray

CHUNK = 2**19
SAMPLED = 50_000
BRIGHT = 0.98
"""The quantile that stands for an image's size. Most of a volume is background."""

MOST_TRAILING_BYTES = 2**24
CHECKSUM_KEY = bytes(range(1, 33))
"""Poly1305 serves as a fast checksum, against accidents. The ledger keeps a keyed digest of it."""


class StoredMap(Value):
    """One map's voxels in an uncompressed file."""

    path: str
    stamp: str
    size: int
    encoding: Encoding = Encoding()
    has_gaps: bool = False
    """Whether it holds NaN: a voxel outside the brain, or one that is missing."""

    @classmethod
    def saved(cls, values: VoxelArray, path: Path) -> Self:
        if not path.exists():
            write_whole(path, values.astype(Encoding().dtype).tobytes())
        return cls(path=str(path), stamp=stamp(path), size=len(values))

    def read(self, start: int, out: VoxelArray, gap: float = 0) -> None:
        """Fill a vector of single floats, with `gap` for NaN."""
        encoding = self.encoding
        stored = out if out.dtype == encoding.dtype else np.empty(len(out), encoding.dtype)
        # Half the system calls of `open`, for every person and block.
        file = os.open(self.path, os.O_RDONLY)
        try:
            found = os.preadv(file, [stored.data], encoding.offset + start * stored.itemsize)
        finally:
            os.close(file)
        if found < stored.nbytes:
            raise InputError("it is cut short; copy or make it again.")
        if (values := encoding.decode(stored)) is not out:
            out[:] = values
        if self.has_gaps:
            out[np.isnan(out)] = gap


class Map(Value):
    """One checked volume or surface map: where it is stored, its checksum and brightness."""

    stored_map: StoredMap
    checksum: str
    size: float
    """Of its brighter voxels. 0 if it is blank."""
    gaps: int = 0
    """How many of its voxels are NaN."""


class Survey(Stored):
    """What one reading of an image file found: its grid and its maps."""

    grid: Grid
    maps: tuple[Map, ...]
    names: tuple[str, ...] = ()


def survey(path: Path, cache: Cache, options: ReadOptions) -> Survey:
    """Check an image file and unpack it if need be, unless the cache has its survey.

    Errors leave it to the caller to name the file.
    """
    place = cache.place(path) / sha256(repr(options).encode()).hexdigest()[:8]
    for known in Survey.load_readable([place / "survey.json"]):
        if all(_is_current(each.stored_map) for each in known.maps):
            return known
    image = open_image(path, options)
    try:
        with writing(place):
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
        maps = tuple(map(_inspect, _stored_maps(voxel_file(path), image, place)))
        found = Survey(grid=image.grid, maps=maps, names=image.names)
        # Not `save`, which waits for the disk: a survey that is lost is made again.
        write_whole(place / "survey.json", found.model_dump_json().encode())
    except BaseException:
        shutil.rmtree(place.parent, ignore_errors=True)
        raise
    return found


def _is_current(stored_map: StoredMap) -> bool:
    return Path(stored_map.path).exists() and stamp(Path(stored_map.path)) == stored_map.stamp


def _stored_maps(path: Path, image: Image, place: Path) -> Iterator[StoredMap]:
    if not isinstance(encoding := image.content, Encoding):
        yield from (StoredMap.saved(each, place / str(i)) for i, each in enumerate(encoding))
        return
    length = image.grid.size * encoding.itemsize
    if image.grid.suffix in COMPRESSED:
        most = encoding.offset + image.count * length + MOST_TRAILING_BYTES
        path = _decompressed(path, place / "plain", most)
    for number in range(image.count):
        yield StoredMap(
            path=str(path.absolute()),
            stamp=stamp(path),
            size=image.grid.size,
            encoding=encoding._replace(offset=encoding.offset + number * length),
        )


def _decompressed(source: Path, plain: Path, most: int) -> Path:
    """Reading to the end has gzip verify its checksum."""
    copy = f"A decompressed copy of {source}, in {plain.parents[2]},"
    with gzip.open(source) as compressed, writing(copy), plain.open("wb") as file, undamaged():
        while chunk := compressed.read(2 * CHUNK):
            if file.tell() + file.write(chunk) > most:
                raise InputError("it is far longer than its header says; make it again.")
    return plain


def _inspect(stored_map: StoredMap) -> Map:
    checksum, buffer = Poly1305(CHECKSUM_KEY), np.empty(CHUNK, np.float32)
    every, samples, gaps = stored_map.size // SAMPLED | 1, [], 0
    for start in range(0, stored_map.size, CHUNK):
        with np.errstate(over="ignore", invalid="ignore"):
            stored_map.read(start, chunk := buffer[: stored_map.size - start])
            if not np.isfinite(chunk @ chunk):
                absent = np.isnan(chunk)
                chunk[absent], gaps = 0, gaps + int(np.count_nonzero(absent))
                if not np.isfinite(chunk @ chunk):
                    raise InputError("it holds infinite or huge values; set those voxels to 0.")
        checksum.update(chunk.data.cast("B"))
        samples.append(np.abs(chunk[::every]))
    sizes = np.concatenate(samples)
    return Map(
        stored_map=stored_map.replace(has_gaps=gaps > 0),
        gaps=gaps,
        checksum=checksum.finalize().hex(),
        size=np.quantile(sizes[sizes > 0], BRIGHT) if sizes.any() else 0,
    )
