"""Who and what gets in through the coordinator's public port."""

import http.client
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta

import httpx
import numpy as np
import pytest
from flwr.app import Message, RecordDict
from flwr.proto.fab_pb2 import GetFabRequest
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

from multibrain_client.answering.app import payload, reply
from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.connection import fleet
from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.daemon.joining import join
from multibrain_client.daemon.node import Daemon
from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.protocol.enrolment import JOIN_PATH
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.service.front import FLEET_CALLS, LARGEST_CALL
from multibrain_server.service.state import members

LIST_NODES = "/v1/control/list-nodes"
SPELLINGS = [
    LIST_NODES,
    f"/{LIST_NODES}",
    f"{LIST_NODES}/",
    f"{LIST_NODES}?/v1/fleet/pull-messages",
    f"{LIST_NODES}#/v1/fleet/pull-messages",
    f"https://127.0.0.1{LIST_NODES}",
    "/V1/CONTROL/list-nodes",
    "/v1/%63ontrol/list-nodes",
    "/v1/fleet/../control/list-nodes",
    "/v1/fleet/%2e%2e/control/list-nodes",
    "/v1/fleet/%252e%252e/control/list-nodes",
    "/v1/fleet/..%2fcontrol%2flist-nodes",
    "/v1/fleet/..;/control/list-nodes",
    "/v1/fleet\\..\\control\\list-nodes",
    "/v1/fleet/pull-messages/../../control/list-nodes",
    "/v1/fleet/pull-messages%00/../../runtime/get-nodes",
    f"{JOIN_PATH}/../../control/list-nodes",
    "/v1/fleet/pull-messages/../get-fab",
    "/docs",
    "/openapi.json",
    "/health",
]


@contextmanager
def connected(home):
    route = Route.load(home.route)
    key = route.node_key(home.secret)
    with route.client() as client, fleet.FleetNode.connect(route.url, client, key) as node:
        yield node


def next_message(node):
    while not (message := node.receive()):
        pass
    return message


def status_of(local, method, path, headers):
    """With http.client, which sends a path as it is spelled."""
    endpoint, context = local.home.endpoint, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=endpoint.certificate)
    with closing(http.client.HTTPSConnection(endpoint.address, context=context)) as connection:
        connection.request(method, path, b"", {"Content-Type": PROTOBUF_MEDIA_TYPE} | headers)
        return connection.getresponse().status


@pytest.fixture
def north(local, link):
    local.enrol("north", local.folder / "north")
    return local.sites["north"]


@pytest.fixture
def exchange(link):
    """Starts a round with the one connected node, in another thread."""
    with ThreadPoolExecutor() as pool, link.grid() as grid:
        rounds = FlowerLink(grid, deadline=120)
        yield lambda sent: pool.submit(rounds.exchange, {rounds.nodes()[0]: sent}, {})


@pytest.mark.slow
def test_only_the_sites_calls_get_through_however_the_path_is_spelled(local, link):
    assert status_of(local, "POST", "/v1/fleet/pull-messages", {}) == 410
    others = [path for _, path in PROTOBUF_REQUEST_TYPES if path.encode() not in FLEET_CALLS]
    assert {"/v1/control/start-run", "/v1/runtime/get-nodes", "/v1/fleet/get-fab"} < set(others)
    for path in others:
        assert status_of(local, "POST", path, {}) == 404, path
    for path in SPELLINGS:
        for method in ("POST", "GET"):
            assert status_of(local, method, path, {}) in (400, 404), path
    assert status_of(local, "POST", LIST_NODES, {"Host": "x/v1/fleet/pull-messages?"}) == 404


@pytest.mark.slow
def test_an_enrolled_site_cannot_fetch_an_app_either(north):
    with connected(north) as node, pytest.raises(httpx.HTTPStatusError, match="404"):
        node._fleet.GetFab(GetFabRequest(node=node._node))


@pytest.mark.slow
def test_oversized_requests_are_refused_unread(local, link):
    too_long = {"Content-Length": str(LARGEST_CALL + 1)}
    assert status_of(local, "POST", "/v1/fleet/push-object", too_long) == 413
    assert status_of(local, "POST", JOIN_PATH, {"Transfer-Encoding": "chunked"}) == 411
    assert status_of(local, "POST", JOIN_PATH, {}) == 400


@pytest.mark.slow
def test_an_unknown_site_is_refused(local, link):
    home = SiteFolder(local.folder / "stranger")
    home.settle("north")
    Route(coordinator=local.home.endpoint, nonce="").save(home.route)
    with pytest.raises(MultibrainError, match="does not know site 'north'"):
        Daemon(home, ApprovingSite(home).client_app()).run()


@pytest.mark.slow
def test_a_sites_public_key_is_no_use_without_its_private_one(north, monkeypatch):
    signing = "flwr.supernode.node_auth_http_interceptor.sign_message"
    monkeypatch.setattr(signing, lambda key, text: b"forged")
    with pytest.raises(httpx.HTTPStatusError, match="401"), connected(north):
        pass


@pytest.mark.slow
def test_a_removed_site_is_shut_out_and_can_be_invited_again(local, link, north):
    daemon = Daemon(north, ApprovingSite(north).client_app())
    with ThreadPoolExecutor() as pool:
        running = pool.submit(daemon.run)
        local.until(lambda: link.connected() or running.done())
        local.home.members.remove("north")
        with pytest.raises(MultibrainError, match="it was removed"):
            running.result()
    local.enrol("north", north.folder)
    with connected(north):
        assert link.connected() == ("north",)


@pytest.mark.slow
def test_an_invitation_enrols_one_key_under_one_name(local, link, monkeypatch):
    first, second = SiteFolder(local.folder / "first"), SiteFolder(local.folder / "second")
    replaced, invitation = local.invite("north"), local.invite("north")
    local.invite("east")
    for wrong in (replaced, invitation.replace(site="east"), invitation.replace(token="guess")):
        with pytest.raises(InputError, match="unknown, replaced or withdrawn"):
            join(wrong, first)
    join(invitation, first)
    join(invitation, first)
    with pytest.raises(InputError, match="used already"):
        join(invitation, second)
    with pytest.raises(InputError, match="is site 'north'"):
        join(local.invite("east"), first)
    monkeypatch.setattr(members, "INVITATION_LIFETIME", timedelta(seconds=-1))
    with pytest.raises(InputError, match="expired"):
        join(local.invite("east"), second)
    assert list(local.home.members.keys().values()) == ["north"]
    assert not second.named


@pytest.mark.slow
def test_a_site_can_push_only_its_own_replies(local, link, north, exchange):
    local.enrol("east", local.folder / "east")
    with connected(north) as node:
        answered = exchange(b"question")
        message = next_message(node)
        with connected(local.sites["east"]) as other:
            other.send(reply(message, b"forged"))
            order = Message(RecordDict(), message.metadata.dst_node_id, "query.round")
            vars(order.metadata)["_run_id"] = message.metadata.run_id
            other.send(order)
        assert link.state.num_message_ins() == 1
        node.send(reply(message, b"true"))
        assert list(answered.result().values()) == [b"true"]


@pytest.mark.parametrize("lost", ["message", "upload"])
@pytest.mark.slow
def test_what_a_killed_site_lost_is_sent_again(link, north, exchange, lost, monkeypatch):
    with connected(north) as killed:
        answered = exchange(b"question")
        message = next_message(killed)
        if lost == "upload":
            with monkeypatch.context() as patch:
                patch.setattr(fleet, "push_objects", lambda *_, **__: None)
                killed.send(reply(message, b"never arrives"))
        with connected(north) as restarted:
            again = next_message(restarted)
            assert payload(again) == b"question"
            restarted.send(reply(again, b"answer"))
            assert list(answered.result().values()) == [b"answer"]
    assert len(link.state.object_store) == 0


@pytest.mark.slow
def test_messages_of_many_pieces_arrive_bit_for_bit(north, exchange):
    sent = np.random.default_rng(0).bytes(2 * LARGEST_CALL)
    with connected(north) as node:
        answered = exchange(sent)
        message = next_message(node)
        node.send(reply(message, payload(message)[::-1]))
        assert list(answered.result().values()) == [sent[::-1]]


@pytest.mark.slow
def test_a_site_that_computes_stays_connected(link, north, monkeypatch):
    monkeypatch.setattr(fleet, "HEARTBEAT_SECONDS", 0.05)
    with connected(north):
        (node,) = link.state.get_node_info()
        first, give_up = node.online_until, time.monotonic() + 120
        while node.online_until == first and time.monotonic() < give_up:
            time.sleep(0.02)
        assert node.online_until > first
