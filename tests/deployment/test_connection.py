"""Proxies, and the cause that a failed connection names."""

import select
import socket
import socketserver
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from multibrain_client.daemon.connection.diagnosis import diagnose
from multibrain_client.daemon.connection.fleet import FleetNode
from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.daemon.joining import join
from multibrain_core.errors import InputError, MultibrainError
from multibrain_server.service.state.certificate import make_certificate
from multibrain_simulations.deployment.loopback import HOST, serving_here


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer((HOST, 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture
def proxy(local):
    """A CONNECT proxy that wants a password and leads only to our coordinator."""
    endpoint, tunnels = local.home.endpoint, []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            if b64encode(b"ada:s#e/c@ret") not in head:
                self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            tunnels.append(head.split()[1].decode())
            with socket.create_connection((HOST, endpoint.port)) as far, suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.connection: far, far: self.connection}
                while data := (end := select.select(other, [], [])[0][0]).recv(2**16):
                    other[end].sendall(data)

    with serving(Tunnel) as port:
        yield f"{HOST}:{port}", tunnels


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind((HOST, 0))
        yield bound.getsockname()[1]


@pytest.fixture
def home(tmp_path):
    return SiteFolder(tmp_path / "north")


def invitation(local, **changes):
    return local.invite("north").replace(coordinator=local.home.endpoint.replace(**changes))


def connect(home):
    route = Route.load(home.route)
    with (
        route.client() as client,
        FleetNode.connect(route.url, client, route.node_key(home.secret)),
    ):
        pass


@pytest.mark.parametrize("given_by", ["option", "environment"])
@pytest.mark.slow
def test_joining_and_connecting_through_a_proxy(local, link, home, proxy, given_by, monkeypatch):
    address, tunnels = proxy
    url = f"http://ada:s#e/c%40ret@{address}"
    if given_by == "environment":
        monkeypatch.setenv("HTTPS_PROXY", url)
    join(invitation(local), home, url if given_by == "option" else None)
    connect(home)
    assert set(tunnels) == {local.home.endpoint.address}
    assert len(tunnels) >= 2


@pytest.mark.slow
def test_no_proxy_is_honoured(local, link, home, closed_port, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{HOST}:{closed_port}")
    invited = invitation(local)
    join(invited, home, "none")
    monkeypatch.setenv("NO_PROXY", HOST)
    join(invited, home)
    assert home.name == "north"


@pytest.mark.parametrize(
    ("host", "exempt", "direct"),
    [
        ("10.1.2.3", "localhost, 10.0.0.0/8", True),
        ("11.1.2.3", "10.0.0.0/8", False),
        ("10.1.2.3", "10.1.*", True),
        ("fd00::5", "fd00::/8", True),
        ("Hub.example.org", "*.example.org", True),
        ("hub.example.org", ".example.org", True),
        ("hub.badexample.org", "*.example.org,example.org", False),
    ],
)
def test_no_proxy_may_hold_ranges_and_wildcards(local, host, exempt, direct, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{HOST}:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    route = Route(coordinator=local.home.endpoint.replace(host=host), nonce="")
    assert (route.chosen_proxy() is None) == direct


def test_a_proxy_that_refuses_is_named_without_the_password(local, home, proxy):
    with pytest.raises(MultibrainError, match=rf"^Proxy: {proxy[0]} would not.*407") as raised:
        join(invitation(local), home, f"http://ada:wrong@{proxy[0]}")
    assert "wrong" not in str(raised.value)


def test_a_proxy_that_is_down(local, home, closed_port):
    with pytest.raises(MultibrainError, match=r"^Proxy: no connection"):
        join(invitation(local), home, f"{HOST}:{closed_port}")


@pytest.mark.parametrize("address", ["socks5://127.0.0.1:1", "http://127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used(local, home, address):
    with pytest.raises(InputError, match="http://HOST:PORT"):
        join(invitation(local), home, address)


def test_a_name_that_cannot_be_looked_up(local, home, monkeypatch):
    def resolver(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    with pytest.raises(MultibrainError, match=r"^Name: coordinator\.invalid"):
        join(invitation(local, host="coordinator.invalid"), home)


def test_a_closed_port(local, home, closed_port):
    with pytest.raises(MultibrainError, match=rf"^Port: .* refuses port {closed_port}"):
        join(invitation(local, port=closed_port), home)


def test_a_port_with_something_else_behind_it(local, home):
    class Plain(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(2**16)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with serving(Plain) as port, pytest.raises(MultibrainError, match=r"^Port: .*not speak TLS"):
        join(invitation(local, port=port), home)


@pytest.mark.slow
def test_another_certificate_is_refused_before_anything_is_sent(local, link, home):
    other = make_certificate(HOST)[0].decode()
    with pytest.raises(MultibrainError, match=r"^Certificate:"):
        join(invitation(local, certificate=other), home)
    assert not local.home.members.keys()

    join(invitation(local), home)
    route = Route.load(home.route)
    route.replace(coordinator=route.coordinator.replace(certificate=other)).save(home.route)
    with pytest.raises(httpx.ConnectError) as raised:
        connect(home)
    assert diagnose(raised.value, route).startswith("Certificate:")


@pytest.mark.slow
def test_a_clock_before_the_certificates_dates(local, home):
    certificate, key = make_certificate(HOST, datetime.now(UTC) + timedelta(days=30))
    local.home.certificate.write_bytes(certificate)
    local.home.key.write_bytes(key)
    with serving_here(local.home), pytest.raises(MultibrainError, match=r"^Clock: .*not yet valid"):
        join(invitation(local, certificate=certificate.decode()), home)


@pytest.mark.parametrize(("seconds", "words"), [(900, "ahead of"), (-900, "behind")])
@pytest.mark.slow
def test_a_clock_that_is_off(local, link, home, seconds, words, monkeypatch):
    class Skewed(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return datetime.now(tz) + timedelta(seconds=seconds)

    join(invitation(local), home)
    monkeypatch.setattr("flwr.supernode.node_auth_http_interceptor.now", Skewed.now)
    monkeypatch.setattr("multibrain_client.daemon.connection.diagnosis.datetime", Skewed)
    with pytest.raises(httpx.HTTPStatusError) as raised:
        connect(home)
    message = diagnose(raised.value, Route.load(home.route))
    assert message.startswith("Clock:")
    assert f"seconds {words} the coordinator" in message
