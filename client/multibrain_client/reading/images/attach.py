"""Give a site's records their images: as scans to stream, or as the means of an atlas's regions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from multibrain_client.data.records import Records
from multibrain_client.scans.cache import Cache
from multibrain_client.scans.index import Scan, ScanFiles, Scans
from multibrain_core.errors import InputError
from multibrain_core.images.mask_atlas import Template
from multibrain_core.study.schema import IMAGES, Study
from multibrain_core.system.threads import in_parallel
from multibrain_core.values import Array


def with_images(records: Records, sources: list[ScanFiles], study: Study, cache: Cache) -> Records:
    """The records with their people's scans, or with the means of the atlas's regions.

    `records` has the one feature of the image table. Only its people's files are opened.
    """
    if not len(records.target):
        raise InputError("nobody with an image is left; check 'exclude' and the inclusion rules.")
    own = [sources[int(place)] for place in records.features[IMAGES]]
    any_units = IMAGES in (*study.same_units, *records.same_units)
    cache.keep_only(path for source in own for path in source.paths)
    scans = Scans.of(own, cache, any_units)
    records, inside = replace(records, images_stamp=scans.stamp), mask_of(study, scans)
    if study.atlas is None:
        return replace(records, features=records.features[[]], scans=scans)
    labels = _content(study.atlas).over(scans.geometry) * inside
    if not labels.any():
        raise InputError("no region of the study's atlas is inside its mask; change one of them.")
    return replace(records, features=_regional(scans, labels).set_axis(records.target.index))


def mask_of(study: Study, scans: Scans) -> np.ndarray:
    """Which of the scans' voxels lie in the study's brain mask: all, if it has none."""
    if study.mask is None:
        return np.broadcast_to(True, scans.geometry.size)
    return _content(study.mask).over(scans.geometry) != 0


def _content(given: object) -> Template:
    if not isinstance(given, Template):
        raise InputError("the study names a mask or atlas without its content; use a study file.")
    return given


def _regional(scans: Scans, labels: np.ndarray) -> pd.DataFrame:
    inside = np.flatnonzero(labels)
    numbers, region, sizes = np.unique(labels[inside], return_inverse=True, return_counts=True)

    def means(scan: Scan) -> Array:
        return np.bincount(region, scan.whole()[inside]) / sizes

    left = "lh_" if numbers.min(initial=0) < 0 else ""
    names = [f"{'rh_' if number < 0 else left}region_{abs(number)}" for number in numbers]
    return pd.DataFrame(in_parallel(means, scans.scans), columns=names).sort_index(axis="columns")
