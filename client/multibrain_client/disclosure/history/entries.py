"""The kinds of line in a ledger. They stay at the site, and decide nothing."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from multibrain_client.disclosure.history.exposure import Exposure
from multibrain_client.disclosure.history.pins import Pin
from multibrain_core.federation.roster import Part
from multibrain_core.protocol.census import Census
from multibrain_core.study.schema import Study
from multibrain_core.values import Value


class _Entry(Value):
    format: Literal[1, 2] = 2
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Opened(_Entry):
    """A study began, and the site gave its census."""

    entry: Literal["opened"] = "opened"
    study: Study
    people: int
    labelled: bool
    census: Census | None = None
    """As it left. Format 1 did not keep it."""


class Grouped(_Entry):
    """The site groups of a study, once they were settled."""

    entry: Literal["grouped"] = "grouped"
    parts: tuple[Part, ...]
    study: str = ""
    serial: int = 0
    columns: int = 0
    """Format 1 kept the parts alone."""


class Audited(_Entry):
    """Totals were about to leave with this footprint, which later studies are held against."""

    entry: Literal["audited"] = "audited"
    study: str
    footprint: str


class Drawn(_Entry):
    """The gradient vectors a person that a study may draw, and once it has ended, did."""

    entry: Literal["drawn"] = "drawn"
    study: str
    run: str
    """A keyed digest of all that decides its gradients. A repeat draws nothing more."""
    people: str
    """Their footprint."""
    vectors: float


class Waiting(_Entry):
    """What no study waits for, but the operator may accept: a site group, or more gradients."""

    entry: Literal["waiting"] = "waiting"
    exposures: tuple[Exposure, ...]


class Accepted(_Entry):
    """The operator was shown these exposures, and accepted them."""

    entry: Literal["accepted"] = "accepted"
    exposures: tuple[Exposure, ...]


class Pinned(_Entry):
    """In format 1, a fingerprint that later studies are held to."""

    entry: Literal["pinned"] = "pinned"
    pin: Pin
    accepted: str | None = None
    """If the operator accepted it by hand, what they were shown."""


class LoggedRelease(Value):
    """One share of one total."""

    statistic: str
    numbers: int
    masked: bool
    people: int
    """Of this site."""
    total_people: int
    total_sites: int


class Released(_Entry):
    """All shares that left in one round."""

    entry: Literal["released"] = "released"
    round: int
    releases: tuple[LoggedRelease, ...]


class Spent(_Entry):
    """What one noisy total cost each of this site's people behind it."""

    entry: Literal["spent"] = "spent"
    statistic: str
    mu: float
    people: tuple[str, ...]
    """Keyed digests."""
    release: str
    """Names the total and its noise, so that repeating it is free."""
    study: str
    """The study's short name, this site's edition of the labels, and a digest of all sites'."""
    run: str


class Refused(_Entry):
    """A request or a round that the site did not answer."""

    entry: Literal["refused"] = "refused"
    code: str
    detail: str
    statistic: str | None = None
    """Set if only this request was refused, and not the whole round."""
    exposures: tuple[Exposure, ...] = ()
    """What the operator would have to accept."""
    pins: tuple[Pin, ...] = ()
    """The same in format 1."""


class Closed(_Entry):
    """The study ended."""

    entry: Literal["closed"] = "closed"


Entry = (
    Opened
    | Grouped
    | Audited
    | Drawn
    | Waiting
    | Accepted
    | Pinned
    | Released
    | Spent
    | Refused
    | Closed
)
PARSER: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="entry")])
