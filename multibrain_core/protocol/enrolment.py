"""What a coordinator and a site exchange ahead of a study's rounds: who is who, and consent."""

from hashlib import sha256

from pydantic import Field

from multibrain_core.study.schema import Study
from multibrain_core.system.stored import Stored
from multibrain_core.values import Value

JOIN_PATH = "/v1/multibrain/join"
GREETING_TYPE = "query.greeting"
OFFER_TYPE = "query.offer"


class Endpoint(Stored):
    """Where the coordinator is, and the one certificate that it may show."""

    host: str
    port: int = Field(ge=1, le=65535)
    certificate: str

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Invitation(Stored):
    """The file with which one site can join a coordinator, once."""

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
    """A site's answer to an offered study: whether its operator has approved it."""

    approved: bool


def study_id(study: Study) -> str:
    """A short name for a study, the same at the coordinator and at every site.

    Stored jobs and approvals are filed under it, so a release that adds a key must not change it.
    Studies were exact before they could be protected, and so it is a protected one that is marked.
    """
    text = study.model_dump_json(exclude_defaults=True, exclude={"release"})
    return sha256((f"{text} protected" if study.protected else text).encode()).hexdigest()[:12]


def study_name(study: Study) -> str:
    """A study's title or target, and its short name."""
    return f"{study.title[:40] or study.target or study.analysis}, {study_id(study)}"


def fingerprint(key: str) -> str:
    """A key or certificate in a form that two people can compare over the telephone."""
    return sha256(key.encode()).digest()[:16].hex(" ", 2)
