"""Give a site's records their images: as scans to stream, or as the means of an atlas's regions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from multibrain_client.data.columns import MOST_MISSING
from multibrain_client.data.records import Records
from multibrain_client.scans.cache import Cache
from multibrain_client.scans.index import Scan, ScanFiles, Scans
from multibrain_core.errors import InputError, listed
from multibrain_core.images.mask_atlas import Template
from multibrain_core.study.column_names import canonical_column
from multibrain_core.study.schema import IMAGES, Study
from multibrain_core.system.threads import in_parallel
from multibrain_core.values import Array, Indices


def with_images(records: Records, sources: list[ScanFiles], study: Study, cache: Cache) -> Records:
    """The records with their people's scans, or with the means of the atlas's regions.

    `records` has the one feature of the image table. Only its people's files are opened.
    """
    if not len(records.target):
        raise InputError("nobody with an image is left; check 'exclude' and the inclusion rules.")
    if visits := records.visits:
        visits = with_images(visits, sources, study, cache)
        first = visits.features[~visits.features.index.duplicated()]
        return replace(records, features=first, visits=visits, images_stamp=visits.images_stamp)
    own = [sources[int(place)] for place in records.features[IMAGES]]
    cache.keep_only(path for source in own for path in source.paths)
    scans = Scans.of(own, cache)
    records, inside = replace(records, images_stamp=scans.stamp), mask_of(study, scans)
    if study.atlas is None:
        gaps = np.array([scan.gaps for scan in scans.scans])
        notes = _missing(records, gaps, "Inside the mask, such voxels are filled with their mean")
        return replace(records, features=records.features[[]], scans=scans, notes=notes)
    atlas = _content(study.atlas)
    labels = atlas.over(scans.geometry) * inside
    if not labels.any():
        raise InputError("no region of the study's atlas is inside its mask; change one of them.")
    features, gaps = _regional(scans, labels, atlas)
    notes = _missing(records, gaps, "A region's mean is over the rest, if that is half of it")
    return replace(records, features=features.set_axis(records.target.index), notes=notes)


def mask_of(study: Study, scans: Scans) -> np.ndarray:
    """Which of the scans' voxels lie in the study's brain mask: all, if it has none."""
    if study.mask is None:
        return np.broadcast_to(True, scans.geometry.size)
    return _content(study.mask).over(scans.geometry) != 0


def _content(given: object) -> Template:
    if not isinstance(given, Template):
        raise InputError("the study names a mask or atlas without its content; use a study file.")
    return given


def _missing(records: Records, gaps: Indices, treatment: str) -> tuple[str, ...]:
    """The records' notes, with one on those who have more NaN than others do."""
    if not len(lacking := records.target.index[gaps > gaps.min()]):
        return records.notes
    return *records.notes, f"Some images have missing voxels ({listed(lacking)}). {treatment}."


def _regional(scans: Scans, labels: np.ndarray, atlas: Template) -> tuple[pd.DataFrame, Indices]:
    """Each scan's mean in each region, and how many voxels it lacks in all of them."""
    inside = np.flatnonzero(labels)
    numbers, region, sizes = np.unique(labels[inside], return_inverse=True, return_counts=True)

    def means(scan: Scan) -> tuple[Array, int]:
        values = scan.whole(np.nan)[inside]
        gaps = np.bincount(region[absent := np.isnan(values)], minlength=len(sizes))
        counts = np.where(gaps > MOST_MISSING * sizes, np.nan, sizes - gaps)
        return np.bincount(region, np.where(absent, 0, values)) / counts, gaps.sum()

    left = "lh_" if numbers.min(initial=0) < 0 else ""
    names = [
        ("rh_" if n < 0 else left) + canonical_column(atlas.regions.get(n, f"region_{abs(n)}"))
        for n in numbers
    ]
    rows, gaps = zip(*in_parallel(means, scans.scans, "Averaging over regions"), strict=True)
    return pd.DataFrame(rows, columns=names).sort_index(axis="columns"), np.array(gaps)
