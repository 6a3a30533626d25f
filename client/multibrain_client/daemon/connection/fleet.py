"""A node on Flower's Fleet API, in the order of calls that a SuperNode makes.

This is the site's only module that reaches into Flower's private ones. Unlike a SuperNode it never
asks for a run's app, so no code comes in this way.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message
from flwr.app.message import array, remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectPushError,
    pull_and_inflate_object_from_tree,
    push_objects,
)
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

HEARTBEAT_SECONDS = HEARTBEAT_MIN_INTERVAL / 2
"""The SuperLink counts a node as gone after four of these without a heartbeat."""

PIECE_BYTES = 2**20
"""The SuperLink drops a reply if 180 s pass without a whole piece of it, and two travel at once.
Flower's own pieces of 5 MiB would need 0.47 Mbit/s for that."""
vars(array)["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = PIECE_BYTES


class FleetNode:
    """One authenticated connection to the SuperLink, which receives and sends messages."""

    def __init__(self, fleet: FleetHttpClient, node_id: int) -> None:
        self._fleet, self._node = fleet, Node(node_id=node_id)

    @classmethod
    @contextmanager
    def connect(
        cls, url: str, client: httpx.Client, key: EllipticCurvePrivateKey
    ) -> Iterator[Self]:
        signer = NodeAuthHttpInterceptor(key, key.public_key())
        # Its constructor makes a client that follows redirects, and fails on some proxy settings.
        fleet = FleetHttpClient.__new__(FleetHttpClient)
        fleet._client, fleet._base_url = client, url
        fleet._interceptors, fleet._retry_invoker = (signer,), None
        public = public_key_to_bytes(key.public_key())
        request = ActivateNodeRequest(public_key=public, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
        node_id = fleet.ActivateNode(request).node_id
        node, closed = cls(fleet, node_id), threading.Event()
        threading.Thread(target=node._beat, args=(closed,), daemon=True).start()
        try:
            yield node
        finally:
            closed.set()
            client.timeout = httpx.Timeout(2)
            with suppress(httpx.HTTPError):
                fleet.DeactivateNode(DeactivateNodeRequest(node_id=node_id))

    def receive(self) -> Message | None:
        response = self._fleet.PullMessages(PullMessagesRequest(node=self._node))
        if not response.messages_list:
            return None
        tree, run = response.message_object_trees[0], response.messages_list[0].metadata.run_id
        with _unless_withdrawn():
            message = pull_and_inflate_object_from_tree(
                tree,
                calls.make_pull_object_fn_protobuf(self._fleet.PullObject, self._node, run),
                calls.make_confirm_message_received_fn_protobuf(
                    self._fleet.ConfirmMessageReceived, self._node, run
                ),
                return_type=Message,
            )
            vars(message.metadata)["_message_id"] = tree.object_id
            return message
        return None

    def send(self, reply: Message) -> None:
        with no_object_id_recompute():
            vars(reply.metadata)["_message_id"] = reply.object_id
            objects, tree = get_all_nested_objects(reply), get_object_tree(reply)
            envelope = message_to_proto(remove_content_from_message(reply))
            request = PushMessagesRequest(
                node=self._node, messages_list=[envelope], message_object_trees=[tree]
            )
            with _unless_withdrawn():
                response = self._fleet.PushMessages(request)
                push = calls.make_push_object_fn_protobuf(
                    self._fleet.PushObject, self._node, reply.metadata.run_id, response.session_id
                )
                push_objects(objects, push, object_ids_to_push=set(response.objects_to_push))

    def _beat(self, closed: threading.Event) -> None:
        """A failure is left for the main thread to meet."""
        request = SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        while not closed.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):
                self._fleet.SendNodeHeartbeat(request)


@contextmanager
def _unless_withdrawn() -> Iterator[None]:
    """Drop a message whose run has ended or that has been replaced. Nobody waits for it."""
    try:
        yield
    except (ObjectPullError, ObjectPushError):
        pass
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.FORBIDDEN:
            raise
