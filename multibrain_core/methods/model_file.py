"""A model with all that is needed to apply it offline, stored as a NumPy archive."""

from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError
from multibrain_core.methods.fitted import Fitted
from multibrain_core.study.schema import Study
from multibrain_core.system.files import write_whole
from multibrain_core.values import Array, Value, VoxelArray

FORMAT = 1


class Adaptation(Value):
    """What a model has learned of one site: a fit for each scanner, and its typical values."""

    site: str
    typical: Array
    """The site's value for a missing cell in each column."""
    own: dict[str, float]
    """The same for the site's own features, in a study that uses those."""
    scanners: dict[str, Fitted]
    voxels: dict[str, VoxelArray] = Field(default_factory=dict)
    """For `combat` on images, each scanner's (γ, δ) at every voxel."""


class ModelFile(Value):
    """The content of a model's file: the fit, and the study and columns that it belongs to."""

    method: str
    study: Study
    space: Space
    sources: tuple[str, ...]
    fitted: Fitted
    adaptation: Adaptation | None = None
    """Set once the model has been adapted to a site, where it then stays."""

    def save(self, path: Path) -> None:
        """Write the archive whole."""
        write_whole(path, self.archive())

    def archive(self) -> bytes:
        """The file's content. The same model always gives the same bytes."""
        header, numbers = self.encode()
        archive = BytesIO()
        np.savez_compressed(archive, format=FORMAT, header=header, numbers=numbers)
        return archive.getvalue()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a model's file, or raise `InputError` if it is none that this release reads."""
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                if (found := int(archive["format"])) != FORMAT:
                    raise InputError(
                        f"{path} has model format {found}, and this release reads format {FORMAT}; "
                        "upgrade MULTIBRAIN."
                    )
                return cls.decode(str(archive["header"]), archive["numbers"])
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Damage shows as any error of zipfile, zlib or NumPy.
            raise InputError(
                f"{path} cannot be read as a MULTIBRAIN model; "
                "give one of the files in a study's models folder, or copy it from there again."
            ) from error
