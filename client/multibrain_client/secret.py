"""A site's lasting secret, and the three things that derive from it."""

import hmac
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from multibrain_core.values import Array


@dataclass(frozen=True)
class Secret:
    material: bytes = field(repr=False)

    @classmethod
    def kept_in(cls, path: Path) -> Self:
        """The secret in this file, which is made on first use and is private to its owner."""
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(
                os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb"
            ) as file:
                file.write(secrets.token_bytes(32))
        return cls(path.read_bytes())

    def digest(self, purpose: str, data: bytes = b"") -> bytes:
        """A keyed digest: nobody else can test a guess against it."""
        return hmac.digest(self.material, purpose.encode() + b"\0" + data, "sha256")

    @property
    def masking_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.digest("masking key"))

    @property
    def public_key(self) -> str:
        return self.masking_key.public_key().public_bytes_raw().hex()

    def normals(self, subjects: Iterable[str], count: int) -> Array:
        """Each subject's sketch coefficients. Fresh ones on each rerun would add up to the rows."""
        seeds = (int.from_bytes(self.digest("sketch", subject.encode())) for subject in subjects)
        return np.array([np.random.default_rng(seed).standard_normal(count) for seed in seeds])
