"""One round of a dry run, in which every site's answer counts, and a refusal ends nothing."""

import secrets

from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.census import Standing
from multibrain_core.protocol.messages import Rehearsal, Round
from multibrain_core.protocol.replies import Reply
from multibrain_server.exchange.flower_link import FlowerLink, SiteRefusedError


def ask_standings(
    link: FlowerLink, rehearsal: Rehearsal, but: dict[str, Refusal]
) -> tuple[list[Standing], dict[str, Refusal]]:
    """Where each of the link's sites stands, and why others, with those in `but`, cannot say."""
    payload = Round(run=secrets.token_hex(16), number=1, updates=(rehearsal,)).to_bytes()
    payloads = {node: payload for node, site in link.sites.items() if site not in but}
    standings, failures = [], dict(but)
    for node, answer in link.exchange(payloads, link.sites).items():
        reply, site = Reply.from_bytes(answer), link.sites[node]
        if reply.refusal in (Refusal.LOST, Refusal.UNAPPROVED):
            raise SiteRefusedError(site, reply.refusal)
        if reply.standing:
            standings.append(reply.standing.replace(site=site))
        else:
            failures[site] = reply.refusal or Refusal.FAILED
    return sorted(standings, key=lambda standing: standing.site), failures
