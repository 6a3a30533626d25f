"""Lateral and medial views of the cortex.

A view is rasterised once, into the triangle under each pixel. Each map is then a look-up.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from multibrain_core.brain.canvas import GREY, Panel, Scale
from multibrain_core.brain.shapes import Hemisphere
from multibrain_core.values import Array, Indices, VoxelArray

PIXELS = 500
"""Along a view's longer side."""
UNMEASURED = 0.97
"""The grey of a vertex without a value."""


class _View(NamedTuple):
    covered: VoxelArray
    """(rows, columns): whether the mesh is there. The rest have a row for each such pixel."""
    corners: Indices
    weights: Array
    light: Array


def views(
    side: int, mesh: Hemisphere, values: VoxelArray, scale: Scale, labels: VoxelArray | None = None
) -> list[Panel]:
    """A hemisphere from outside and from inside, with the borders of any regions."""
    panels = []
    for name, from_right in (("lateral", side == 1), ("medial", side == 0)):
        view = _view(mesh, from_right)
        vertex = _nearest(view, values if labels is None else labels)
        grey = np.full(len(vertex), GREY)
        if labels is None and mesh.sulci is not None:
            grey -= 0.07 * np.tanh(4 * np.sum(mesh.sulci[view.corners] * view.weights, axis=1))
        grey[np.isnan(values[vertex])] = UNMEASURED
        pixels = np.ones((*view.covered.shape, 3))
        pixels[view.covered] = scale.over(values[vertex], grey) * view.light[:, None]
        if labels is not None:
            pixels[_borders(view, labels[vertex])] *= 0.55
        title = f"{('Left', 'Right')[side]}, {name}"
        ends = ("P", "A") if from_right else ("A", "P")
        panels.append(Panel(pixels, np.ptp(mesh.points[:, 1:], axis=0), title, ends))
    return panels


def _nearest(view: _View, kinds: VoxelArray) -> Indices:
    """Each pixel's vertex. Corners of one kind pool their weights, which straightens borders."""
    kind, weights = kinds[view.corners], view.weights.copy()
    for shift in (1, 2):
        weights += (kind == np.roll(kind, shift, axis=1)) * np.roll(view.weights, shift, axis=1)
    return view.corners[np.arange(len(kind)), weights.argmax(axis=1)]


def _borders(view: _View, labels: VoxelArray) -> VoxelArray:
    regions = np.full(view.covered.shape, 0.5)
    regions[view.covered] = labels
    return (regions != np.roll(regions, 1, axis=0)) | (regions != np.roll(regions, 1, axis=1))


@lru_cache(maxsize=4)
def _view(mesh: Hemisphere, from_right: bool) -> _View:
    """The mesh in parallel projection, lit from the viewer's side."""
    toward = 1 if from_right else -1
    points = mesh.points[:, [1, 2, 0]] * [toward, 1, toward]
    points = (points - points.min(axis=0)) * PIXELS / np.ptp(points[:, :2], axis=0).max() + 1
    a, b, c = points[mesh.faces.T]
    normals = np.cross(b - a, c - a)
    # Files differ in which way their triangles wind. Outward normals enclose a positive volume.
    normals *= np.sign(np.sum(normals * a))
    front = mesh.faces[normals[:, 2] > 1e-9]
    triangle, x, y, weights = _rasterised(points[front, :2])
    corners = front[triangle]
    columns, rows = points[:, :2].max(axis=0).astype(int) + 2
    nearer = np.argsort(np.sum(points[corners, 2] * weights, axis=1))
    seen = np.full((rows, columns), -1)
    np.maximum.at(seen, (y[nearer], x[nearer]), np.arange(len(nearer)))
    shown = nearer[seen[seen >= 0]]
    smooth = np.zeros_like(points)
    np.add.at(smooth, mesh.faces, normals[:, None])
    facing = smooth[:, 2] / np.linalg.norm(smooth, axis=1).clip(1e-12)
    light = 0.62 + 0.42 * np.sum(facing[corners[shown]] * weights[shown], axis=1)
    return _View(seen >= 0, corners[shown], weights[shown], light)


def _rasterised(triangles: Array) -> tuple[Indices, Indices, Indices, Array]:
    """Each pixel inside each triangle: the triangle, x, y, and the barycentric weights."""
    low = np.ceil(triangles.min(axis=1)).astype(int)
    across, up = (np.floor(triangles.max(axis=1)).astype(int) + 1 - low).T
    counts = across * up
    triangle = np.repeat(np.arange(len(triangles)), counts)
    within = np.arange(len(triangle)) - (np.cumsum(counts) - counts)[triangle]
    y, x = np.divmod(within, across[triangle]) + low[triangle].T[::-1]
    inverse = np.linalg.inv(np.dstack([triangles, np.ones(triangles.shape[:2])]))
    weights = x[:, None] * inverse[triangle, 0] + y[:, None] * inverse[triangle, 1]
    weights += inverse[triangle, 2]
    inside = np.all(weights > -1e-9, axis=1)
    return triangle[inside], x[inside], y[inside], weights[inside]
