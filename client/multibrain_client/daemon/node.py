"""`site start`: stay connected, and hand every message to the installed ClientApp."""

import logging
import time
from functools import lru_cache
from typing import NoReturn

import httpx
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from multibrain_client.answering.app import sealed
from multibrain_client.daemon.connection.diagnosis import diagnose
from multibrain_client.daemon.connection.fleet import FleetNode
from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.home import SiteFolder
from multibrain_core.errors import InputError
from multibrain_core.system.locks import sole_use

log = logging.getLogger(__name__)

RUNS_REMEMBERED = 64
LONGEST_PAUSE = 15


class Daemon:
    """The process that keeps a site connected to its coordinator."""

    def __init__(self, home: SiteFolder, app: ClientApp) -> None:
        self._home, self._app = home, app
        self._route = Route.load(home.route)
        self._context = lru_cache(RUNS_REMEMBERED)(_new_context)

    def run(self) -> NoReturn:
        """Only being removed from the federation ends it. Any other trouble may pass."""
        with sole_use(self._home.lock, "The site's daemon"):
            told, working = "", time.monotonic()
            while True:
                try:
                    self._attend()
                    told, working = "", time.monotonic()
                except httpx.HTTPError as error:
                    self._end_if_removed(error)
                    reason = diagnose(error, self._route)
                    if (cause := reason.partition(":")[0]) != told:
                        log.warning("%s Trying again.", reason)
                    told = cause
                time.sleep(min(0.5 + (time.monotonic() - working) / 10, LONGEST_PAUSE))

    def _attend(self) -> None:
        """Return when a connection breaks, and raise if none can be made."""
        route, key = self._route, self._route.node_key(self._home.secret)
        with route.client() as client, FleetNode.connect(route.url, client, key) as node:
            log.info("Connected to %s as %r.", route.coordinator.address, self._home.name)
            try:
                self._answer_all(node)
            except httpx.HTTPError as error:
                log.warning("The connection broke (%s).", type(error).__name__)

    def _answer_all(self, node: FleetNode) -> NoReturn:
        while True:
            # The coordinator holds an empty answer back until there is mail, so ask twice.
            if message := node.receive() or node.receive():
                node.send(self._answer(message))
            else:
                time.sleep(0.2)

    def _answer(self, message: Message) -> Message:
        metadata = message.metadata
        return sealed(self._app, message, self._context(metadata.run_id, metadata.dst_node_id))

    def _end_if_removed(self, error: httpx.HTTPError) -> None:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 410:
            raise InputError(
                f"The coordinator does not know site {self._home.name!r}: it was removed, "
                "or its secret has changed. Ask for a new invitation."
            ) from error


def _new_context(run: int, node: int) -> Context:
    return Context(run, node, node_config={}, state=RecordDict(), run_config={})
