"""Rule 3: pairwise masks that cancel in the total, so that only the total can be read.

Two sites agree on a key by X25519, and HKDF binds it to the salts that both drew for this run.
AES in counter mode then gives both the same stream for each request, which one adds and the other
subtracts. The counter starts from the round's and the request's number, and a site answers each
round once, so no mask is used twice.
"""

from hashlib import sha256

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from multibrain_core.federation.plan import Peer
from multibrain_core.privacy import fixed_point
from multibrain_core.values import Array, VoxelArray

NEIGHBOURS = 2
"""A site masks with this many on each side, in a ring, so its work does not grow with the ring."""

BLOCK = 2**15
"""Numbers masked at a time."""
ZEROS = memoryview(bytes(2**19))


def neighbours(site: str, ring: list[str]) -> set[str]:
    """The sites with which this one shares a mask."""
    place = ring.index(site)
    return {ring[(place + step) % len(ring)] for step in range(-NEIGHBOURS, NEIGHBOURS + 1)} - {
        site
    }


class SecureAggregation:
    """One site's masks for one run."""

    def __init__(self, site: str, key: X25519PrivateKey, peers: dict[str, Peer]) -> None:
        self._site, self._key, self._peers = site, key, peers
        self._ciphers: dict[str, CipherContext] = {}
        self._keys: dict[tuple[str, bytes], algorithms.AES] = {}

    def apply(self, numbers: Array, ring: list[str], label: bytes) -> Array:
        """Mask this site's term of a total over `ring`. No two totals may share a `label`."""
        streams = self._streams(ring, label)
        masked = np.empty((fixed_point.LIMBS, len(numbers)))
        for first in range(0, len(numbers), BLOCK):
            limbs = fixed_point.encode(numbers[first : first + BLOCK])
            for other, stream in streams.items():
                noise = np.frombuffer(stream.update(bytes(limbs.nbytes)), dtype="<i8")
                mask = noise.reshape(limbs.shape) & fixed_point.LIMB_MASK
                limbs += mask if self._site < other else -mask
            masked[:, first : first + BLOCK] = fixed_point.carry(limbs)
        return masked

    def apply_to_words(self, words: VoxelArray, ring: list[str], label: bytes) -> None:
        """The same for machine words, in place."""
        flat, noise = words.reshape(-1), np.empty(len(ZEROS) + 16, np.uint8)
        mask = noise[: len(ZEROS)].view(words.dtype)
        # GCM's key stream is that of counter mode, and OpenSSL makes it twice as fast.
        mode = modes.GCM(sha256(label).digest()[:12])
        streams = {
            other: Cipher(self._agreed(other, b"words"), mode).encryptor()
            for other in neighbours(self._site, ring)
        }
        for first in range(0, len(flat), len(mask)):
            block = flat[first : first + len(mask)]
            for other, stream in streams.items():
                stream.update_into(ZEROS[: block.nbytes], noise.data)
                combine = np.add if self._site < other else np.subtract
                combine(block, mask[: len(block)], out=block)

    def _streams(self, ring: list[str], label: bytes) -> dict[str, CipherContext]:
        streams = {other: self._cipher(other) for other in neighbours(self._site, ring)}
        for stream in streams.values():
            # Twelve bytes name the stream, and the last four count up to 64 GB of it.
            stream.reset_nonce(sha256(label).digest()[:12] + bytes(4))
        return streams

    def _cipher(self, other: str) -> CipherContext:
        if other not in self._ciphers:
            key = self._agreed(other, b"masks")
            self._ciphers[other] = Cipher(key, modes.CTR(bytes(16))).encryptor()
        return self._ciphers[other]

    def _agreed(self, other: str, purpose: bytes) -> algorithms.AES:
        if (other, purpose) not in self._keys:
            public = X25519PublicKey.from_public_bytes(bytes.fromhex(self._peers[other].key))
            salt = "/".join(self._peers[site].salt for site in sorted([self._site, other]))
            derive = HKDF(
                SHA256(), length=32, salt=salt.encode(), info=b"multibrain %b 1" % purpose
            )
            self._keys[other, purpose] = algorithms.AES(derive.derive(self._key.exchange(public)))
        return self._keys[other, purpose]
