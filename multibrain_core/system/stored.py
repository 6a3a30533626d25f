"""Small records that are kept as versioned JSON files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from multibrain_core.errors import InputError
from multibrain_core.system.files import write_private
from multibrain_core.values import Value


class Stored(Value):
    """A value that is kept as a JSON file, private to its owner."""

    format: Literal[1] = 1

    def save(self, path: Path) -> None:
        """Write this record whole, readable by its owner alone."""
        write_private(path, self.model_dump_json(indent=2).encode())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record, or raise `InputError` if the file holds no such record."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            kind = cls.__name__.lower()
            raise InputError(f"{path} is no {kind} file of this version of MULTIBRAIN.") from error

    @classmethod
    def load_readable(cls, paths: Iterable[Path]) -> Iterator[Self]:
        """The records in these files, without any that are missing or of another version."""
        for path in sorted(paths):
            with suppress(FileNotFoundError, InputError):
                yield cls.load(path)
