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


def _write(array: NDArray[np.float64], info: SerializationInfo) -> dict[str, Any]:
    tape = info.context
    assert isinstance(tape, _Tape), "values with arrays are serialised by Value.encode"
    place = {"start": tape.length, "shape": array.shape}
    tape.pieces.append(array.ravel())
    tape.length += array.size
    return place


def _read(given: Any, info: ValidationInfo) -> NDArray[np.float64]:
    match given, info.context:
        case _, None:
            return np.asarray(given, dtype=np.float64)
        case {"start": int(start), "shape": [*shape]}, numbers if all(
            isinstance(size, int) and size >= 0 for size in (start, *shape)
        ):
            return numbers[start : start + prod(shape)].reshape(shape)
    raise ValueError("expected the place and shape of an array")


Array = Annotated[NDArray[np.float64], PlainValidator(_read), PlainSerializer(_write)]


class Value(BaseModel):
    """A record whose fields are checked when it is made or decoded. Unknown fields are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def encode(self) -> tuple[str, Array]:
        """JSON for the structure, and all arrays bit for bit in one vector."""
        tape = _Tape()
        return self.model_dump_json(context=tape), np.concatenate(tape.pieces)

    @classmethod
    def decode(cls, text: str, numbers: Array) -> Self:
        """Undo `encode`. Anything malformed or not finite raises ValueError."""
        if numbers.dtype != np.float64 or numbers.ndim != 1 or not np.isfinite(numbers).all():
            raise ValueError("expected a vector of finite numbers")
        return cls.model_validate_json(text, context=numbers)

    def to_bytes(self) -> bytes:
        """The JSON, a zero byte, and the numbers."""
        text, numbers = self.encode()
        return b"\0".join([text.encode(), numbers.astype("<f8", copy=False).tobytes()])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        text, _, numbers = data.partition(b"\0")
        return cls.decode(text.decode(), np.frombuffer(numbers, dtype="<f8"))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)
