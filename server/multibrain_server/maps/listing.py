"""A map's entry in the results: its files, and any picture."""

from pathlib import Path

from multibrain_core.brain.pictures import Drawing
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.write import file_names
from multibrain_core.system.files import write_whole
from multibrain_server.results import BrainMap

MAPS = "maps"
"""The folder in a study's output."""


def listed_map(name: str, geometry: Geometry) -> BrainMap:
    """The entry of the map with this name."""
    return BrainMap(kind=name, files=tuple(f"{MAPS}/{file}" for file in file_names(name, geometry)))


def with_picture(
    entry: BrainMap, folder: Path, name: str, drawing: Drawing, threshold: float
) -> BrainMap:
    """Write a map's picture below `folder`, if it could be drawn, and add that to its entry."""
    entry = entry.replace(note=drawing.note)
    for picture in drawing.pictures:
        write_whole(folder / (path := f"{MAPS}/{name}.png"), picture.png)
        entry = entry.replace(picture=path, threshold=float(threshold))
    return entry
