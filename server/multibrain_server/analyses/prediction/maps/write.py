"""Take readings of the models back to the brain, in one pass over the basis."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from multibrain_core.brain.pictures import draw_map
from multibrain_core.images.basis_file import basis_name, read_basis
from multibrain_core.images.blocks import BasisBlock
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.write import MapFile, file_names
from multibrain_core.study.schema import Study
from multibrain_core.system.files import folder_name, write_whole, writing
from multibrain_core.system.threads import in_parallel, one_behind
from multibrain_core.values import VoxelArray
from multibrain_server.analyses.prediction.maps.readings import ComponentMap
from multibrain_server.planning.voxel_basis import ReducedImages
from multibrain_server.results import BrainMap

MAPS = "maps"
QUANTITY = "Correlation with the model's score"
SHOWN = 0.5
"""The share of a pattern's peak from which it is coloured."""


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
            drawing = draw_map(values, geometry, study, QUANTITY, threshold, mean)
            maps[name] = maps[name].replace(note=drawing.note)
            for picture in drawing.pictures:
                write_whole(folder / (path := f"{MAPS}/{name}.png"), picture.png)
                maps[name] = maps[name].replace(picture=path, threshold=threshold)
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
    return BrainMap.model_validate(
        {
            "kind": name,
            "files": [f"{MAPS}/{file}" for file in file_names(name, geometry)],
            **({key: getattr(reading, key) for key in reading._fields[:3]} if reading else {}),
        }
    )
