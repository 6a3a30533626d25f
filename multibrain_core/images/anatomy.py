"""The regions and meshes that a study names for its pictures. They take no part in any fit."""

import re
import zlib
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel import freesurfer

from multibrain_core.errors import InputError
from multibrain_core.images.mask_atlas import Template
from multibrain_core.images.read import undamaged
from multibrain_core.values import Array, Indices, Value

MOST_VERTICES = 200_000
"""Of a hemisphere. fsaverage has 163,842."""

_WORD = np.dtype("<i4")
_STEPS = 100
"""To a millimetre, in a packed mesh."""
_NAMED = re.compile(r'^ *(\d+)(?:[\t,;] *"?([^\t,;"\r\n]+)| +(\S+))', re.MULTILINE)


class Mesh(Value):
    """The triangles of one hemisphere."""

    vertices: int
    packed: str
    """The vertices' coordinates and then the triangles' corners, deflated, in base 64."""

    @classmethod
    def of(cls, points: Array, faces: Indices) -> Self:
        """The mesh with these (vertices, 3) millimetres and (triangles, 3) corners."""
        words = np.vstack([np.round(points * _STEPS), faces]).astype(_WORD)
        return cls(vertices=len(points), packed=b64encode(zlib.compress(words.tobytes())).decode())

    def unpack(self) -> tuple[Array, Indices]:
        """The vertices in millimetres, and the triangles."""
        most = 3 * MOST_VERTICES * 3 * _WORD.itemsize
        content = zlib.decompressobj().decompress(b64decode(self.packed), most)
        words = np.frombuffer(content, _WORD).reshape(-1, 3)
        return words[: self.vertices] / _STEPS, words[self.vertices :].astype(np.intp)


class Anatomy(Value):
    """The content of a study's `[anatomy]` files."""

    regions: Template | None = None
    meshes: tuple[Mesh, ...] = ()
    """The left and the right hemisphere."""


def read_mesh(path: Path) -> Mesh:
    """A hemisphere's surface, from GIFTI or from FreeSurfer's own format."""
    with undamaged():
        if path.suffix == ".gii":
            image: Any = nib.load(path)
            points, faces = image.agg_data(("pointset", "triangle"))
        else:
            points, faces = freesurfer.read_geometry(path)
    triangles = np.shape(points)[1:] == np.shape(faces)[1:] == (3,) and len(faces) > 0
    if not triangles or faces.min() < 0 or faces.max() >= len(points):
        raise InputError("it is no mesh; give a surface such as lh.inflated or a .surf.gii.")
    if len(points) > MOST_VERTICES or len(faces) > 2 * MOST_VERTICES:
        raise InputError(f"it has over {MOST_VERTICES:,} vertices; give a template's surface.")
    if not np.all(np.abs(points) < 1000) or not np.all(np.ptp(points, axis=0) > 1):
        raise InputError("it is flat or not in millimetres; give an inflated or pial surface.")
    return Mesh.of(points, faces)


def label_names(path: Path) -> dict[int, str]:
    """The names of the regions in a GIFTI file's label table."""
    image: Any = nib.load(path)
    return {key: name for key, name in image.labeltable.get_labels_as_dict().items() if name}


def parse_names(text: str) -> dict[int, str]:
    """Regions' names from lines that start with a number and a name, as in BIDS or FreeSurfer."""
    names = {int(number): (cell or word).strip() for number, cell, word in _NAMED.findall(text)}
    if not names:
        raise InputError("it names no region; start each line with a number and then a name.")
    return names
