"""One exchange of bytes with the sites, over a Flower Grid."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from multibrain_core.errors import MultibrainError, PassingError, listed
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.messages import MESSAGE_TYPE, SMALL_BYTES

MESSAGE_LOST, REPLY_LOST, NODE_AWAY = 3, 4, 5
"""The codes of the errors that Flower's SuperLink gives in place of a reply."""

RESEND_SECONDS = 0.5


class SiteRefusedError(MultibrainError):
    """A site refused a whole round, which ends the run."""

    def __init__(self, site: str, code: Refusal) -> None:
        super().__init__(f"Site {site!r} stopped the study: {code.value}.")
        self.site, self.code = site, code


@dataclass
class FlowerLink:
    """The coordinator's end of Flower's Grid, which sends bytes to sites and awaits replies."""

    grid: Grid
    deadline: float = 3600
    """The seconds that a site has for one round, resends included."""
    sites: dict[int, str] = field(default_factory=dict)
    """The nodes that take part, with their names. If none are given, all that are online do."""

    def nodes(self) -> list[int]:
        """The node of every site in the study."""
        return sorted(self.sites or self.grid.get_node_ids())

    def exchange(
        self, payloads: dict[int, bytes], names: Mapping[int, str], kind: str = MESSAGE_TYPE
    ) -> dict[int, bytes]:
        """Every node's reply, or an error that names those without one.

        A message that was lost, or whose reply was, is sent again once its node is online.
        """
        replies: dict[int, bytes] = {}
        waiting = self._push(payloads, kind)
        start = pushed = time.monotonic()
        while True:
            for reply in self.grid.pull_messages(list(waiting)):
                node = waiting.pop(reply.metadata.reply_to_message_id, None)
                if node is not None and (payload := _payload(reply, names.get(node, node))):
                    replies[node] = payload
            if not (missing := payloads.keys() - replies.keys()):
                return replies
            now = time.monotonic()
            if now - start > self.deadline:
                late = listed(sorted(str(names.get(node, node)) for node in missing), len(missing))
                raise PassingError(f"No answer from {late} within {self.deadline:g} seconds.")
            if (lost := missing - set(waiting.values())) and now - pushed > RESEND_SECONDS:
                online = lost.intersection(self.grid.get_node_ids())
                waiting |= self._push({node: payloads[node] for node in online}, kind)
                pushed = now
            time.sleep(min(0.005 + (now - start) / 50, 0.25))

    def _push(self, payloads: dict[int, bytes], kind: str) -> dict[str, int]:
        messages = [Message(_content(payload), node, kind) for node, payload in payloads.items()]
        pushed = zip(self.grid.push_messages(messages), payloads, strict=True)
        return {name: node for name, node in pushed if name}


def _content(payload: bytes) -> RecordDict:
    if len(payload) <= SMALL_BYTES:
        return RecordDict({"round": ConfigRecord({"bytes": payload})})
    array = Array("uint8", (len(payload),), "bytes", payload)
    return RecordDict({"round": ArrayRecord({"bytes": array})})


def _payload(reply: Message, site: object) -> bytes | None:
    if reply.has_content():
        # Flower's `array_records` refers to itself, and would hold it until garbage is collected.
        content = reply.content["reply"]["bytes"]
        return content.data if isinstance(content, Array) else cast(bytes, content)
    if reply.error.code in (MESSAGE_LOST, REPLY_LOST, NODE_AWAY):
        return None
    if reply.error.reason in list(Refusal):
        raise SiteRefusedError(str(site), Refusal(reply.error.reason))
    raise MultibrainError(f"Site {site!r} did not answer; its log says why.")
