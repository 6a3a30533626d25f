"""The clusters of a thresholded map, each with its peak."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import scipy

from multibrain_core.brain import placing
from multibrain_core.brain.shapes import Parcellation, middle
from multibrain_core.images.geometry import Geometry, Grid
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices, Value, VoxelArray

MOST_PEAKS = 1000


class Peak(Value):
    """The strongest place of a cluster: neighbours of one sign that all reach the threshold."""

    value: float
    sign: Literal["positive", "negative"]
    index: int
    """Its place in the map, by which other maps can be read there."""
    x: float | None = None
    y: float | None = None
    z: float | None = None
    """In a volume, millimetres."""
    hemisphere: Literal["left", "right"] | None = None
    vertex: int | None = None
    cluster_size: int | None = None
    """In voxels or vertices. None for a surface without its mesh."""
    cluster_mm3: float | None = None
    region: str = ""

    @property
    def place(self) -> Array:
        """x, y and z."""
        return np.array([self.x, self.y, self.z], float)


class _Cluster(NamedTuple):
    summit: Indices
    """Where it is strongest: several places, if they tie."""
    size: int


def find_peaks(
    values: VoxelArray, geometry: Geometry, study: Study, threshold: float, most: int = MOST_PEAKS
) -> list[Peak]:
    """The peaks of a signed map, strongest first.

    Voxels are neighbours if they share a face, and vertices if they share an edge. Where the mesh
    is unknown so are the clusters, and each hemisphere has at most one peak of each sign.
    """
    regions = placing.for_peaks(geometry, study)
    if not placing.is_volume(geometry):
        return _strongest(_on_surface(values, geometry, study, threshold, most, regions), most)
    peaks = volume_peaks(values, geometry.grids[0], threshold, most)
    if not regions:
        return peaks
    return [peak.replace(region=regions.name_at(peak.place)) for peak in peaks]


def volume_peaks(values: VoxelArray, grid: Grid, threshold: float, most: int) -> list[Peak]:
    """The peaks of a volume, without names. That of a plateau is nearest to its centre."""
    voxel_mm3 = float(abs(np.linalg.det(np.array(grid.affine))))

    def connected(above: VoxelArray) -> VoxelArray:
        return scipy.ndimage.label(above.reshape(grid.shape[::-1]))[0].ravel()

    def peak(cluster: _Cluster) -> Peak:
        voxel, place = middle(cluster.summit, grid)
        (x, y, z), mm3 = place.round(2).tolist(), round(voxel_mm3 * cluster.size, 2)
        found = _peak(values, voxel)
        return found.replace(x=x, y=y, z=z, cluster_size=cluster.size, cluster_mm3=mm3)

    return _strongest(map(peak, _clusters(values, threshold, connected, most)), most)


def _on_surface(
    values: VoxelArray,
    geometry: Geometry,
    study: Study,
    threshold: float,
    most: int,
    regions: Parcellation | None,
) -> Iterator[Peak]:
    start = 0
    sides = placing.sides(values, geometry, study)
    for side in sides:
        whole = side.mesh is not None and len(side.mesh.points) == len(side.values)
        connected = _along_edges(side.mesh.faces) if side.mesh and whole else _all_one
        labels = regions.geometry.split(regions.labels)[side.number] if regions else np.empty(0)
        for cluster in _clusters(side.values, threshold, connected, most):
            vertex = int(cluster.summit[0])
            named = regions and len(labels) == len(side.values)
            yield _peak(values, start + vertex).replace(
                hemisphere=("left", "right")[side.number],
                vertex=vertex,
                cluster_size=cluster.size if whole else None,
                region=regions.names.get(labels[vertex], "") if regions and named else "",
            )
        start += len(side.values)
    for cluster in _clusters(values[start:], threshold, _all_one, most):
        yield _peak(values, start + cluster.summit[0])


def _along_edges(faces: Indices) -> Callable[[VoxelArray], VoxelArray]:
    edges = np.stack([faces.ravel(), np.roll(faces, 1, axis=1).ravel()])

    def connected(above: VoxelArray) -> VoxelArray:
        inner = edges[:, above[edges].all(axis=0)]
        graph = scipy.sparse.coo_array(
            (np.ones(inner.shape[1]), tuple(inner)), shape=(len(above),) * 2
        )
        return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]

    return connected


def _all_one(above: VoxelArray) -> VoxelArray:
    return np.zeros(len(above), np.intp)


def _clusters(
    values: VoxelArray, threshold: float, connected: Callable[[VoxelArray], VoxelArray], most: int
) -> Iterator[_Cluster]:
    """The strongest clusters of each sign. `connected` numbers the pieces of a mask."""
    least = max(threshold, float(np.finfo(np.float32).tiny))
    for above in (values >= least, values <= -least):
        if not above.any():
            continue
        cluster, heights = connected(above)[above], np.abs(values[above])
        sizes = np.bincount(cluster)
        highest = np.zeros(len(sizes), heights.dtype)
        np.maximum.at(highest, cluster, heights)
        at_top = heights == highest[cluster]
        summits, whose = np.flatnonzero(above)[at_top], cluster[at_top]
        for number in np.argsort(-highest, kind="stable")[: min(most, np.count_nonzero(sizes))]:
            yield _Cluster(summits[whose == number], int(sizes[number]))


def _peak(values: VoxelArray, index: int) -> Peak:
    value = float(values[index])
    return Peak(value=value, sign="positive" if value > 0 else "negative", index=int(index))


def _strongest(peaks: Iterator[Peak], most: int) -> list[Peak]:
    return sorted(peaks, key=lambda peak: -abs(peak.value))[:most]
