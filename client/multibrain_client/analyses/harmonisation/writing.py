"""Write a site's harmonised table, as the site spells and orders its own, or its images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multibrain_client.analyses.harmonisation.scans import SiteScans
from multibrain_client.data.outliers import OUTLIER
from multibrain_client.data.records import Records
from multibrain_client.prediction.exports import HARMONISED
from multibrain_client.voxels.correction import Batch
from multibrain_client.voxels.harmonised import write_harmonised
from multibrain_client.voxels.projection import Projector, RunningSums
from multibrain_core.analyses.harmonisation import ImageStandard, TableStandard
from multibrain_core.errors import listed
from multibrain_core.numerics.combat_model import FEWEST, without_scanners
from multibrain_core.numerics.linear.longitudinal_combat import RepeatedScans
from multibrain_core.system.files import write_table
from multibrain_core.values import Array


def write_features(standard: TableStandard, scans: SiteScans, folder: Path) -> Iterator[str]:
    """Write harmonised.csv, with a row for every scan, and give notes on it."""
    records, reference = scans.records, standard.reference
    rows, residuals, guides = scans.against(standard)
    missing = np.isnan(residuals)
    wild = scans.guides[:, None] & ~missing & ~guides
    if scans.repeated:
        repeated = RepeatedScans(residuals, scans.person, scans.scanner, guides)
        residuals = repeated.harmonised(standard.noise)
    else:
        residuals = without_scanners(residuals, scans.scanner, guides)
    values = standard.centre + reference.restored(rows, residuals)

    place = {name: number for number, name in enumerate(standard.features)}
    spellings = records.spellings or {str(name): str(name) for name in records.features}
    shown = {key: spelling for key, spelling in spellings.items() if key in place}
    _write(folder / HARMONISED, records, [*shown.values()], values[:, [place[k] for k in shown]])

    done = np.flatnonzero(~np.isnan(values).all(axis=1))
    yield f"{HARMONISED} holds {len(shown)} features of {len(done)} of {len(values)} scans."
    if unused := [spelling for key, spelling in spellings.items() if key not in place]:
        yield f"The study set {len(unused)} columns aside, and they are left out: {listed(unused)}."
    names = np.array([spellings.get(key, key) for key in standard.features], object)
    if (lost := np.isnan(values[done]) & ~missing[done]).any():
        yield (
            f"{lost.sum()} cells of {listed(names[lost.any(axis=0)])} are empty, as fewer than "
            f"{FEWEST} of the people who show their scanner's effect have a value."
        )
    if wild.any():
        yield (
            f"Check {listed(records.target.index[np.nonzero(wild)[0]].unique(), 20)} in "
            f"{listed(names[wild.any(axis=0)])}: a value is over {OUTLIER} standard deviations "
            "out. It was harmonised, but did not count towards its scanner's effect."
        )


def write_images(standard: ImageStandard, scans: SiteScans, folder: Path) -> Iterator[str]:
    """Write each scan's harmonised image, in two passes: for the priors, and then with them."""
    images, sums = scans.records.scans, RunningSums()
    assert images is not None
    on_scanner = (scans.scanner == number for number in np.unique(scans.scanner))
    batches = [Batch.of("", own, own & scans.guides) for own in on_scanner]
    projector = Projector(scans.terms, batches)
    for block in (block for block in standard.blocks if block.kept.any()):
        sums = projector.estimate(sums, block, block.standard(images.filled(block)))
    yield write_harmonised(scans.records, projector, sums, standard.blocks, folder)


def _write(path: Path, records: Records, columns: list[str], values: Array) -> None:
    subjects = records.target.index.tolist()
    scans = list(zip(subjects, records.sessions or [""] * len(subjects), strict=True))
    place = {scan: number for number, scan in enumerate(records.order)}
    ids = 2 if any(records.sessions) else 1
    rows = sorted(range(len(scans)), key=lambda row: place.get(scans[row], len(place)))
    header = [*("subject", "session")[:ids], *columns]
    write_table(path, header, (scans[row][:ids] for row in rows), values[rows])
