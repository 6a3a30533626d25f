"""Draw a map, or a value for each region, on the brain."""

from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from multibrain_core.brain import placing, standard
from multibrain_core.brain.canvas import Scale, sheet
from multibrain_core.brain.cortex import views
from multibrain_core.brain.shapes import Parcellation
from multibrain_core.brain.slices import peak_places, slices
from multibrain_core.images.geometry import Geometry
from multibrain_core.study.schema import Study
from multibrain_core.values import VoxelArray

MOST_MEASURES = 8


class Picture(NamedTuple):
    """One picture of the brain."""

    png: bytes
    measure: str = ""
    """For regions, what their columns measure, such as "thickness"."""
    path: str = ""
    """Its file in the output, once it has one."""

    @property
    def source(self) -> str:
        """What a page's <img> takes as its `src`."""
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


class Drawing(NamedTuple):
    """The pictures that could be drawn, and a sentence on anything that could not."""

    pictures: tuple[Picture, ...] = ()
    note: str = ""


def draw_map(
    values: VoxelArray,
    geometry: Geometry,
    study: Study,
    quantity: str,
    threshold: float,
    background: VoxelArray | None = None,
    reach: float = 0,
) -> Drawing:
    """Slices of a volume through its peaks, or views of a surface. At most one picture.

    Values whose size reaches `threshold` are coloured, and `quantity` labels the colour bar. A
    volume lies over `background`, such as the mean image. The arrays may be mapped from disk.
    """
    scale = Scale.of(values, quantity, threshold, reach)
    if placing.is_volume(geometry):
        behind = values != 0 if background is None else background
        [grid] = geometry.grids
        rows = slices(values, grid, scale, behind, peak_places(values, grid, threshold))
        return Drawing((Picture(sheet(rows, scale)),))
    if geometry.grids[0].parcels:
        return Drawing(note="Parcels and their connections are not drawn; the maps are tables.")
    if not (png := _surface(values, geometry, study, scale)):
        told = len(geometry.grids) == 2 or geometry.parts
        side = "" if told else " A file of one hemisphere needs lh or rh in its name."
        return Drawing(note=f"To draw these surfaces, {_remedy('their `mesh`')}.{side}")
    meshes = [side.mesh for side in placing.sides(values, geometry, study) if side.mesh]
    drawn = sum(len(mesh.points) for mesh in meshes)
    note = f"Only {drawn:,} of the {len(values):,} values are drawn: a cluster may be missed."
    return Drawing((Picture(png),), note if drawn < len(values) else "")


def draw_regions(
    values: Mapping[str, float], study: Study, quantity: str, threshold: float, reach: float = 0
) -> Drawing:
    """A picture for each measure among these columns, all on one colour scale.

    A region is grey if its value is below `threshold` in size, and white if it has none.
    """
    rest = {column: value for column, value in values.items() if np.isfinite(value)}
    placed: list[tuple[Parcellation, str, dict[int, float]]] = []
    for regions in placing.for_columns(study):
        for measure, numbers in regions.place(rest).items():
            if len(placed) < MOST_MEASURES:
                placed.append((regions, measure, {n: rest.pop(c) for c, n in numbers.items()}))
        if not rest:
            break
    shown = np.array([value for *_, numbered in placed for value in numbered.values()], np.float32)
    scale = Scale.of(shown, quantity, threshold, reach)
    pictures = []
    for regions, measure, numbered in placed:
        if not (png := _regions(regions, numbered, study, scale)):
            return Drawing(note=f"To draw these regions, {_remedy('their `mesh`')}.")
        deep = regions.standard and placing.is_volume(regions.geometry)
        pictures.append(Picture(png, f"subcortical {measure or 'volume'}" if deep else measure))
    if not rest:
        return Drawing(tuple(pictures))
    if not pictures:
        return Drawing(note=f"To draw these features, {_remedy('their `labels`')}.")
    note = f"Not drawn: {len(rest):,} of {len(values):,} features, such as {next(iter(rest))}."
    return Drawing(tuple(pictures), note)


def _regions(regions: Parcellation, values: dict[int, float], study: Study, scale: Scale) -> bytes:
    painted, geometry = regions.paint(values), regions.geometry
    if not placing.is_volume(geometry):
        study = study.replace(anatomy=None) if regions.standard else study
        return _surface(painted, geometry, study, scale, regions.labels)
    labels = regions.labels
    # Neighbouring regions get different greys.
    behind = standard.mni152() if regions.standard else (labels != 0) * (1 + labels % 5)
    shown = [n for n, value in values.items() if value and abs(value) >= scale.threshold]
    places = map(regions.centre, sorted(shown, key=lambda number: -abs(values[number])))
    return sheet(slices(painted, geometry.grids[0], scale, behind, places), scale)


def _surface(
    values: VoxelArray,
    geometry: Geometry,
    study: Study,
    scale: Scale,
    labels: VoxelArray | None = None,
) -> bytes:
    """The hemispheres side by side, or nothing without their meshes."""
    borders = geometry.split(labels) if labels is not None else [None, None]
    columns = [
        views(side.number, side.mesh, side.values, scale, within)
        for side, within in zip(placing.sides(values, geometry, study), borders, strict=False)
        if side.mesh
    ]
    rows = list(zip(*columns, strict=True)) if len(columns) == 2 else columns
    return sheet(rows, scale) if rows else b""


def _remedy(files: str) -> str:
    own = f"name {files} under `[anatomy]` in the study"
    if standard.installed():
        return own
    return f"{standard.INSTALL}, which has fsaverage and the Desikan regions, or {own}"
