"""Rule 4: a site's append-only record of every study, request and release.

It is a file of JSON lines. An entry is written before what it describes leaves the site.
"""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from multibrain_client.disclosure.history.fingerprints import Pin, exposure
from multibrain_core.errors import DamagedError
from multibrain_core.federation.roster import Part
from multibrain_core.privacy.refusal import Refusal, RefusedError
from multibrain_core.protocol.census import Census
from multibrain_core.study.schema import Study
from multibrain_core.system.files import writing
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
    """The site groups of a study in which this site was a source."""

    entry: Literal["grouped"] = "grouped"
    parts: tuple[Part, ...]


class Pinned(_Entry):
    """A fingerprint that later studies are held to."""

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
    pins: tuple[Pin, ...] = ()
    """What the operator would have to accept."""


class Closed(_Entry):
    """The study ended."""

    entry: Literal["closed"] = "closed"


Entry = Opened | Grouped | Pinned | Released | Spent | Refused | Closed
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="entry")])


class DiffersError(RefusedError):
    """A refusal of a study that differs slightly from an earlier one."""

    def __init__(self, pins: tuple[Pin, ...], exposed: str) -> None:
        super().__init__(Refusal.LEDGER, exposed)
        self.pins = pins


class Ledger:
    """The ledger's file in a site's private folder."""

    def __init__(self, state: Path) -> None:
        self.path = state / "ledger.jsonl"

    def append(self, entry: Entry) -> None:
        with writing(self.path):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with writing(self.path), os.fdopen(descriptor, "r+b") as file:
            if end := file.seek(0, os.SEEK_END):
                file.seek(end - 1)
                if file.read(1) != b"\n":
                    # A crash cut this entry short, so what it describes never left.
                    file.truncate(self.path.read_bytes().rfind(b"\n") + 1)
            file.write(entry.model_dump_json().encode() + b"\n")
            if isinstance(entry, Pinned | Spent):
                file.flush()
                os.fsync(file.fileno())

    def entries(self, releases: bool = True) -> list[Entry]:
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        try:
            wanted = (line for line in lines if releases or b'"entry":"released"' not in line)
            return [_ENTRY.validate_json(line) for line in wanted]
        except ValidationError as error:
            raise DamagedError(
                f"{self.path} is damaged, or was written by a later release; "
                "restore it from a backup, or upgrade MULTIBRAIN."
            ) from error

    def pins(self) -> list[Pin]:
        return [entry.pin for entry in self.entries(releases=False) if isinstance(entry, Pinned)]

    def grouping(self) -> tuple[Part, ...]:
        """The groups of the last study that this site was a source in."""
        grouped = [entry for entry in self.entries(releases=False) if isinstance(entry, Grouped)]
        return grouped[-1].parts if grouped else ()

    def check(self, *pins: Pin) -> None:
        earlier = self.pins()
        exposed = [(pin, what) for pin in pins if (what := exposure(pin, earlier))]
        if exposed:
            differing, sentences = zip(*exposed, strict=True)
            raise DiffersError(differing, " ".join(sentences))

    def commit(self, *pins: Pin) -> None:
        """Check the pins, and hold all later studies to them."""
        self.check(*pins)
        earlier = self.pins()
        for pin in pins:
            if pin.items and pin not in earlier:
                self.append(Pinned(pin=pin))

    def awaiting(self) -> Refused | None:
        """The last refusal that the operator could lift, if it still stands."""
        entries = self.entries(releases=False)
        refusals = [entry for entry in entries if isinstance(entry, Refused) and entry.pins]
        if refusals and any(exposure(pin, self.pins()) for pin in refusals[-1].pins):
            return refusals[-1]
        return None

    def accept(self, refused: Refused) -> None:
        earlier = self.pins()
        for pin in refused.pins:
            self.append(Pinned(pin=pin, accepted=exposure(pin, earlier)))
