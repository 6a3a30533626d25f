"""Say why a connection failed: the name, the port, the proxy, the certificate or the clock."""

import socket
import ssl
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx

from multibrain_client.daemon.connection.route import Route

E = TypeVar("E", bound=BaseException)

NOT_YET_VALID, EXPIRED = 9, 10
"""OpenSSL's codes for a certificate outside its dates."""


def diagnose(error: httpx.HTTPError, route: Route) -> str:
    """Why a connection failed, in one line whose first word is the cause."""
    host, port = route.coordinator.host, route.coordinator.port
    if isinstance(error, httpx.HTTPStatusError):
        return _refusal(error.response)
    if unverified := _cause(error, ssl.SSLCertVerificationError):
        return _certificate(unverified, route)
    if proxy := route.chosen_proxy():
        place = proxy.url.netloc.decode()
        if isinstance(error, httpx.ProxyError):
            return (
                f"Proxy: {place} would not connect to {host} port {port} ({error}). Check its "
                "rules and your credentials, and that the coordinator is running."
            )
        return f"Proxy: no connection through {place} ({error}). Check its address and rules."
    if _cause(error, socket.gaierror):
        return f"Name: {host} cannot be looked up. Check DNS, or whether you need a proxy."
    if _cause(error, ConnectionRefusedError):
        return f"Port: {host} refuses port {port}. Is `multibrain coordinator serve` running?"
    if _cause(error, ssl.SSLError) and isinstance(error, httpx.ConnectError):
        return f"Port: what answers on port {port} of {host} does not speak TLS 1.3 ({error})."
    return (
        f"Port: no answer from port {port} of {host} ({error}). A firewall may block it, or you "
        "may need a proxy."
    )


def _certificate(error: ssl.SSLCertVerificationError, route: Route) -> str:
    if error.verify_code in (NOT_YET_VALID, EXPIRED):
        return (
            f"Clock: by this machine's date, {datetime.now(UTC):%Y-%m-%d}, the coordinator's "
            f"{error.verify_message}. Set the clock; if it is right, tell the coordinator."
        )
    return (
        f"Certificate: {route.coordinator.address} did not show the one in the invitation, so "
        "nothing was sent. If a proxy or firewall inspects TLS, it must exempt this address."
    )


def _refusal(response: httpx.Response) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED and "date" in response.headers:
        ahead = datetime.now(UTC) - parsedate_to_datetime(response.headers["date"])
        seconds = ahead.total_seconds()
        return (
            f"Clock: this machine is {abs(seconds):.0f} seconds "
            f"{'ahead of' if seconds > 0 else 'behind'} the coordinator, which accepts 5 ahead "
            "and 300 behind. Synchronise both clocks."
        )
    return f"Coordinator: it answered {response.status_code} {response.reason_phrase}."


def _cause(error: BaseException | None, kind: type[E]) -> E | None:
    if error is None or isinstance(error, kind):
        return error
    return _cause(error.__cause__ or error.__context__, kind)
