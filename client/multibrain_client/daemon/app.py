"""A deployed site's ClientApp: the rounds of a simulation, behind the operator's approval."""

import logging
from collections.abc import Callable
from functools import partial
from typing import cast

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from multibrain_client.answering.app import answer, payload, reply
from multibrain_client.answering.release import refusal
from multibrain_client.answering.site import Site
from multibrain_client.daemon.home import SiteFolder
from multibrain_core import __version__
from multibrain_core.federation.plan import Peer
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.protocol.enrolment import Consent, Greeting, Offer, study_id
from multibrain_core.study.schema import Study

log = logging.getLogger(__name__)


class ApprovingSite:
    """A site that answers only for studies which its operator has approved."""

    def __init__(self, home: SiteFolder, site: Callable[[str], Site] | None = None) -> None:
        """`site` makes the site for a study's short name, if it is not the folder's own."""
        self._home, self._make_site = home, site or home.site
        self._site: tuple[Offer, Site] | None = None

    def client_app(self) -> ClientApp:
        app = ClientApp()
        app.query("greeting")(self._greet)
        app.query("offer")(self._consider)
        app.query("round")(self._answer)
        return app

    def _greet(self, message: Message, context: Context) -> Message:
        if (version := payload(message).decode()) != __version__:
            log.warning(
                "The coordinator runs MULTIBRAIN %r and this site %r.", version, __version__
            )
        name, key = self._home.name, self._home.secret.public_key
        return reply(message, Greeting(site=name, version=__version__, key=key).to_bytes())

    def _consider(self, message: Message, context: Context) -> Message:
        offer, approvals = Offer.from_bytes(payload(message)), self._home.approvals
        name, is_new = study_id(offer.study), approvals.receive(offer)
        if approved := approvals.allows(offer):
            context.state["offer"] = ConfigRecord({"offer": offer.to_bytes()})
            log.info("Taking part in study %s.", name)
        elif is_new:
            log.info("Study %s waits for you: run `multibrain site approve`.", name)
        return reply(message, Consent(approved=approved).to_bytes())

    def _answer(self, message: Message, context: Context) -> Message:
        """The approval is read again for every round, so revoking it stops a study at once."""
        if "offer" not in context.state:
            return reply(message, refusal(Refusal.LOST))
        offer = Offer.from_bytes(cast(bytes, context.state["offer"]["offer"]))
        if not self._home.approvals.allows(offer):
            log.warning("Study %s is no longer approved.", study_id(offer.study))
            return reply(message, refusal(Refusal.UNAPPROVED))
        return answer(self._site_for(offer), message, context)

    def _site_for(self, offer: Offer) -> Site:
        """The same Site from round to round, because it keeps the data loaded."""
        if self._site is None or self._site[0] != offer:
            self._site = offer, self._make_site(study_id(offer.study))
            self._site[1].admit = partial(_admit, offer)
        return self._site[1]


def _admit(offer: Offer, study: Study, peers: dict[str, Peer]) -> None:
    require(study == offer.study, Refusal.UNAPPROVED, "it is not the study that was approved")
    keys = {site: peer.key for site, peer in peers.items()}
    same = not peers or keys == offer.keys
    require(same, Refusal.UNAPPROVED, "its sites or their keys are not those that were approved")
