"""Take maps of the components back to the voxels, in one pass over the basis."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from multibrain_core.brain.pictures import draw_map
from multibrain_core.data.feature_space import Space, total_variance
from multibrain_core.images.basis_file import basis_name, read_basis
from multibrain_core.images.blocks import BasisBlock
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.write import MapFile
from multibrain_core.study.schema import Study
from multibrain_core.system.files import folder_name, writing
from multibrain_core.system.threads import in_parallel, one_behind
from multibrain_core.values import Array, VoxelArray
from multibrain_server.maps.listing import MAPS, listed_map, with_picture
from multibrain_server.planning.voxel_basis import ReducedImages
from multibrain_server.results import BrainMap

QUANTITY = "Correlation with the model's score"
SHOWN = 0.5
"""The share of a pattern's peak from which it is coloured."""


class ComponentMap(NamedTuple):
    """One map of a model, in terms of the components and not yet of voxels."""

    method: str
    kind: str
    level: str
    """With three classes or more, the one that is set against the first."""
    rows: Array
    """(components,) for a signed map, or (any, components) for the root of their squares' sum."""


def pattern_of(weights: Array, covariance: Array, space: Space) -> Array:
    """Each component's covariance with a model's standardised score (Haufe et al. 2014)."""
    return np.asarray(
        to_voxels(space) * covariance @ weights / np.sqrt(weights @ covariance @ weights)
    )


def to_voxels(space: Space) -> float:
    """The gain that undoes the basis's scaling, so that a voxel is the basis times components."""
    return space.measures / total_variance(space.measures)


def write_maps(
    readings: Iterable[ComponentMap], images: ReducedImages, study: Study
) -> tuple[BrainMap, ...]:
    """Write the maps beside the basis, and draw the first method's patterns."""
    geometry, folder = images.geometry, Path(images.files.name)
    named = {"-".join(filter(None, map(folder_name, each[:3]))): each for each in readings}
    first = next((reading.method for reading in named.values()), None)
    drawn = [name for name, r in named.items() if (r.method, r.kind) == (first, "pattern")]
    rows = [(r.rows @ images.basis.mixing.T).astype(np.float32) for r in named.values()]
    with writing(folder / MAPS), TemporaryDirectory(dir=folder) as temporary, threadpool_limits(1):
        files = {
            name: MapFile(Path(temporary, name), geometry) for name in ("mask", "mean", *named)
        }

        def append(blocks: list[VoxelArray]) -> None:
            for file, values in zip(files.values(), blocks, strict=True):
                file.append(values)

        with one_behind(append) as append_meanwhile:
            for basis_block in read_basis(folder / "models" / basis_name(images.basis.digest)):
                append_meanwhile(list(_block(basis_block, rows)))
        (folder / MAPS).mkdir()
        maps = {name: _described(name, named.get(name), geometry) for name in files}
        for name in drawn:
            values, mean = files[name].read(), files["mean"].read()
            threshold = SHOWN * float(max(values.max(), -values.min()))
            maps[name] = with_picture(
                maps[name],
                folder,
                name,
                draw_map(values, geometry, study, QUANTITY, threshold, mean),
                threshold,
            )
        in_parallel(lambda name: files[name].finish(folder / MAPS, name), files)
    return tuple(maps.values())


def _block(basis_block: BasisBlock, rows: list[VoxelArray]) -> Iterable[VoxelArray]:
    """Each map over the block's whole span, with 0 where a voxel was not used."""
    block = basis_block.block
    yield block.kept.astype(np.float32)
    products = (
        np.vstack([np.empty((0, len(basis_block.stored)), np.float32), *rows])
        @ basis_block.directions
    )
    pieces = np.split(products, np.cumsum([len(np.atleast_2d(each)) for each in rows], dtype=int))
    yield block.mean_image
    for each, piece in zip(rows, pieces, strict=False):
        values = piece[0] if each.ndim == 1 else np.sqrt(np.einsum("ij,ij->j", piece, piece))
        yield block.placed(values)


def _described(name: str, reading: ComponentMap | None, geometry: Geometry) -> BrainMap:
    entry = listed_map(name, geometry)
    if not reading:
        return entry
    return entry.replace(kind=reading.kind, method=reading.method, level=reading.level)
