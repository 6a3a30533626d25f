"""Rule 4: a site's append-only record of every study, request and release.

It is a file of JSON lines, with the footprints that they name in a folder beside it.
An entry is written before what it describes leaves the site.
"""

import os
from functools import partial
from hashlib import sha256
from pathlib import Path

from pydantic import ValidationError

from multibrain_client.disclosure.history.entries import (
    PARSER,
    Accepted,
    Audited,
    Drawn,
    Entry,
    Grouped,
    Opened,
    Pinned,
    Refused,
    Spent,
    Waiting,
)
from multibrain_client.disclosure.history.exposure import Exposure
from multibrain_client.disclosure.history.footprint import Earlier, Footprint
from multibrain_client.disclosure.history.pins import ANY_DIFFERENCE, Pin
from multibrain_core.errors import DamagedError
from multibrain_core.federation.arrangement import Arrangement, in_order
from multibrain_core.privacy.refusal import Concern
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.study.schema import IMAGES
from multibrain_core.system.files import write_private, writing


class Ledger:
    """The ledger's file in a site's private folder."""

    def __init__(self, state: Path) -> None:
        self.path, self._footprints = state / "ledger.jsonl", state / "footprints"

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
            if isinstance(entry, Audited | Accepted | Spent):
                file.flush()
                os.fsync(file.fileno())

    def entries(self, releases: bool = True) -> list[Entry]:
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        try:
            wanted = (line for line in lines if releases or b'"entry":"released"' not in line)
            return [PARSER.validate_json(line) for line in wanted]
        except ValidationError as error:
            raise DamagedError(
                f"{self.path} is damaged, or was written by a later release; "
                "restore it from a backup, or upgrade MULTIBRAIN."
            ) from error

    def keep(self, footprint: Footprint) -> str:
        """Store a footprint privately, and give its name."""
        content = footprint.to_bytes()
        if not (path := self._footprints / _name(content)).exists():
            write_private(path, content)
        return path.name

    def load(self, name: str) -> Footprint:
        path = self._footprints / name
        if not path.exists() or _name(content := path.read_bytes()) != name:
            raise DamagedError(f"{path} is lost or damaged; restore it from a backup.")
        return Footprint.from_bytes(content)

    def awaiting(self, waiting: bool = True) -> tuple[Exposure, ...]:
        """What the operator could accept, from the last refusal that no study has followed.

        With `waiting`, that may be an offer: to join a site group, or to renew the gradients.
        The second stands until it is accepted.
        """
        exposures: tuple[Exposure, ...] = ()
        renewal: tuple[Exposure, ...] = ()
        for entry in self.entries(releases=False):
            if isinstance(entry, Refused) and entry.exposures:
                exposures = entry.exposures
            elif isinstance(entry, Waiting):
                exposures = entry.exposures if waiting else ()
                renewal = _renewals(exposures) or renewal
            elif isinstance(entry, Accepted) and _renewals(entry.exposures):
                exposures = renewal = ()
            elif isinstance(entry, Grouped | Accepted):
                exposures = ()
        return exposures or renewal

    def accept(self, exposures: tuple[Exposure, ...]) -> None:
        self.append(Accepted(exposures=exposures))


class History:
    """What a ledger's entries add up to, for judging a further study."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.footprints: list[Earlier] = []
        self.pins: list[tuple[str, Pin]] = []
        self.opened: set[tuple[str, int]] = set()
        """Each study's name, and its number of people here."""
        self.accepted: set[str] = set()
        self.drawn: dict[str, Drawn] = {}
        self.renewals = 0
        self._names: set[str] = set()
        self.renewed: dict[str, float] = {}
        """What each run had drawn when the allowance was last renewed."""
        self._arrangements: list[Arrangement] = []
        entries = ledger.entries(releases=False)
        for place, entry in enumerate(entries):
            match entry:
                case Opened():
                    self.opened.add((study_name(entry.study), entry.people))
                case Audited():
                    self._hold(entry)
                case Drawn():
                    self.drawn[entry.run] = entry
                case Accepted():
                    self.accepted.update(each.key for each in entry.exposures)
                    if _renewals(entry.exposures):
                        self.renewed = {run: each.vectors for run, each in self.drawn.items()}
                        self.renewals += 1
                case Grouped(format=2):
                    fields = entry.model_dump(include=set(Arrangement.model_fields))
                    self._arrangements.append(Arrangement(**fields))
                case Grouped() | Pinned():
                    self._read_format_1(entry, entries[:place], entries[place:])

    @property
    def arrangements(self) -> tuple[Arrangement, ...]:
        return in_order(self._arrangements)

    def enter(self, drawn: Drawn) -> None:
        self._ledger.append(drawn)
        self.drawn[drawn.run] = drawn

    def gradients(self, tokens: tuple[str, ...], but: str | None = None) -> float:
        """The most that any of these people has given to runs since the last renewal."""
        accounts = dict.fromkeys(tokens, 0.0)
        for run, each in self.drawn.items():
            if run != but and (vectors := each.vectors - self.renewed.get(run, 0)) > 0:
                for token in accounts.keys() & self._ledger.load(each.people).tokens:
                    accounts[token] += vectors
        return max(accounts.values())

    def holds(self, footprint: Footprint) -> bool:
        return _name(footprint.to_bytes()) in self._names

    def remember(self, study: str, footprint: Footprint) -> None:
        """Enter a footprint, unless an earlier study left the same."""
        if (name := self._ledger.keep(footprint)) not in self._names:
            self._ledger.append(entry := Audited(study=study, footprint=name))
            self._hold(entry)

    def _hold(self, entry: Audited) -> None:
        self.footprints.append(Earlier.of(entry.study, partial(self._ledger.load, entry.footprint)))
        self._names.add(entry.footprint)

    def _read_format_1(
        self, entry: Grouped | Pinned, before: list[Entry], after: list[Entry]
    ) -> None:
        """Its entries name no study. People were pinned just before theirs opened."""
        ahead = isinstance(entry, Pinned) and entry.pin.scope in ("people", "labels")
        nearby = [*after, *before[::-1]] if ahead else [*before[::-1], *after]
        study = next((study_name(e.study) for e in nearby if isinstance(e, Opened)), "")
        if isinstance(entry, Pinned):
            self.pins.append((study, entry.pin))
            if entry.pin.scope == "people":
                self.footprints.append(Earlier.of(study, entry.pin.footprint))
            return
        names = [pin.items for _, pin in self.pins if pin.scope == "values"]
        columns = max((ANY_DIFFERENCE if IMAGES in n else len(n) for n in names), default=0)
        serial = int(entry.time.timestamp()) - 2**33
        parts = tuple(part.replace(scanners=()) for part in entry.parts)
        self._arrangements.append(
            Arrangement(study=study, serial=serial, parts=parts, columns=columns)
        )


def _renewals(exposures: tuple[Exposure, ...]) -> tuple[Exposure, ...]:
    return tuple(each for each in exposures if each.concern == Concern.GRADIENTS.name)


def _name(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]
