"""`site join`: redeem an invitation. Only a public key is sent."""

from hashlib import sha256

import httpx
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from multibrain_client.daemon.connection.diagnosis import diagnose
from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.home import SiteFolder
from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.protocol.enrolment import JOIN_PATH, Application, Invitation


def join(invitation: Invitation, home: SiteFolder, proxy: str | None = None) -> None:
    """Enrol a site with the coordinator that an invitation names.

    Joining again keeps the site's secret, ledger and approvals.
    """
    if home.named and home.name != invitation.site:
        raise InputError(
            f"{home.folder.resolve()} is site {home.name!r}, and the invitation is for "
            f"{invitation.site!r}; ask for one under the old name, which the ledger knows."
        )
    nonce = sha256(invitation.token.encode()).hexdigest()
    route = Route(coordinator=invitation.coordinator, nonce=nonce, proxy=proxy)
    key = route.node_key(home.secret).public_key()
    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    _apply(route, Application(site=invitation.site, token=invitation.token, key=pem))
    route.save(home.route)
    home.settle(invitation.site)


def _apply(route: Route, application: Application) -> None:
    try:
        with route.client() as client:
            response = client.post(route.url + JOIN_PATH, json=application.model_dump())
        if response.status_code == httpx.codes.FORBIDDEN:
            raise InputError(f"The coordinator says {response.text!r}; ask for a new invitation.")
        response.raise_for_status()
    except httpx.HTTPError as error:
        raise MultibrainError(diagnose(error, route)) from error
