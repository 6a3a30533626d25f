"""Three slices of a volume through each of its strongest peaks."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from multibrain_core.brain.canvas import Panel, Scale
from multibrain_core.brain.peaks import volume_peaks
from multibrain_core.images.geometry import Grid
from multibrain_core.values import Array, VoxelArray

MOST_ROWS, CANDIDATES = 3, 30
APART = 20
"""Millimetres. A peak nearer than this to a stronger one gets no row of its own."""
ENDS = (("P", "A"), ("L", "R"), ("L", "R"))
"""Of the sagittal, coronal and axial slice: the side at the left, and that at the right."""


def peak_places(values: VoxelArray, grid: Grid, threshold: float) -> list[Array]:
    """The millimetres of the strongest peaks that lie well apart."""
    places: list[Array] = []
    for peak in volume_peaks(values, grid, threshold, CANDIDATES):
        if all(np.linalg.norm(peak.place - place) > APART for place in places):
            places.append(peak.place)
    return places


def slices(
    values: VoxelArray, grid: Grid, scale: Scale, background: VoxelArray, places: Iterable[Array]
) -> list[list[Panel]]:
    """A row through each of the first places, or else the middle. Only the slices are copied."""
    orientation = io_orientation(np.array(grid.affine))
    affine = np.array(grid.affine) @ inv_ornt_aff(orientation, grid.shape)
    volume, behind = (
        apply_orientation(each.reshape(grid.shape, order="F"), orientation)
        for each in (values, background)
    )
    size = np.linalg.norm(affine[:3, :3], axis=0) * volume.shape

    def row(index: Array) -> list[Panel]:
        place = (affine @ [*index, 1]).round().astype(int)
        cuts = [(slice(None),) * axis + (index[axis],) for axis in range(3)]
        greys = _greys([behind[cut].T for cut in cuts])
        return [
            Panel(
                scale.over(volume[cut].T, greys[axis]),
                np.delete(size, axis),
                f"{'xyz'[axis]} = {place[axis]} mm".replace("-", "−"),
                ENDS[axis],
            )
            for axis, cut in enumerate(cuts)
        ]

    indices = [np.linalg.solve(affine, [*place, 1])[:3] for place in islice(places, MOST_ROWS)]
    return [row(np.round(each).astype(int)) for each in indices or [np.array(volume.shape) // 2]]


def _greys(cuts: list[VoxelArray]) -> list[VoxelArray]:
    """The background in middle greys, against which red and blue both show. 0 is white."""
    cuts = [np.nan_to_num(cut).astype(np.float32) for cut in cuts]
    inside = np.concatenate([cut[cut != 0] for cut in cuts])
    limits = np.quantile(inside, (0.02, 0.98)) if len(inside) else (0, 1)
    return [np.where(cut == 0, 1, np.interp(cut, limits, (0.45, 0.88))) for cut in cuts]
