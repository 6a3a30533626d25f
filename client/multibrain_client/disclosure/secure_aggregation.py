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

BLOCK = 2**17
"""Words masked at a time, which stay in the processor's cache."""
ZEROS = memoryview(bytes(8 * BLOCK))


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

    def apply(self, numbers: Array, ring: list[str], label: bytes) -> Array:
        """Mask this site's term of a total over `ring`. No two totals may share a `label`."""
        limbs = fixed_point.encode(numbers)
        self.apply_to_words(limbs, ring, label, fixed_point.LIMB_MASK)
        return fixed_point.carry(limbs).astype(float)

    def apply_to_words(
        self, words: VoxelArray, ring: list[str], label: bytes, bits: int | None = None
    ) -> None:
        """The same in place for machine words, or for those of their `bits` that are set."""
        flat = words.reshape(-1, copy=False)
        noise = np.empty(min(len(flat), BLOCK) + 4, flat.dtype)  # The cipher wants 15 bytes spare.
        # Twelve bytes name the stream, and the last four count up to 64 GB of it.
        nonce, buffer = sha256(label).digest()[:12] + bytes(4), noise.data.cast("B")
        streams = {other: self._cipher(other) for other in neighbours(self._site, ring)}
        for stream in streams.values():
            stream.reset_nonce(nonce)
        for first in range(0, len(flat), BLOCK):
            block = flat[first : first + BLOCK]
            mask = noise[: len(block)]
            for other, stream in streams.items():
                stream.update_into(ZEROS[: block.nbytes], buffer)
                if bits:
                    mask &= bits
                (np.add if self._site < other else np.subtract)(block, mask, out=block)

    def _cipher(self, other: str) -> CipherContext:
        if other not in self._ciphers:
            public = X25519PublicKey.from_public_bytes(bytes.fromhex(self._peers[other].key))
            salt = "/".join(self._peers[site].salt for site in sorted([self._site, other]))
            derive = HKDF(SHA256(), length=32, salt=salt.encode(), info=b"multibrain masks 1")
            key = algorithms.AES(derive.derive(self._key.exchange(public)))
            self._ciphers[other] = Cipher(key, modes.CTR(bytes(16))).encryptor()
        return self._ciphers[other]
