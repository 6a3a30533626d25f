"""What a coordinator and a site exchange ahead of a study's rounds: who is who, and consent."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from multibrain_core.errors import InputError
from multibrain_core.files import write_private
from multibrain_core.study import Study
from multibrain_core.values import Value

JOIN_PATH = "/v1/multibrain/join"
GREETING_TYPE = "query.greeting"
OFFER_TYPE = "query.offer"


class Stored(Value):
    """A value that is kept as a JSON file, private to its owner."""

    format: Literal[1] = 1

    def save(self, path: Path) -> None:
        write_private(path, self.model_dump_json(indent=2).encode())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            kind = cls.__name__.lower()
            raise InputError(f"{path} is no {kind} file of this version of MULTIBRAIN.") from error

    @classmethod
    def load_readable(cls, paths: Iterable[Path]) -> Iterator[Self]:
        """Pass over files that are missing, or that another version left behind."""
        for path in sorted(paths):
            with suppress(FileNotFoundError, InputError):
                yield cls.load(path)


class Endpoint(Stored):
    """Where the coordinator is, and the one certificate that it may show."""

    host: str
    port: int = Field(ge=1, le=65535)
    certificate: str

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Invitation(Stored):
    site: str
    coordinator: Endpoint
    token: str = Field(repr=False)
    """Enrols one key under the site's name."""


class Application(Value):
    """What a site sends to `JOIN_PATH`."""

    site: str
    token: str = Field(repr=False)
    key: str
    """The public key that its requests will be signed with, as PEM."""


class Greeting(Value):
    """A site's first words. Every version must read them, so these fields never change."""

    site: str
    version: str
    key: str
    """Its public masking key."""


class Offer(Stored):
    """What a site's operator approves: this study, with these sites under these masking keys."""

    study: Study
    keys: dict[str, str]


class Consent(Value):
    approved: bool


def study_id(study: Study) -> str:
    """A short name for a study, the same at the coordinator and at every site.

    Stored jobs and approvals are filed under it, so a release that adds a key must not change it.
    """
    return sha256(study.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]


def fingerprint(key: str) -> str:
    """A key or certificate in a form that two people can compare over the telephone."""
    return sha256(key.encode()).digest()[:16].hex(" ", 2)
