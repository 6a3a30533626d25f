"""Read a study file, with the mask, atlas and anatomy that it names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from multibrain_core.errors import InputError, within
from multibrain_core.images.anatomy import Anatomy, label_names, parse_names, read_mesh
from multibrain_core.images.formats.image import ReadOptions
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.mask_atlas import LABEL, Template
from multibrain_core.images.read import file_and_map, maps_of, open_image, several_maps
from multibrain_core.study.schema import AnatomyFiles, Study
from multibrain_core.study.toml import read_settings
from multibrain_core.system.text import read_text

MOST_REGIONS = 10_000
MOST_NAMES_BYTES = 10**7


def read_study(path: Path) -> Study:
    """The study in a TOML file, with the content of the files that it names in their place."""
    return with_files(read_settings(path, Study), path.parent, str(path))


def with_files(study: Study, folder: Path, place: str) -> Study:
    """The study with the content of the files that it names from `folder`. Errors name `place`."""
    for key in ("mask", "atlas"):
        if (names := getattr(study, key)) is not None and not isinstance(names, Template):
            with within(f"{place}, {key!r}"):
                study = study.replace(**{key: _template(key, folder, names)})
    if isinstance(study.anatomy, AnatomyFiles):
        with within(f"{place}, [anatomy]"):
            study = study.replace(anatomy=_anatomy(study.anatomy, folder))
    return study


@contextmanager
def _file(folder: Path, name: str) -> Iterator[Path]:
    """A file that the study names. Errors in reading it get its name."""
    file = folder / name.replace("\\", "/")
    with within(file.name):
        if not file.is_file():
            raise InputError("there is no such file; give its path from the study's folder.")
        yield file


def _anatomy(files: AnatomyFiles, folder: Path) -> Anatomy:
    meshes = []
    for name in files.mesh or ():
        with _file(folder, name) as file:
            meshes.append(read_mesh(file))
    if not files.labels:
        if files.names:
            raise InputError("'names' are those of regions; give the regions too, as 'labels'.")
        return Anatomy(meshes=tuple(meshes))
    labels = _template("labels", folder, files.labels)
    sizes = [grid.size for grid in labels.geometry.grids if not grid.affine]
    if sizes and len(labels.geometry.grids) != 2:
        raise InputError("'labels' must be one volume, or a left and a right hemisphere.")
    if sizes and meshes and sizes != [mesh.vertices for mesh in meshes]:
        raise InputError(
            "'labels' and 'mesh' differ in their vertices; give those of one template."
        )
    names = dict(labels.regions)
    for sign, name in zip((1, -1), files.labels, strict=False):
        with _file(folder, files.names or file_and_map(name)[0]) as file:
            inside = label_names(file) if file.suffix == ".gii" else {}
            own = parse_names(read_text(file, MOST_NAMES_BYTES)) if files.names else inside
        names |= {sign * number: region for number, region in own.items()}
    return Anatomy(regions=labels.replace(regions=names), meshes=tuple(meshes))


def _template(key: str, folder: Path, names: tuple[str, ...]) -> Template:
    grids, pieces, regions = [], [], dict[int, str]()
    for sign, (name, wanted) in zip((1, -1), map(file_and_map, names), strict=False):
        with _file(folder, name) as file:
            image = open_image(file, ReadOptions(map=wanted))
            if image.count > 1:
                raise InputError(f"{several_maps(image.count, image.names)}.")
            pieces.append(np.nan_to_num(maps_of(file, image)[0]))
        grids.append(image.grid)
        regions |= {sign * number: own for number, own in enumerate(image.regions, start=1)}
    labels = _inside(np.concatenate(pieces)) if key == "mask" else _regions(pieces)
    if not labels.any():
        raise InputError("it is zero everywhere; give another.")
    return Template.of(key, Geometry(grids=tuple(grids)), labels).replace(regions=regions)


def _inside(values: np.ndarray) -> np.ndarray:
    if np.any(np.abs(values - values.round()) > 1e-3):
        raise InputError("it holds fractions; threshold it, so that it is 0 outside and 1 inside.")
    return values.round() != 0


def _regions(pieces: list[np.ndarray]) -> np.ndarray:
    """Two hemispheres often use the same numbers, so the right one's become negative."""
    left, *right = (piece.astype(float).clip(0) for piece in pieces)
    values = np.concatenate([left, *(-piece for piece in right)])
    labels = values.round()
    whole = np.all(np.abs(values - labels) < 1e-3) and np.abs(labels).max() <= np.iinfo(LABEL).max
    if not whole or len(np.unique(labels)) > MOST_REGIONS:
        raise InputError(
            f"it must hold a whole number for each of at most {MOST_REGIONS:,} regions; "
            "resample it by nearest neighbour."
        )
    return labels
