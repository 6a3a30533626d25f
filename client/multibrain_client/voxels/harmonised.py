"""Write each subject's harmonised image, in its own format and geometry."""

import json
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from multibrain_client.data.records import Records
from multibrain_client.voxels.projection import Projector, RunningSums
from multibrain_core.images.blocks import VoxelBlock, places
from multibrain_core.images.write import save_map
from multibrain_core.numerics.combat_model import FEWEST
from multibrain_core.system.files import files_in, folder_name, place_all, write_whole, writing

FOLDER = "harmonised"
LISTING = ".written"
"""Names our files in that folder, so that a later export removes those and no others."""


def write_harmonised(
    records: Records,
    projector: Projector,
    running_sums: RunningSums,
    blocks: Iterable[VoxelBlock],
    folder: Path,
) -> str:
    """Write each subject's harmonised image, and return a note for the operator.

    Blocks are gathered on disk, a file a subject.
    """
    scans, done = records.scans, np.zeros(len(records.target), dtype=bool)
    assert scans is not None
    for batch in projector.batches:
        done[batch.rows] = batch.guides is not None if batch.known is None else batch.known[0].any()
    with writing(folder / FOLDER):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".partial-") as temporary:
            plain = {row: Path(temporary, str(row)) for row in np.flatnonzero(done).tolist()}
            (images := Path(temporary, FOLDER)).mkdir()
            for block in blocks:
                voxels = scans.read(block.voxel_range.start, block.voxel_range.stop)
                if block.kept.any():
                    values = block.standard(voxels.copy())
                    effects = projector.effects(running_sums, block, values)
                    voxels[:, places(block.kept)] = projector.harmonise(block, values, effects)
                for row, path in plain.items():
                    with path.open("ab") as file:
                        file.write(voxels[row].data)
            scans.check_unchanged()
            for row, path in plain.items():
                own, name = scans.scans[row].geometry, folder_name(records.target.index[row])
                image = scans.geometry.carry(np.fromfile(path, np.float32), own)
                path.unlink()
                save_map(image, own, images, name)
            _replace_earlier(images, folder)
    return (
        f"{FOLDER}/ holds the images of {done.sum()} of {len(done)} subjects. It leaves out "
        f"scanners of under {FEWEST}, and voxels that the study did not use are as they were."
    )


def harmonised_files(folder: Path) -> list[Path]:
    """What the last export wrote under this folder."""
    if not (listing := folder / FOLDER / LISTING).is_file():
        return []
    return [listing, *(listing.with_name(name) for name in json.loads(listing.read_bytes()))]


def _replace_earlier(images: Path, folder: Path) -> None:
    earlier = harmonised_files(folder)
    write_whole(images / LISTING, json.dumps(sorted(map(str, files_in(images)))).encode())
    written = place_all([images], folder / FOLDER)
    for path in earlier:
        if Path(path.name) not in written:
            path.unlink(missing_ok=True)
