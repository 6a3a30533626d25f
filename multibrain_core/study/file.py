"""Read a study file, with the mask or atlas that it names."""

from pathlib import Path

import numpy as np

from multibrain_core.errors import InputError, within
from multibrain_core.images.formats.image import ReadOptions
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.mask_atlas import LABEL, Template
from multibrain_core.images.read import file_and_map, maps_of, open_image, several_maps
from multibrain_core.study.schema import Study
from multibrain_core.study.toml import read_settings

MOST_REGIONS = 10_000


def read_study(path: Path) -> Study:
    """The study in a TOML file, with the content of its mask or atlas in place of their names."""
    study = read_settings(path, Study)
    for key in ("mask", "atlas"):
        if (names := getattr(study, key)) is not None and not isinstance(names, Template):
            with within(f"{path}, {key!r}"):
                study = study.replace(**{key: _template(key, path.parent, names)})
    return study


def _template(key: str, folder: Path, names: tuple[str, ...]) -> Template:
    grids, pieces, regions = [], [], dict[int, str]()
    for sign, (name, wanted) in zip((1, -1), map(file_and_map, names), strict=False):
        file = folder / name.replace("\\", "/")
        with within(file.name):
            if not file.is_file():
                raise InputError("there is no such file; give its path from the study's folder.")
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
