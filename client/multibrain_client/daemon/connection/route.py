"""How a site reaches its coordinator: the address, the pinned certificate, a proxy, and its key."""

import ssl
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from multibrain_client.disclosure.secret import Secret
from multibrain_core.errors import InputError
from multibrain_core.protocol.enrolment import Endpoint
from multibrain_core.system.stored import Stored

NO_PROXY = "none"
TIMEOUT = httpx.Timeout(180, connect=60)
"""On a slow uplink, the answer to a piece comes long after the system has taken the piece."""


class Route(Stored):
    """The stored way to a site's coordinator, which makes HTTPS clients for it."""

    coordinator: Endpoint
    nonce: str
    """Gives each enrolment a key of its own."""
    proxy: str | None = Field(default=None, repr=False)
    """Overrides HTTPS_PROXY. It may hold a password."""

    @property
    def url(self) -> str:
        return f"https://{self.coordinator.address}"

    def node_key(self, secret: Secret) -> ec.EllipticCurvePrivateKey:
        """Signs the site's requests. 31 bytes keep the number below the curve's order."""
        number = int.from_bytes(secret.digest("node key", self.nonce.encode())[:31])
        return ec.derive_private_key(number + 1, ec.SECP256R1())

    def chosen_proxy(self) -> httpx.Proxy | None:
        url = self.proxy or (None if _exempt(self.coordinator) else getproxies().get("https"))
        if not url or url == NO_PROXY:
            return None
        scheme, rest = url.split("://", 1) if "://" in url else ("http", url)
        # httpx would take a # or / in the password for the end of the host.
        credentials, _, place = rest.rpartition("@")
        user, _, password = map(unquote, credentials.partition(":"))
        with suppress(httpx.InvalidURL):
            if scheme in ("http", "https"):
                return httpx.Proxy(f"{scheme}://{place}", auth=(user, password) if user else None)
        raise InputError("The proxy's address cannot be used; give it as http://HOST:PORT.")

    def client(self) -> httpx.Client:
        """It trusts the coordinator's certificate alone, and follows no redirect."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        try:
            context.load_verify_locations(cadata=self.coordinator.certificate)
        except (ssl.SSLError, ValueError, TypeError) as error:
            raise InputError("The invitation's certificate is damaged; ask for another.") from error
        proxy = self.chosen_proxy()
        return httpx.Client(verify=context, proxy=proxy, timeout=TIMEOUT, trust_env=False)


def _exempt(coordinator: Endpoint) -> bool:
    """Whether NO_PROXY covers it. Neither httpx nor urllib matches a range or a wildcard."""
    for entry in getproxies().get("no", "").lower().replace(",", " ").split():
        with suppress(ValueError):
            if ip_address(coordinator.host) in ip_network(entry, strict=False):
                return True
        if any(
            fnmatchcase(name.lower(), entry) for name in (coordinator.host, coordinator.address)
        ):
            return True
    return bool(proxy_bypass(coordinator.address))
