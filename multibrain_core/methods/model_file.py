"""A model with all that is needed to apply it offline, stored as a NumPy archive."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from json import dumps, loads
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from pydantic import Field

from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError
from multibrain_core.methods.fitted import Fitted
from multibrain_core.study.analysis_specs import ANALYSES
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


class StoredModel(Value):
    """What the file of any analysis's model holds: the study and columns that it belongs to."""

    study: Study
    space: Space
    sources: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {len(self.sources)} sites, to {self.study.purpose}>"

    def save(self, path: str | Path) -> None:
        """Write the archive whole."""
        write_whole(Path(path), self.archive())

    def archive(self) -> bytes:
        """The file's content. The same model always gives the same bytes."""
        header, numbers = self.encode()
        archive = BytesIO()
        # Compressing would save a twentieth of a basis, and take longer than fitting it.
        np.savez(archive, format=FORMAT, header=header, numbers=numbers)
        return archive.getvalue()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file as the model of its study's analysis, or raise `InputError`."""
        with _opened(path) as archive:
            analysis = _analysis(archive)
            kind = resolve_name(f"multibrain_core.{ANALYSES[analysis].model}")
            if not issubclass(kind, cls):
                raise InputError(f"{path} is a model of the analysis {analysis!r}; give another.")
            return kind.decode(str(archive["header"]), archive["numbers"])


class ModelFile(StoredModel):
    """The file of a prediction's model: one method's fit."""

    method: str
    fitted: Fitted
    adaptation: Adaptation | None = None
    """Set once the model has been adapted to a site, where it then stays."""


def analysis_of(path: Path) -> str:
    """The analysis that a model's file comes from."""
    with _opened(path) as archive:
        return _analysis(archive)


def _analysis(archive: Mapping[str, Any]) -> str:
    return Study.model_validate_json(dumps(loads(str(archive["header"]))["study"])).analysis


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if (found := int(archive["format"])) != FORMAT:
                raise InputError(
                    f"{path} has model format {found}, and this release reads format {FORMAT}; "
                    "upgrade MULTIBRAIN."
                )
            yield archive
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage shows as any error of zipfile, zlib or NumPy.
        raise InputError(
            f"{path} cannot be read as a MULTIBRAIN model; "
            "give one of the files in a study's models folder, or copy it from there again."
        ) from error
