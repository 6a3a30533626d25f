"""A Flower Grid whose sites are dealt out among this process and its forks."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from flwr.app import Message
from threadpoolctl import threadpool_limits

from multibrain_client.answering.app import client_app
from multibrain_client.answering.site import Site
from multibrain_simulations.grid import LocalGrid
from multibrain_simulations.parallel.forks import here, in_fork, portable

Answered = tuple[Message, Exception | None]
"""A site's reply, and why it refused, if it did."""


class ForkedGrid(LocalGrid):
    """A LocalGrid on several cores. Each site stays in one process; only its failures return."""

    def __init__(self, sites: list[Site]) -> None:
        super().__init__(map(client_app, sites))
        self._sites = dict(zip(self.get_node_ids(), sites, strict=True))
        self._lanes = [here(self._answer)]

    @contextmanager
    def spread(self, processes: int) -> Iterator[None]:
        """Use this many processes during the block, which must hold the whole study."""
        with threadpool_limits(1), ExitStack() as forks:
            others = range(min(processes, len(self._sites)) - 1)
            self._lanes += [forks.enter_context(in_fork(self._answer)) for _ in others]
            yield

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        dealt: list[list[Message]] = [[] for _ in self._lanes]
        for message in messages:
            dealt[message.metadata.dst_node_id % len(dealt)].append(message)
        names = [self._name(message) for message in messages]
        for result in [start(own) for start, own in zip(self._lanes, dealt, strict=True)]:
            for reply, failure in result():
                self._replies[reply.metadata.reply_to_message_id] = reply
                self._sites[reply.metadata.src_node_id].failure = failure
        return names

    def _answer(self, messages: list[Message]) -> list[Answered]:
        replies = list(map(self._reply, messages))
        failures = (self._sites[reply.metadata.src_node_id].failure for reply in replies)
        return [(r, f and portable(f)) for r, f in zip(replies, failures, strict=True)]
