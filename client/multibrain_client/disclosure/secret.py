"""A site's lasting secret, and the three things that derive from it."""

import hmac
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from multibrain_core.errors import InputError
from multibrain_core.numerics.normals import normals
from multibrain_core.system.files import write_private
from multibrain_core.values import Array

SECRET_BYTES = 32


@dataclass(frozen=True)
class Secret:
    """The random bytes from which a site's keys, digests and sketches derive."""

    material: bytes = field(repr=False)

    @classmethod
    def kept_in(cls, path: Path) -> Self:
        """The secret in this file, which is made on first use and is private to its owner."""
        if not path.exists():
            write_private(path, secrets.token_bytes(SECRET_BYTES))
        if len(material := path.read_bytes()) != SECRET_BYTES:
            raise InputError(f"{path} is damaged; restore it from a backup.")
        return cls(material)

    def digest(self, purpose: str, data: bytes = b"") -> bytes:
        """A keyed digest: nobody else can test a guess against it."""
        return hmac.digest(self.material, purpose.encode() + b"\0" + data, "sha256")

    @property
    def aggregation_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.digest("masking key"))

    @property
    def public_key(self) -> str:
        return self.aggregation_key.public_key().public_bytes_raw().hex()

    def normals(self, subjects: Iterable[str], count: int) -> Array:
        """Each subject's sketch coefficients. Fresh ones on each rerun would add up to the rows."""
        seeds = (int.from_bytes(self.digest("sketch", subject.encode())) for subject in subjects)
        return np.array([normals(seed, count) for seed in seeds])
