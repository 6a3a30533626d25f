"""A site's share of the noise on a protected total, and when it may be the same as before.

Repeating noise is safe only if the whole total repeats: were one site's share to stay while
another's changed, subtraction would cancel it. So the noise is keyed by a context that all of the
total's sites share: who they are, the edition of each one's data, all that the coordinator has
told them but for blocks of voxels, and the request. The masks are keyed by it too. A coordinator
that tells two sites different things therefore gets masks that do not cancel.
"""

from hashlib import sha256, shake_256
from itertools import compress

import numpy as np
from scipy.special import ndtri

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.secret import Secret
from multibrain_core.protocol.messages import AnalysisStep, Planned, Request, Scaled, Update
from multibrain_core.values import Array


def edition(members: ContributingSet, secret: Secret) -> str:
    """A keyed digest of all that a site's shares depend on: its people and their values.

    It includes the target's name, so that it does not show whether two columns are equal.
    """
    study, records = members.study, members.records
    digest = sha256(repr((study.target, study.classes, members.subjects)).encode())
    for table in filter(None, (records, records.visits)):
        own = table.among(frozenset(members.subjects))
        scans = compress(table.scans.scans if table.scans else (), own)
        sizes = np.array([scan.size for scan in scans])
        for numbers in (table.y[own], table.features.to_numpy()[own], sizes):
            digest.update(np.asarray(numbers, float).tobytes())
        words = table.covariates[own].to_numpy().tolist(), table.scanner[own].tolist()
        digest.update(repr(words).encode())
    return secret.digest("edition", digest.digest())[:16].hex()


class Context:
    """A digest of all that a site has been told, as far as a protected total can depend on it."""

    def __init__(self, seed: int) -> None:
        self._seed, self._told = seed, sha256()

    def follow(self, update: Update) -> None:
        """Take in an update. Of a plan, the salts do not count: they are new in every run."""
        if isinstance(update, Planned):
            plan = update.plan
            peers = [plan.peers[site].replace(salt="") for site in plan.sites(plan.everyone)]
            self._told = sha256(repr((self._seed, plan.members(plan.everyone), peers)).encode())
        elif isinstance(update, Scaled | AnalysisStep):
            self._told.update(sha256(update.to_bytes()).digest())

    def of(self, request: Request) -> bytes:
        """The context of one request, wherever it stands in a round."""
        return sha256(self._told.digest() + request.replace(index=0).to_bytes()).digest()


def draw(key: bytes, count: int, deviation: float) -> Array:
    """Gaussian noise in whole steps, from a cryptographic stream.

    A whole number plus rounded noise is the rounding of that number plus the noise. So the result
    is as private as the Gaussian mechanism, and has no low bits that could tell more.
    """
    words = np.frombuffer(shake_256(key).digest(8 * count), "<u8")
    return np.rint(deviation * ndtri(((words >> 12) + 0.5) / 2**52))
