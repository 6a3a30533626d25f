"""Write each subject's harmonised image, in its own format and geometry."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from multibrain_client.images.projection import Projector, Tally
from multibrain_client.records import Records
from multibrain_core.files import folder_name, place_all, writing
from multibrain_core.harmonisation import FEWEST
from multibrain_core.images.blocks import Frame, places
from multibrain_core.images.saving import save_map

FOLDER = "harmonised"


def write_harmonised(
    records: Records, projector: Projector, tally: Tally, frames: Iterable[Frame], folder: Path
) -> str:
    """Returns a note for the operator. Blocks are gathered on disk, a file a subject."""
    scans, done = records.scans, np.zeros(len(records.target), dtype=bool)
    assert scans is not None
    for batch in projector.batches:
        done[batch.rows] = batch.guides is not None or batch.known is not None
    with writing(folder / FOLDER):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".partial-") as temporary:
            plain = {row: Path(temporary, str(row)) for row in np.flatnonzero(done).tolist()}
            for frame in frames:
                block = scans.read(frame.span.start, frame.span.stop)
                values = frame.standard(block.copy())
                effects = projector.effects(tally, frame, values)
                block[:, places(frame.kept)] = projector.harmonise(frame, values, effects)
                for row, path in plain.items():
                    with path.open("ab") as file:
                        file.write(block[row].data)
            scans.check_unchanged()
            for row, path in plain.items():
                own, name = scans.scans[row].geometry, folder_name(records.target.index[row])
                image = scans.geometry.carry(np.fromfile(path, np.float32), own)
                path.unlink()
                save_map(image, own, Path(temporary), name)
            place_all([Path(temporary)], folder / FOLDER)
    return (
        f"{FOLDER}/ holds the images of {done.sum()} of {len(done)} subjects. It leaves out "
        f"scanners of under {FEWEST}, and voxels that the study did not use are as they were."
    )
