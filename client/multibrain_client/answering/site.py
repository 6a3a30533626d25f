"""A site. `Site.answer` is its one exit: bytes in, bytes out, and never an exception."""

import errno
import logging
import secrets
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from multibrain_client.answering.release import refusal
from multibrain_client.answering.run import Run
from multibrain_client.data.records import Records
from multibrain_client.disclosure.history.entries import Refused
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.rank import Spending
from multibrain_client.disclosure.secret import Secret
from multibrain_client.reading import site_files
from multibrain_client.reading.frozen import data_folder, read_for_study, withdrawn
from multibrain_client.voxels.projection import RunningSums
from multibrain_core import __version__
from multibrain_core.errors import DamagedError, InputError, StorageError
from multibrain_core.federation.plan import Peer
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.protocol.messages import (
    MOST_BYTES,
    NextBlock,
    Opening,
    Planned,
    Rehearsal,
    Round,
)
from multibrain_core.study.schema import Study
from multibrain_core.values import Value

log = logging.getLogger(__name__)

Memory = MutableMapping[str, bytes]
"""What outlasts a message. A stock SuperNode starts a new process for each."""


class Checkpoint(Value):
    """How far a run has come. With the rounds that brought updates, it rebuilds the run."""

    run: str
    salt: str
    stamp: str
    images_stamp: str
    number: int = 0
    spending: Spending = Spending()
    running_sums: RunningSums = RunningSums()
    """Stands for the blocks of voxels, which are too large to keep."""


@dataclass
class Site:
    """One site's data, secret and folders, and the run that it is in."""

    name: str
    read: Callable[[Study], Records]
    secret: Secret
    state: Path
    """A private folder for what the site keeps between studies."""
    output: Path
    stamp: Callable[[], str] = str
    """Changes whenever the site's files do."""
    admit: Callable[[Study, dict[str, Peer]], None] = lambda study, peers: None
    """Raises RefusedError against a study when it opens, or against its peers once known."""
    failure: Exception | None = field(default=None, init=False)
    """Why the last round was refused, for whoever runs this site."""
    _run: tuple[str, int, Run] | None = field(default=None, init=False, repr=False)

    @classmethod
    def in_folder(cls, folder: Path, name: str, state: Path, output: Path) -> Self:
        def read(study: Study) -> Records:
            return read_for_study(folder, study, name, state / "images")

        def stamp() -> str:
            files = site_files(data_folder(folder))
            stats = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
            return repr((stats, withdrawn(folder)))

        secret = Secret.kept_in(state / "secret")
        return cls(name, read, secret, state, output, stamp)

    def answer(self, message: bytes, memory: Memory) -> bytes:
        self.failure = None
        try:
            return self._answer(message, memory)
        except Exception as error:
            self.failure, self._run = error, None
            code = refusal_for(error)
            detail = code is Refusal.FAILED
            log.warning("Site %r refused a round: %s", self.name, error, exc_info=detail)
            exposed = error.exposures if isinstance(error, DiffersError) else ()
            if code is not Refusal.UNAPPROVED:
                with suppress(StorageError):
                    Ledger(self.state).append(
                        Refused(code=code.name, detail=str(error), exposures=exposed)
                    )
            return refusal(code)

    def _answer(self, message: bytes, memory: Memory) -> bytes:
        if memory.get("asked") == message:
            return memory["reply"]
        asked = _decode(message)
        checkpoint = Checkpoint.from_bytes(memory["checkpoint"]) if "checkpoint" in memory else None
        opening = asked.updates[0] if asked.updates else None
        if isinstance(opening, Rehearsal):
            self._welcome(opening)
            return self._begin(opening.study, salt="").outlet.rehearse(opening)
        if isinstance(opening, Opening) and not (checkpoint and checkpoint.run == asked.run):
            checkpoint, run = self._open(opening, asked.run, memory)
            updates, census = asked.updates[1:], run.outlet.census()
        else:
            if checkpoint is None or checkpoint.run != asked.run:
                raise RefusedError(Refusal.LOST, "an unknown run")
            require(asked.number > checkpoint.number, Refusal.OUTSIDE, "a round was asked twice")
            require(self.stamp() == checkpoint.stamp, Refusal.CHANGED, "its files have changed")
            run, updates, census = self._resume(checkpoint, memory), asked.updates, None

        for item in updates:
            if isinstance(item, Planned):
                self.admit(run.study, item.plan.peers)
            run.apply(item, self.output)
            run.outlet.record(item)
        reply = run.outlet.reply(asked, run.state, census)

        if lasting := tuple(item for item in asked.updates if not isinstance(item, NextBlock)):
            memory[f"updates {asked.number:010}"] = (
                message
                if len(lasting) == len(asked.updates)
                else asked.replace(updates=lasting, requests=()).to_bytes()
            )
        checkpoint = checkpoint.replace(
            number=asked.number, spending=run.outlet.gate.spending, running_sums=run.running_sums
        )
        memory.update(checkpoint=checkpoint.to_bytes(), asked=message, reply=reply)
        self._run = checkpoint.salt, checkpoint.number, run
        return reply

    def _welcome(self, opening: Opening | Rehearsal) -> None:
        detail = f"the coordinator runs {opening.version!r} and this site {__version__!r}"
        require(opening.version == __version__, Refusal.VERSION, detail)
        self.admit(opening.study, {})

    def _open(self, opening: Opening, name: str, memory: Memory) -> tuple[Checkpoint, Run]:
        self._welcome(opening)
        memory.clear()
        salt, stamp = secrets.token_hex(16), self.stamp()
        run = self._begin(opening.study, salt)
        images = run.members.records.images_stamp
        return Checkpoint(run=name, salt=salt, stamp=stamp, images_stamp=images), run

    def _begin(self, study: Study, salt: str) -> Run:
        return Run(study, self.read(study), self.secret, salt, Ledger(self.state))

    def _resume(self, checkpoint: Checkpoint, memory: Memory) -> Run:
        if self._run and self._run[:2] == (checkpoint.salt, checkpoint.number):
            return self._run[2]
        rounds = [
            Round.from_bytes(memory[key]) for key in sorted(memory) if key.startswith("updates")
        ]
        opening, *updates = (item for earlier in rounds for item in earlier.updates)
        assert isinstance(opening, Opening)
        run = self._begin(opening.study, checkpoint.salt)
        same = run.members.records.images_stamp == checkpoint.images_stamp
        require(same, Refusal.CHANGED, "its images have changed")
        run.running_sums = checkpoint.running_sums
        for item in updates:
            run.apply(item, self.output)
        run.outlet.gate.spending = checkpoint.spending
        return run


def _decode(message: bytes) -> Round:
    require(len(message) <= MOST_BYTES, Refusal.MALFORMED, "the message is too large")
    try:
        return Round.from_bytes(message)
    except ValueError as error:
        raise RefusedError(Refusal.MALFORMED, str(error)) from error


def refusal_for(error: Exception) -> Refusal:
    """The fixed sentence that tells the coordinator what kind of failure this was."""
    match error:
        case RefusedError():
            return error.code
        case (
            StorageError() | OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EROFS | errno.EFBIG)
        ):
            return Refusal.STORAGE
        case DamagedError():
            return Refusal.DAMAGED
        case MemoryError():
            return Refusal.MEMORY
    return Refusal.INPUT if isinstance(error, InputError) else Refusal.FAILED
