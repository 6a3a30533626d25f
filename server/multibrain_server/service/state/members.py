"""The sites of a federation. An invitation binds one name to the first key that redeems it."""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_pem_public_key,
)

from multibrain_core.errors import InputError, listed
from multibrain_core.protocol.enrolment import Application, Endpoint, Invitation
from multibrain_core.system.files import folder_name
from multibrain_core.system.stored import Stored

INVITATION_LIFETIME = timedelta(days=14)
LONGEST_NAME = 60


class Member(Stored):
    """One invited site, and its public key once it has joined."""

    name: str
    token_digest: str
    expires: datetime
    """When the invitation lapses, if nobody has redeemed it."""
    key: str | None = None


@dataclass(frozen=True)
class Members:
    """The invited sites, each a file in the coordinator's folder."""

    folder: Path

    def all(self) -> dict[str, Member]:
        members = []
        for path in self.folder.glob("*.json"):
            with suppress(FileNotFoundError):  # removed this instant
                members.append(Member.load(path))
        return {member.name: member for member in sorted(members, key=lambda each: each.name)}

    def keys(self) -> dict[str, str]:
        """The names of the sites that have joined, by their public keys."""
        return {member.key: name for name, member in self.all().items() if member.key}

    def invite(self, name: str, coordinator: Endpoint, path: Path) -> None:
        """Write an invitation, which replaces any earlier one that the site has not redeemed."""
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable() and name == name.strip()):
            raise InputError(f"{name!r} is no site name; use 1 to {LONGEST_NAME} plain characters.")
        for other in self.all().values():
            if other.name.casefold() == name.casefold() and (other.key or other.name != name):
                raise InputError(
                    f"There is a site {other.name!r} already. Choose another name, or run "
                    "`multibrain coordinator remove` first."
                )
        if path.exists() and not (path.is_file() and any(Invitation.load_readable([path]))):
            raise InputError(f"{path} exists, and is no invitation; give another --out.")
        token = secrets.token_urlsafe(32)
        Invitation(site=name, coordinator=coordinator, token=token).save(path)
        expires = datetime.now(UTC) + INVITATION_LIFETIME
        Member(name=name, token_digest=_digest(token), expires=expires).save(self._path(name))

    def enrol(self, application: Application) -> None:
        """Redeem an invitation. The same key may do so again, in case the answer got lost."""
        member = self.all().get(application.site)
        if not (member and secrets.compare_digest(member.token_digest, _digest(application.token))):
            raise InputError("the invitation is unknown, replaced or withdrawn")
        key = _canonical(application.key)
        if member.key == key:
            return
        if member.key:
            raise InputError("the invitation has been used already")
        if datetime.now(UTC) > member.expires:
            raise InputError("the invitation has expired")
        if key in self.keys():
            raise InputError("another site has this key")
        member.replace(key=key).save(self._path(member.name))

    def remove(self, name: str) -> None:
        self._path(self.chosen([name])[0]).unlink()

    def chosen(self, names: list[str]) -> tuple[str, ...]:
        """These sites, or with no names every site that has been invited."""
        members = self.all()
        if not members:
            raise InputError("There are no sites; run `multibrain coordinator invite NAME`.")
        if unknown := [name for name in names if name not in members]:
            raise InputError(f"There is no site {listed(unknown)}; there are {listed(members)}.")
        return tuple(sorted(set(names or members)))

    def _path(self, name: str) -> Path:
        return self.folder / f"{folder_name(name)}.json"


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _canonical(text: str) -> str:
    """Flower looks a node up by the bytes of its key, so each key gets one spelling."""
    with suppress(ValueError, UnsupportedAlgorithm):
        key = load_pem_public_key(text.encode())
        if isinstance(key, EllipticCurvePublicKey):
            return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    raise InputError("the key is no elliptic-curve public key")
