"""The images of a site's people, side by side on one grid."""

from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self

import numpy as np

from multibrain_client.scans.cache import Cache, stamp
from multibrain_client.scans.survey import Map, StoredMap, Survey, survey
from multibrain_core.errors import InputError, within
from multibrain_core.images.geometry import COMMON_SPACE, LEFT, RIGHT, Geometry, most_usual
from multibrain_core.system.allocator import reuse_freed_memory
from multibrain_core.system.threads import in_parallel
from multibrain_core.values import VoxelArray

OTHER_UNITS = 8
"""An image this many times brighter or darker than the site's others is of another kind."""


class ScanFiles(NamedTuple):
    """Where one scan is: a file, or one for each hemisphere."""

    paths: tuple[Path, ...]
    volume: tuple[int, int] | None = None
    """In files of many people: its place, and how many they should hold."""

    def __str__(self) -> str:
        place = f", volume {self.volume[0] + 1}" if self.volume else ""
        return " and ".join(map(str, self.paths)) + place


@dataclass(frozen=True)
class Scan:
    """One person's image: its files, its geometry and where its voxels are stored."""

    source: ScanFiles
    geometry: Geometry
    """Of its own files."""
    maps: tuple[Map, ...]
    stored_maps: tuple[StoredMap, ...]
    """Its voxels in the order of the `Scans` that it is in."""

    @property
    def size(self) -> float:
        return max(each.size for each in self.maps)

    def read(self, start: int, out: VoxelArray) -> VoxelArray:
        rest = out
        for stored_map in self.stored_maps:
            if start < stored_map.size and len(rest):
                stored_map.read(start, rest[: stored_map.size - start])
                rest = rest[stored_map.size - start :]
            start = max(start - stored_map.size, 0)
        return out

    def whole(self) -> VoxelArray:
        return self.read(0, np.empty(self.geometry.size, np.float32))


@dataclass(frozen=True)
class Scans:
    """A site's scans on one grid, read a block of voxels at a time."""

    scans: tuple[Scan, ...]
    geometry: Geometry
    cache: Cache

    @classmethod
    def of(cls, sources: list[ScanFiles], cache: Cache, any_units: bool) -> Self:
        """Check every file, and put all on the grid that most of them have."""
        reuse_freed_memory()
        paths = list(dict.fromkeys(path for source in sources for path in source.paths))
        surveys = dict(zip(paths, in_parallel(lambda p: _named(p, cache), paths), strict=True))
        scans = []
        for source in sources:
            own = [surveys[path] for path in source.paths]
            place, count = source.volume or (0, 1)
            for path in source.paths:
                _check_count(path, len(surveys[path].maps), count)
            maps = tuple(each.maps[place] for each in own)
            geometry = Geometry(grids=tuple(each.grid for each in own))
            if geometry.parts[:2] == (RIGHT, LEFT):
                raise InputError(f"{source}: the right hemisphere is first; swap them in 'images'.")
            scans.append(Scan(source, geometry, maps, tuple(each.stored_map for each in maps)))
        if not any_units:
            _check_sizes(scans)
        usual = most_usual([scan.geometry for scan in scans])
        example = next(scan.source for scan in scans if scan.geometry == usual)
        return cls(tuple(scans), usual, cache).onto(usual, f"that of {example}")

    def __len__(self) -> int:
        return len(self.scans)

    @property
    def stamp(self) -> str:
        paths = (path for scan in self.scans for path in scan.source.paths)
        return sha256(repr([(path, stamp(path)) for path in paths]).encode()).hexdigest()

    def onto(self, geometry: Geometry, whose: str) -> Self:
        """The same images on a grid whose axes may be flipped or in another order."""

        def placed(scan: Scan) -> Scan:
            own = replace(scan, stored_maps=tuple(each.stored_map for each in scan.maps))
            try:
                if not scan.geometry.differs_in_order(geometry):
                    return own
            except InputError as error:
                raise InputError(
                    f"{scan.source}: its grid is not {whose}: {error}; {COMMON_SPACE}."
                ) from error
            name = sha256(repr((own.stored_maps, geometry)).encode()).hexdigest()[:32]
            if not (path := self.cache.place(scan.source.paths[0]) / name).exists():
                StoredMap.saved(scan.geometry.carry(own.whole(), geometry), path)
            stored_map = StoredMap(path=str(path), stamp=stamp(path), size=geometry.size)
            return replace(scan, stored_maps=(stored_map,))

        return replace(self, scans=tuple(map(placed, self.scans)), geometry=geometry)

    def read(self, start: int, stop: int) -> VoxelArray:
        """(people, voxels) in single floats."""
        values = np.empty((len(self), stop - start), np.float32)
        for scan, row in zip(self.scans, values, strict=True):
            try:
                scan.read(start, row)
            except (InputError, OSError):
                self.check_unchanged()
                raise
        return values

    def check_unchanged(self) -> None:
        for scan in self.scans:
            for stored_map in scan.stored_maps:
                if not (path := Path(stored_map.path)).exists() or stamp(path) != stored_map.stamp:
                    raise InputError(f"{scan.source} changed while it was in use; start again.")


def _named(path: Path, cache: Cache) -> Survey:
    with within(str(path)):
        return survey(path, cache)


def _check_count(path: Path, found: int, expected: int) -> None:
    if found != expected:
        wanted = (
            f"{expected} subjects are listed for it; list one for each volume, in their order"
            if expected > 1
            else "a subject's file must hold one; split it, or give one 4-D file for all"
        )
        raise InputError(f"{path}: it holds {found} maps, but {wanted}.")


def _check_sizes(scans: list[Scan]) -> None:
    usual = median(scan.size for scan in scans)
    remedy = (
        "make it again, list its subject under 'exclude' in site.toml, "
        'or if it is right, put same_units = ["images"] there'
    )
    for scan in scans:
        if not all(each.size for each in scan.maps):
            raise InputError(f"{scan.source}: it is blank, or half of it is; {remedy}.")
        if usual and not 1 / OTHER_UNITS < scan.size / usual < OTHER_UNITS:
            raise InputError(
                f"{scan.source}: its values are {scan.size / usual:.3g} times those of the site's "
                f"other images; {remedy}."
            )
