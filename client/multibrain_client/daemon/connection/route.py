"""How a site reaches its coordinator: the address, the pinned certificate, a proxy, and its key."""

import ssl
from urllib.request import getproxies, proxy_bypass

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from multibrain_client.disclosure.secret import Secret
from multibrain_core.errors import InputError
from multibrain_core.protocol.enrolment import Endpoint
from multibrain_core.system.stored import Stored

NO_PROXY = "none"
TIMEOUT_SECONDS = 60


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
        inherited = None if proxy_bypass(self.coordinator.address) else getproxies().get("https")
        url = self.proxy or inherited
        if not url or url == NO_PROXY:
            return None
        url = url if "://" in url else f"http://{url}"
        try:
            if url.startswith(("http://", "https://")):
                return httpx.Proxy(url)
        except httpx.InvalidURL:
            pass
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
        return httpx.Client(verify=context, proxy=proxy, timeout=TIMEOUT_SECONDS, trust_env=False)
