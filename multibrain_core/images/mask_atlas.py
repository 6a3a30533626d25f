"""A study's mask or atlas. It travels inside the study, so that every site has the same."""

import zlib
from base64 import b64decode, b64encode
from typing import Self

import numpy as np
from pydantic import Field

from multibrain_core.errors import InputError
from multibrain_core.images.geometry import COMMON_SPACE, Geometry
from multibrain_core.values import Value, VoxelArray

LABEL = np.dtype("<i4")


class Template(Value):
    """A mask or an atlas: a label for each voxel of a geometry."""

    name: str
    geometry: Geometry
    packed: str
    """A whole number for each voxel, deflated, in base 64."""
    regions: dict[int, str] = Field(default_factory=dict)
    """The names of an atlas's labels, if its files give them."""

    @classmethod
    def of(cls, name: str, geometry: Geometry, labels: VoxelArray) -> Self:
        """The template with these labels, packed."""
        packed = b64encode(zlib.compress(labels.astype(LABEL).tobytes())).decode()
        return cls(name=name, geometry=geometry, packed=packed)

    def over(self, geometry: Geometry) -> VoxelArray:
        """Its labels, in the order of these images' voxels."""
        most = self.geometry.size * LABEL.itemsize
        labels = np.frombuffer(zlib.decompressobj().decompress(b64decode(self.packed), most), LABEL)
        try:
            return self.geometry.carry(labels, geometry)
        except InputError as error:
            raise InputError(
                f"the study's {self.name} does not fit the images: {error}; {COMMON_SPACE}."
            ) from error
