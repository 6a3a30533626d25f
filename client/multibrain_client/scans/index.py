"""The images of a site's people, side by side on one grid."""

from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from multibrain_client.scans.cache import Cache, stamp
from multibrain_client.scans.survey import Map, StoredMap, Survey, survey
from multibrain_core.errors import InputError, listed, within
from multibrain_core.images.blocks import VoxelBlock, VoxelRange
from multibrain_core.images.formats.image import ReadOptions, UnstatedError
from multibrain_core.images.geometry import COMMON_SPACE, LEFT, RIGHT, Geometry, most_usual
from multibrain_core.images.read import several_maps
from multibrain_core.system.allocator import reuse_freed_memory
from multibrain_core.system.threads import in_parallel
from multibrain_core.values import Mask, VoxelArray


class ScanFiles(NamedTuple):
    """Where one scan is: a file, or one for each hemisphere."""

    paths: tuple[Path, ...]
    options: ReadOptions
    """The same for all scans of a site."""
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

    @property
    def gaps(self) -> int:
        return sum(each.gaps for each in self.maps)

    def read(self, start: int, out: VoxelArray, gap: float = 0) -> VoxelArray:
        rest = out
        for stored_map in self.stored_maps:
            if start < stored_map.size and len(rest):
                stored_map.read(start, rest[: stored_map.size - start], gap)
                rest = rest[stored_map.size - start :]
            start = max(start - stored_map.size, 0)
        return out

    def whole(self, gap: float = 0) -> VoxelArray:
        return self.read(0, np.empty(self.geometry.size, np.float32), gap)


@dataclass(frozen=True)
class Scans:
    """A site's scans on one grid, read a block of voxels at a time."""

    scans: tuple[Scan, ...]
    geometry: Geometry
    cache: Cache

    @classmethod
    def of(cls, sources: list[ScanFiles], cache: Cache) -> Self:
        """Check every file, and put all on the grid that most of them have."""
        reuse_freed_memory()
        paths = list(dict.fromkeys(path for source in sources for path in source.paths))
        surveys = _surveys(paths, cache, sources[0].options)
        scans = []
        for source in sources:
            own = [surveys[path] for path in source.paths]
            place, count = source.volume or (0, 1)
            for path in source.paths:
                _check_count(path, surveys[path], count)
            maps = tuple(each.maps[place] for each in own)
            geometry = Geometry(grids=tuple(each.grid for each in own))
            if geometry.parts[:2] == (RIGHT, LEFT):
                raise InputError(f"{source}: the right hemisphere is first; swap them in 'images'.")
            scans.append(Scan(source, geometry, maps, tuple(each.stored_map for each in maps)))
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
                StoredMap.saved(scan.geometry.carry(own.whole(np.nan), geometry), path)
            stored_map = StoredMap(
                path=str(path), stamp=stamp(path), size=geometry.size, has_gaps=scan.gaps > 0
            )
            return replace(scan, stored_maps=(stored_map,))

        return replace(self, scans=tuple(map(placed, self.scans)), geometry=geometry)

    def read(self, start: int, stop: int, gap: float = 0) -> VoxelArray:
        """(people, voxels) in single floats, with `gap` for NaN."""
        values = np.empty((len(self), stop - start), np.float32)
        for scan, row in zip(self.scans, values, strict=True):
            try:
                scan.read(start, row, gap)
            except (InputError, OSError):
                self.check_unchanged()
                raise
        return values

    def filled(self, voxels: VoxelRange | VoxelBlock, among: Mask | None = None) -> VoxelArray:
        """The same with NaN as missing: the mean `among` these people, or else the sources'."""
        span = voxels if isinstance(voxels, VoxelRange) else voxels.voxel_range
        values = self.read(span.start, span.stop, np.nan)
        if not any(scan.gaps for scan in self.scans):
            return values
        absent = np.isnan(values)
        usual = voxels.mean_image if isinstance(voxels, VoxelBlock) else np.zeros_like(values[0])
        if among is not None:
            known = ~absent & among[:, None]
            counts = known.sum(axis=0)
            np.divide(values.sum(axis=0, where=known), counts, out=usual, where=counts > 0)
        np.copyto(values, usual, where=absent)
        return values

    def check_unchanged(self) -> None:
        for scan in self.scans:
            for stored_map in scan.stored_maps:
                if not (path := Path(stored_map.path)).exists() or stamp(path) != stored_map.stamp:
                    raise InputError(f"{scan.source} changed while it was in use; start again.")


def _surveys(paths: list[Path], cache: Cache, options: ReadOptions) -> dict[Path, Survey]:
    """Where a header leaves something open, all files that do so are named at once."""

    def attempt(path: Path) -> Survey | str:
        with within(str(path)):
            try:
                return survey(path, cache, options)
            except UnstatedError as error:
                return error.with_key

    step = f"Reading {len(paths):,} images"
    found = dict(zip(paths, in_parallel(attempt, paths, step), strict=True))
    for problem in (each for each in found.values() if isinstance(each, str)):
        first, *others = (path for path, each in found.items() if each == problem)
        likewise = f" The same holds for {listed(map(str, others))}." if others else ""
        raise InputError(f"{first}: {problem}{likewise}")
    return {path: each for path, each in found.items() if isinstance(each, Survey)}


def _check_count(path: Path, found: Survey, expected: int) -> None:
    if (count := len(found.maps)) == expected:
        return
    if expected == 1:
        where = " under 'images' in site.toml" if found.names else ""
        raise InputError(f"{path}: {several_maps(count, found.names)}{where}.")
    raise InputError(
        f"{path}: it holds {count} maps, but {expected} subjects are listed for it; "
        "list one for each volume, in their order."
    )
