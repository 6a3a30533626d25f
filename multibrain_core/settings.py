"""Read a TOML file into a typed value, with errors that name the file and the key."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from multibrain_core.errors import InputError
from multibrain_core.values import Value

V = TypeVar("V", bound=Value)


def read_settings(path: Path, kind: type[V]) -> V:
    try:
        return kind.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, ValidationError) as error:
        raise InputError(f"{path}: {error}") from error
