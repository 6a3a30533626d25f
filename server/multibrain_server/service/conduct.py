"""Take a study through: find its sites, wait for their approval, and start again after a fault."""

import logging
import time
from threading import Lock
from typing import Any

from flwr.serverapp import Grid

from multibrain_core import __version__
from multibrain_core.errors import (
    OUT_OF_MEMORY,
    MultibrainError,
    PassingError,
    StorageError,
    listed,
)
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.enrolment import GREETING_TYPE, OFFER_TYPE, Consent, Greeting, Offer
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.exchange.flower_link import FlowerLink, SiteRefusedError
from multibrain_server.pipeline import run_study
from multibrain_server.planning.rehearsal import Forecast, WouldRefuseError, rehearse
from multibrain_server.results import Outcome
from multibrain_server.service.state.jobs import Job

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 25
CURABLE = (Refusal.LOST, Refusal.UNAPPROVED)
"""After these the study starts again. It is deterministic, so sites release the same totals."""

RESUME = "Run the same command to resume; approvals are kept."
FIRST = {
    Refusal.INPUT: "mend the files, with `multibrain check`",
    Refusal.CHANGED: "keep them still, as `multibrain site freeze` does",
    Refusal.LEDGER: "see what it would expose, and agree, with `multibrain site accept`",
    Refusal.VERSION: "install the coordinator's version",
    Refusal.STORAGE: "make room, or make the disk writable",
    Refusal.DAMAGED: "restore it from a backup",
    Refusal.MEMORY: "free some memory",
}
"""What a site's operator must do before a rerun can help. After other refusals none does."""


def explain(error: BaseException) -> str:
    """Why a study failed, and what to do. A rerun is advised only where it can help."""
    match error:
        case SiteRefusedError(code=code) if code in FIRST:
            return f"{error} Its operator must {FIRST[code]}. Then run the same command again."
        case PassingError():
            return f"{error} {RESUME}"
        case StorageError() | OSError():
            return f"At the coordinator, {str(error).rstrip('.')}. Then run the same command again."
        case MultibrainError():
            return str(error)
        case MemoryError():
            return f"The coordinator stopped. {OUT_OF_MEMORY}"
    return "An unexpected error; the service's log has it."


def conduct(grid: Grid, job: Job, watch: Watcher, turn: "Lock | None" = None) -> Outcome[Any]:
    """Carry out a job once its sites have approved, starting again after a curable fault.

    `turn` is held while the study computes, and not while it waits for approval.
    """
    turn = turn or Lock()
    for _ in range(MOST_ATTEMPTS):
        link = _convene(grid, job, watch)
        if turn.locked():
            watch("Waiting for another study to end", 0)
        try:
            with turn:
                _rehearse(link, job, watch)
                return run_study(link, job.study, watch)
        except SiteRefusedError as refusal:
            if refusal.code not in CURABLE:
                raise
            log.warning("%s Study %s starts again.", refusal, job.id)
            last = refusal
    raise PassingError(f"The study was started {MOST_ATTEMPTS} times. {last}")


def dry_run(grid: Grid, job: Job, watch: Watcher) -> Forecast:
    """Find whether a job's sites would run it, once they have approved it, or raise why not."""
    return _rehearse(_convene(grid, job, watch), job, watch)


def _rehearse(link: FlowerLink, job: Job, watch: Watcher) -> Forecast:
    """Every run begins so, as one site's refusal should come before another's census."""
    watch("Asking whether any site would refuse", 0)
    forecast = rehearse(link, job.study)
    if forecast.refusals:
        remedies = dict.fromkeys(FIRST[code] for code in forecast.codes if code in FIRST)
        advice = f"Their operators must {'; or '.join(remedies)}. Then run the same command again."
        raise WouldRefuseError(forecast, advice if remedies else "")
    return forecast


def _convene(grid: Grid, job: Job, watch: Watcher) -> FlowerLink:
    while True:
        link = FlowerLink(grid, job.deadline, _gather(grid, job, watch))
        offer = Offer(study=job.study, keys=_greet(link))
        if _approved(link, offer, job.id, watch):
            return link


def _gather(grid: Grid, job: Job, watch: Watcher) -> dict[int, str]:
    """The job's sites, by the names under which their keys were registered."""
    give_up = time.monotonic() + job.deadline
    while True:
        nodes = {node.node_id: node.name for node in grid.get_nodes() if node.name in job.sites}
        if len(set(nodes.values())) < len(nodes):
            raise MultibrainError("Two nodes are registered under one name; unregister one.")
        if not (absent := [site for site in job.sites if site not in nodes.values()]):
            return nodes
        names = listed(absent, len(absent))
        if time.monotonic() > give_up:
            raise PassingError(f"No connection from {names} within {job.deadline:g} seconds.")
        watch(f"Waiting for {names} to connect", 0)
        time.sleep(0.2)


def _greet(link: FlowerLink) -> dict[str, str]:
    """Each site's key for secure aggregation, once it is clear that all run this version."""
    hello = dict.fromkeys(link.sites, __version__.encode())
    answers = link.exchange(hello, link.sites, GREETING_TYPE)
    greetings = {link.sites[node]: Greeting.from_bytes(answer) for node, answer in answers.items()}
    others = [f"{s!r} runs {g.version!r}" for s, g in greetings.items() if g.version != __version__]
    if others:
        raise MultibrainError(
            f"The coordinator runs MULTIBRAIN {__version__!r}, but {', '.join(sorted(others))}. "
            "Install the same version everywhere."
        )
    for site, greeting in greetings.items():
        if greeting.site != site:
            raise MultibrainError(
                f"The node registered as {site!r} calls itself {greeting.site!r}."
            )
    return {site: greetings[site].key for site in sorted(greetings)}


def _approved(link: FlowerLink, offer: Offer, name: str, watch: Watcher) -> bool:
    """Wait for every operator. False if a site goes away, because it may come back changed."""
    undecided, start = set(link.sites), time.monotonic()
    while link.sites.keys() <= set(link.grid.get_node_ids()):
        answers = link.exchange(dict.fromkeys(undecided, offer.to_bytes()), link.sites, OFFER_TYPE)
        undecided = {node for node in undecided if not Consent.from_bytes(answers[node]).approved}
        if not undecided:
            return True
        names = listed(sorted(link.sites[node] for node in undecided), len(undecided))
        watch(f"Waiting for {names} to approve study {name}", 0)
        time.sleep(min(0.5 + (time.monotonic() - start) / 20, 10))
    return False
