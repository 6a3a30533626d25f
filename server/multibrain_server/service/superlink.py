"""Flower's SuperLink in this process, and a Grid on its state.

This is the coordinator's only module that reaches into Flower's private ones. The SuperLink gets
no socket, since the front calls it. Its control and runtime APIs are not there at all: the first
has no authentication, and would run any app that it is sent.
"""

import logging
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from flwr.app import Error, Message
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import (
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
    TIMESTAMP_HEADER,
    ErrorCode,
)
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    FLWR_IN_MEMORY_DB_NAME,
    NOOP_FEDERATION_ID,
    TaskType,
)
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.routers.fleet.router import (
    fleet_activate_node,
    fleet_confirm_message_received,
    fleet_deactivate_node,
    fleet_pull_messages,
    fleet_pull_object,
    fleet_push_messages,
    fleet_push_object,
    fleet_send_node_heartbeat,
)
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message as Event

KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
HEADERS = ("content-type", KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER, TIMESTAMP_HEADER)
"""All that the Fleet API needs of a request, beside its path and body."""

HANDLERS: dict[str, Callable[..., Any]] = {
    "activate-node": fleet_activate_node,
    "deactivate-node": fleet_deactivate_node,
    "send-node-heartbeat": fleet_send_node_heartbeat,
    "pull-messages": fleet_pull_messages,
    "pull-object": fleet_pull_object,
    "confirm-message-received": fleet_confirm_message_received,
    "push-messages": fleet_push_messages,
    "push-object": fleet_push_object,
}
"""The calls of the Fleet API that a site may make. None of them fetches an app."""


class SuperLink:
    """Flower's SuperLink in memory, with the nodes that it admits."""

    def __init__(self) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        memory = FLWR_IN_MEMORY_DB_NAME  # With a database, every reply would go to disk.
        self.factory = LinkStateFactory(memory, NoOpFederationManager(), ObjectStoreFactory(memory))
        self.state = cast(InMemoryLinkState, self.factory.state())
        self._app = Starlette()
        self._app.state.linkstate_factory = self.factory
        self._translate = ProtobufTranslationMiddleware(self._app).dispatch
        self.wake: Callable[[int], None] = lambda node: None
        """Told the node that a new message waits for."""
        self.idle_since: dict[int, float] = {}
        """When each node last asked for work and found none, by `time.monotonic`."""
        self._nodes: dict[str, int] = {}
        # Every new Message reads these. Its Grid then puts in the true run.
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = 0, SUPERLINK_NODE_ID, 0

    async def call(self, name: str, headers: list[tuple[bytes, bytes]], body: bytes) -> Response:
        """One call of the Fleet API, through the layers of `flwr.superlink.main.create_app`.

        They are called in turn, as a web framework would cost several times their work.
        """

        async def receive() -> Event:
            return {"type": "http.request", "body": body}

        async def handle(request: Request) -> Response:
            authenticate_node(request)
            state = request.state
            state.protobuf_response = HANDLERS[name](state.protobuf_request, self.state)
            return Response()

        scope = {"type": "http", "method": "POST", "path": f"/v1/fleet/{name}", "headers": headers}
        request = Request(scope | {"app": self._app}, receive)
        return await http_error_translator(request, partial(self._translate, call_next=handle))

    def admit(self, names: dict[str, str]) -> None:
        """Make these public keys, with their names, the only nodes."""
        headers = {b64encode(key.encode()).decode(): key for key in names}
        for header in self._nodes.keys() - headers.keys():
            node = self._nodes.pop(header)
            self.state.delete_node(NOOP_FLWR_AID, node)
            # Flower would never take this key again.
            del self.state.node_public_key_to_node_id[self.state.nodes[node].public_key]
            self.wake(node)
        for header in headers.keys() - self._nodes.keys():
            key = headers[header]
            self._nodes[header] = self.state.create_node(
                NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0, name=names[key]
            )

    def node(self, key_header: str) -> int | None:
        """The node that a request claims to come from. The Fleet API checks its signature."""
        return self._nodes.get(key_header)

    def connected(self) -> tuple[str, ...]:
        return tuple(sorted(node.name for node in self.state.get_node_info(statuses=["online"])))

    def disconnect(self, node: int) -> None:
        self.state.deactivate_node(node)

    @contextmanager
    def grid(self, check: Callable[[], None] = lambda: None) -> Iterator["LinkGrid"]:
        """A new run, with no app for anyone to fetch. `check` may raise to end it."""
        state = self.state
        run_id = state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task = cast(int, state.get_run_info(run_ids=[run_id])[0].primary_task_id)
        state.claim_task(task)
        state.activate_task(task)
        # The run lives as long as this block, so it needs no token kept alive by heartbeats.
        del state.task_token_to_task_id[state.task_token_store.pop(task).token]
        grid = LinkGrid(self, check)
        grid.set_run(state.get_run_info(run_ids=[run_id])[0])
        try:
            yield grid
        finally:
            state.stop_run(run_id)


def is_own_reply(body: bytes, node: int) -> bool:
    """Whether a push holds only replies from the node that sent it.

    The Fleet API would also let a node push in another's name, or in the coordinator's.
    """
    try:
        messages = PushMessagesRequest.FromString(body).messages_list
    except DecodeError:
        return False
    return all(m.metadata.src_node_id == node and m.metadata.reply_to_message_id for m in messages)


class LinkGrid(InMemoryGrid):
    """Flower's Grid on a SuperLink's state, with contents in the object store as nodes expect.

    It never blocks on a reply that is still being uploaded, and it reports a message as lost as
    soon as its node asks for new work without having answered.
    """

    def __init__(self, link: SuperLink, check: Callable[[], None]) -> None:
        super().__init__(link.factory)
        self._link, self._check = link, check
        self._store = cast(InMemoryObjectStore, self.state.object_store)
        self._sent: dict[str, tuple[Message, float]] = {}
        self._announced: dict[str, Message] = {}

    def get_node_ids(self) -> Iterable[int]:
        self._check()
        return super().get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._push(message) for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        self._check()
        names, idle_since = set(message_ids), self._link.idle_since.copy()
        for reply in self.state.get_message_res(names - self._announced.keys(), self.run.run_id):
            self._announced[reply.metadata.reply_to_message_id] = reply
        replies = []
        for name in names:
            message, sent = self._sent[name]
            if whole := self._whole(self._announced.get(name)):
                replies.append(whole)
            elif idle_since.get(message.metadata.dst_node_id, sent) > sent:
                replies.append(Message(Error(ErrorCode.MESSAGE_UNAVAILABLE), reply_to=message))
            else:
                continue
            self._forget(name)
        return replies

    def _push(self, message: Message) -> str:
        metadata = message.metadata
        vars(metadata)["_run_id"] = self.run.run_id
        with no_object_id_recompute():
            name = vars(metadata)["_message_id"] = message.object_id
            objects, tree = get_all_nested_objects(message), get_object_tree(message)
            with self._store.lock_store:
                for missing in self._store.preregister(metadata.run_id, tree):
                    self._store.put(missing, objects[missing].deflate())
        envelope = remove_content_from_message(message)
        if not self.state.store_message_ins(envelope):
            self._store.delete(name)
            return ""
        self._sent[name] = envelope, time.monotonic()
        self._link.wake(metadata.dst_node_id)
        return name

    def _whole(self, announced: Message | None) -> Message | None:
        """A reply with its content, once all of that has arrived."""
        if announced is None or announced.has_error():
            return announced
        root = announced.metadata.message_id
        if root not in self._store:
            return None
        names = [tree.object_id for tree in iterate_object_tree(self._store.get_object_tree(root))]
        contents = {name: self._store.get(name) or b"" for name in names}
        if not all(contents.values()):
            return None
        # The metadata that the SuperLink checked counts, not the copy among the objects.
        content = cast(Message, inflate_object_from_contents(root, contents)).content
        return make_message(announced.metadata, content)

    def _forget(self, name: str) -> None:
        del self._sent[name]
        self.state.delete_messages({name})
        self._store.delete(name)
        if reply := self._announced.pop(name, None):
            self._store.delete(reply.metadata.message_id)
