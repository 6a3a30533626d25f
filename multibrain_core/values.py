"""Typed, immutable values that travel and are stored as JSON plus one vector of numbers."""

from dataclasses import dataclass, field
from math import prod
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


@dataclass
class _Tape:
    """The arrays of one value, end to end."""

    pieces: list[NDArray[np.float64]] = field(default_factory=lambda: [np.empty(0)])
    length: int = 0

    def add(self, numbers: NDArray[np.float64]) -> int:
        self.pieces.append(numbers)
        self.length += len(numbers)
        return self.length - len(numbers)


def _write(array: NDArray[np.float64], info: SerializationInfo) -> dict[str, Any]:
    assert isinstance(info.context, _Tape), "values with arrays are serialised by Value.encode"
    return {"start": info.context.add(np.asarray(array, "<f8").ravel()), "shape": array.shape}


def _read(given: Any, info: ValidationInfo) -> NDArray[np.float64]:
    match given, info.context:
        case _, None:
            return np.asarray(given, dtype=np.float64)
        case {"start": int(start), "shape": [*shape]}, numbers if all(
            isinstance(size, int) and size >= 0 for size in (start, *shape)
        ):
            if not np.isfinite(array := numbers[start : start + prod(shape)]).all():
                raise ValueError("expected finite numbers")
            return array.reshape(shape)
    raise ValueError("expected the place and shape of an array")


def _write_voxels(array: NDArray[Any], info: SerializationInfo) -> dict[str, Any]:
    assert isinstance(info.context, _Tape), "values with arrays are serialised by Value.encode"
    content, spare = array.ravel().view(np.uint8), array.nbytes % 8
    start = info.context.add(content[: array.nbytes - spare].view("<f8"))
    if spare:
        info.context.add(np.pad(content[-spare:], (0, 8 - spare)).view("<f8"))
    return {"start": start, "shape": array.shape, "type": array.dtype.str}


def _read_voxels(given: Any, info: ValidationInfo) -> NDArray[Any]:
    match given, info.context:
        case np.ndarray(), None:
            return given
        case {"start": int(start), "shape": [*shape], "type": kind}, np.ndarray() as numbers if (
            kind in ("|b1", "<f4", "<i2", "<i4", "<i8")
            and all(isinstance(size, int) and size >= 0 for size in (start, *shape))
        ):
            return numbers[start:].view(kind)[: prod(shape)].reshape(shape)
    raise ValueError("expected the place, shape and type of an array")


Array = Annotated[NDArray[np.float64], PlainValidator(_read), PlainSerializer(_write)]

VoxelArray = Annotated[NDArray[Any], PlainValidator(_read_voxels), PlainSerializer(_write_voxels)]
"""An array about voxels. It keeps its narrower type, and is neither checked nor copied."""


class Value(BaseModel):
    """A record whose fields are checked when it is made or decoded. Unknown fields are errors."""

    # A field's alias is its spelling in stored files.
    model_config = ConfigDict(
        defer_build=True,  # Most commands use few of these classes.
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def encode(self) -> tuple[str, Array]:
        """JSON for the structure, and all arrays bit for bit in one vector."""
        tape = _Tape()
        return self.model_dump_json(context=tape), np.concatenate(tape.pieces)

    @classmethod
    def decode(cls, text: str, numbers: Array) -> Self:
        """Undo `encode`. Anything malformed, or an `Array` not finite, raises ValueError."""
        if numbers.dtype != np.float64 or numbers.ndim != 1:
            raise ValueError("expected a vector of numbers")
        return cls.model_validate_json(text, context=numbers)

    def to_bytes(self) -> bytes:
        """The JSON, spaces that align the numbers, a zero byte, and the numbers."""
        tape = _Tape()
        text = self.model_dump_json(context=tape).encode()
        ending = b"\0".rjust(8 - len(text) % 8)
        return b"".join([text, ending, *(piece.data for piece in tape.pieces)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        end = data.index(b"\0")
        return cls.decode(data[:end].decode(), np.frombuffer(data, "<f8", offset=end + 1))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)
