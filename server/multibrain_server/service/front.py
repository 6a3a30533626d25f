"""The one door to the coordinator. It lets in enrolment and eight calls of Flower's Fleet API.

A request is never passed on as it came. Its path must equal a listed one byte for byte, and a new
request is then made from that path, the body and four headers.
"""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from multibrain_core.errors import InputError
from multibrain_core.protocol.enrolment import JOIN_PATH, Application
from multibrain_server.service.state.members import Members
from multibrain_server.service.superlink import (
    HANDLERS,
    HEADERS,
    KEY_HEADER,
    SuperLink,
    is_own_reply,
)

log = logging.getLogger(__name__)

FLEET_CALLS = {f"/v1/fleet/{call}".encode(): call for call in HANDLERS}

LARGEST_APPLICATION = 2**12
LARGEST_CALL = 2**23
"""Flower cuts what it sends into pieces of 5 MiB."""

HOLD_SECONDS = 20
"""How long "no message" is held back in case one comes. Flower's client waits for 30."""


class Front:
    """The ASGI app before the SuperLink, which passes enrolment and the Fleet API alone.

    Make it in the event loop that will serve it.
    """

    def __init__(self, link: SuperLink, members: Members) -> None:
        self._link, self._members = link, members
        self._mail: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._loop = asyncio.get_running_loop()
        link.wake = self._wake

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            response = await self._respond(Request(scope, receive))
            await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        path = request.scope["raw_path"]
        joining = path == JOIN_PATH.encode()
        if request.method != "POST" or not (joining or path in FLEET_CALLS):
            return Response(status_code=HTTPStatus.NOT_FOUND)
        if "transfer-encoding" in request.headers or "content-length" not in request.headers:
            return Response(status_code=HTTPStatus.LENGTH_REQUIRED)
        largest = LARGEST_APPLICATION if joining else LARGEST_CALL
        if int(request.headers["content-length"]) > largest:
            return Response(status_code=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if joining:
            return self._join(await request.body())
        node = self._link.node(request.headers.get(KEY_HEADER, ""))
        if node is None:
            return Response(status_code=HTTPStatus.GONE)
        return await self._call(FLEET_CALLS[path], request, node)

    def _join(self, body: bytes) -> Response:
        try:
            application = Application.model_validate_json(body)
            self._members.enrol(application)
        except ValidationError:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        except InputError as error:
            return PlainTextResponse(str(error), HTTPStatus.FORBIDDEN)
        self._link.admit(self._members.keys())
        log.info("Site %r has joined.", application.site)
        return Response()

    async def _call(self, call: str, request: Request, node: int) -> Response:
        match call:
            case "activate-node":
                return await self._activate(request, node)
            case "pull-messages":
                return await self._pull(request, node)
            case "push-messages" if not is_own_reply(await request.body(), node):
                return Response(status_code=HTTPStatus.FORBIDDEN)
        return await self._forward(call, request)

    async def _activate(self, request: Request, node: int) -> Response:
        """A site that was killed still counts as online, for which Flower would turn it away."""
        response = await self._forward("activate-node", request)
        if response.status_code == HTTPStatus.PRECONDITION_FAILED:
            self._link.disconnect(node)
            return await self._forward("activate-node", request)
        return response

    async def _pull(self, request: Request, node: int) -> Response:
        """Hold an empty answer until there is mail, so that a site neither polls nor lags."""
        mail = self._mail[node]
        mail.clear()
        asked = time.monotonic()
        response = await self._forward("pull-messages", request)
        if response.status_code == HTTPStatus.OK and not response.body:
            self._link.idle_since[node] = asked
            with suppress(TimeoutError):
                await asyncio.wait_for(mail.wait(), HOLD_SECONDS)
        return response

    async def _forward(self, call: str, request: Request) -> Response:
        headers = [(name, value) for name, value in request.headers.raw if name.decode() in HEADERS]
        return await self._link.call(call, headers, await request.body())

    def _wake(self, node: int) -> None:
        self._loop.call_soon_threadsafe(lambda: self._mail[node].set())
