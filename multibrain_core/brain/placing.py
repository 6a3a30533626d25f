"""Which meshes and regions suit a study: its own if it names any, or else the standard ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multibrain_core.brain import standard
from multibrain_core.brain.shapes import Hemisphere, Parcellation
from multibrain_core.images.anatomy import Anatomy
from multibrain_core.images.geometry import LEFT, RIGHT, Geometry
from multibrain_core.images.mask_atlas import Template
from multibrain_core.study.schema import Study
from multibrain_core.values import VoxelArray

MNI152 = 4
"""NIfTI's code for that space."""


class Side(NamedTuple):
    """One hemisphere's share of a map, and its mesh if one is known."""

    number: int
    """0 for the left, and 1 for the right."""
    values: VoxelArray
    mesh: Hemisphere | None
    """It may have only the first of the vertices, as fsaverage5 has of fsaverage's."""


def is_volume(geometry: Geometry) -> bool:
    """Whether the images are single volumes."""
    return len(geometry.grids) == 1 and geometry.grids[0].affine is not None


def sides(values: VoxelArray, geometry: Geometry, study: Study) -> list[Side]:
    """A surface map by hemisphere. Empty if the files do not tell which they hold."""
    anatomy = _anatomy(study)
    first = geometry.grids[0]
    sizes = [mesh.vertices for mesh in anatomy.meshes] or [standard.FSAVERAGE[-1]] * 2
    if len(geometry.grids) == 2:
        pieces = dict(enumerate(geometry.split(values)))
    elif geometry.parts in ((LEFT,), (RIGHT,)):
        pieces = {(LEFT, RIGHT).index(geometry.parts[0]): values}
    else:
        # Both in one file, the left first. In CIFTI, subcortical voxels may follow them.
        more = geometry.parts[:2] == (LEFT, RIGHT) and len(geometry.parts) > 2
        both = sum(sizes) < len(values) if more else sum(sizes) == len(values)
        pieces = dict(enumerate(np.split(values, np.cumsum(sizes))[:2])) if both else {}
    # fs_LR has as many vertices as fsaverage, and CIVET as fsaverage6.
    freesurfer = first.mesh == "fsaverage" if first.mesh else first.suffix in ("", ".mgh", ".mgz")
    known = standard.FSAVERAGE if freesurfer else standard.FSAVERAGE[:1]

    def mesh(index: int, vertices: int) -> Hemisphere | None:
        if anatomy.meshes:
            own = anatomy.meshes[index]
            return Hemisphere(*own.unpack()) if own.vertices == vertices else None
        return standard.fsaverage5()[index] if vertices in known and standard.installed() else None

    return [Side(i, piece, mesh(i, len(piece))) for i, piece in pieces.items()]


def for_columns(study: Study) -> Iterator[Parcellation]:
    """The parcellations on which a study's columns may lie, in order of preference."""
    if isinstance(study.atlas, Template):
        yield _parcellation(study.atlas)
    if own := _own(study):
        yield own
    if standard.installed():
        yield standard.desikan_surface()
        yield standard.desikan_volume()


def for_peaks(geometry: Geometry, study: Study) -> Parcellation | None:
    """The parcellation that names places in these images, if there is one."""
    if own := _own(study):
        return own if is_volume(own.geometry) == is_volume(geometry) else None
    if not standard.installed() or _anatomy(study).meshes:
        return None
    if is_volume(geometry):
        return standard.desikan_volume() if geometry.grids[0].space == MNI152 else None
    return standard.desikan_surface()


def _anatomy(study: Study) -> Anatomy:
    return study.anatomy if isinstance(study.anatomy, Anatomy) else Anatomy()


def _own(study: Study) -> Parcellation | None:
    anatomy = _anatomy(study)
    return _parcellation(anatomy.regions) if anatomy.regions else None


def _parcellation(regions: Template) -> Parcellation:
    """A region without a name gets that of its column in a study with an atlas."""
    labels = regions.over(regions.geometry)
    left, right = ("lh_", "rh_") if len(regions.geometry.grids) == 2 else ("", "")
    named = {
        number: (left if number > 0 else right)
        + regions.regions.get(number, f"region_{abs(number)}")
        for number in np.unique(labels[labels != 0]).tolist()
    }
    return Parcellation(regions.geometry, labels, named)
