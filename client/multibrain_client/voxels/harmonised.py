"""Write each subject's harmonised image, in its own format and geometry."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from multibrain_client.data.records import Records
from multibrain_client.voxels.projection import Projector, RunningSums
from multibrain_core.images.blocks import VoxelBlock
from multibrain_core.images.write import MapFile
from multibrain_core.numerics.combat_model import FEWEST
from multibrain_core.system.files import folder_name, writing

FOLDER = "harmonised"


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
            rows = np.flatnonzero(done).tolist()
            files = {row: MapFile(Path(temporary, str(row)), scans.geometry) for row in rows}
            for block in blocks:
                voxels = scans.filled(block)
                if block.kept.any():
                    values = block.standard(voxels.copy())
                    effects = projector.effects(running_sums, block, values)
                    block.placed(projector.harmonise(block, values, effects), out=voxels)
                if any(scan.gaps for scan in scans.scans):
                    span = block.voxel_range
                    voxels[np.isnan(scans.read(span.start, span.stop, np.nan))] = np.nan
                for row, file in files.items():
                    file.append(voxels[row])
            scans.check_unchanged()
            for row, file in files.items():
                name = str(records.target.index[row])
                if session := records.sessions and records.sessions[row]:
                    name += f"_ses-{session}"
                file.finish(folder / FOLDER, folder_name(name), scans.scans[row].geometry)
    return (
        f"{FOLDER}/ holds the images of {done.sum()} of {len(done)} scans. It leaves out "
        f"scanners of under {FEWEST}, and voxels that the study did not use are as they were."
    )
