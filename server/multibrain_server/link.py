"""One exchange of bytes with the sites, over a Flower Grid."""

import time
from dataclasses import dataclass

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

from multibrain_core.errors import MultibrainError, listed
from multibrain_core.protocol import MESSAGE_TYPE

POLL_SECONDS = 0.02


@dataclass
class Link:
    grid: Grid
    deadline: float = 3600
    """The seconds that a site has for one round."""

    def nodes(self) -> list[int]:
        return sorted(self.grid.get_node_ids())

    def exchange(self, payloads: dict[int, bytes], names: dict[int, str]) -> dict[int, bytes]:
        """Every node's reply, or an error that names those without one."""
        messages = [
            Message(_content(payload), node, MESSAGE_TYPE) for node, payload in payloads.items()
        ]
        waiting = dict(zip(self.grid.push_messages(messages), payloads, strict=True))
        replies, give_up = {}, time.monotonic() + self.deadline
        while True:
            for reply in self.grid.pull_messages(list(waiting)):
                node = waiting.pop(reply.metadata.reply_to_message_id)
                if reply.has_error():
                    raise MultibrainError(f"Site {names.get(node, node)!r} did not answer.")
                replies[node] = (
                    reply.content.array_records["reply"].to_numpy_ndarrays()[0].tobytes()
                )
            if not waiting:
                return replies
            if time.monotonic() > give_up:
                late = listed(names.get(node, node) for node in waiting.values())
                raise MultibrainError(f"No answer from {late} within {self.deadline:g} seconds.")
            time.sleep(POLL_SECONDS)


def _content(payload: bytes) -> RecordDict:
    return RecordDict({"round": ArrayRecord([np.frombuffer(payload, dtype=np.uint8)])})
