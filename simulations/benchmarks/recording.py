"""All that the coordinator sends and receives in a study, and the totals that it can form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.common.serde import message_to_proto

from multibrain_client.answering.app import client_app, payload
from multibrain_client.answering.site import Site
from multibrain_core.data.feature_space import Space
from multibrain_core.errors import MultibrainError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.privacy import fixed_point
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import Planned, Request, Round, Scaled
from multibrain_core.protocol.replies import Answer, Reply
from multibrain_core.statistics.base import InWords, Stack, Statistic
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.app import server_app
from multibrain_server.results import Outcome
from multibrain_simulations.grid import COORDINATOR, LocalGrid, new_context

N = TypeVar("N")


@dataclass(frozen=True)
class Exchange:
    """One message to a site, and its reply."""

    site: str
    sent: Message
    received: Message

    @cached_property
    def round(self) -> Round:
        return Round.from_bytes(_payload(self.sent))

    @cached_property
    def reply(self) -> Reply:
        return Reply.from_bytes(_payload(self.received))


@dataclass(frozen=True)
class ReadableTotal:
    """A total that the coordinator can read, and the parts whose people are behind it."""

    statistic: Statistic[Any]
    roster: Roster
    parts: tuple[Part, ...]
    total: Any

    @property
    def people(self) -> int:
        return sum(part.people for part in self.parts)


@dataclass(frozen=True)
class Recording:
    """Every exchange of a study, and how the study ended."""

    exchanges: list[Exchange]
    outcome: Outcome[PredictionResults] | MultibrainError

    @property
    def received(self) -> bytes:
        """The sites' messages as Flower serialises them, with their metadata and errors."""
        return b"".join(message_to_proto(e.received).SerializeToString() for e in self.exchanges)

    @property
    def censuses(self) -> list[Census]:
        return [each.reply.census for each in self.exchanges if each.reply.census]

    @cached_property
    def plan(self) -> Plan:
        return self._last(Planned).plan

    @cached_property
    def space(self) -> Space:
        return self._last(Scaled).space

    @cached_property
    def releases(self) -> list[ReadableTotal]:
        """The total of each request that all answered, and each share that came unmasked."""
        requests: dict[tuple[int, int], tuple[Request, Plan]] = {}
        answers: dict[tuple[int, int], dict[str, Answer]] = defaultdict(dict)
        for exchange in self.exchanges:
            for updates in exchange.round.updates:
                if isinstance(updates, Planned):
                    plan = updates.plan
            for request, share in zip(exchange.round.requests, exchange.reply.shares, strict=False):
                key = exchange.round.number, request.index
                requests[key], answers[key][exchange.site] = (request, plan), share
        return [each for key in sorted(requests) for each in _read(*requests[key], answers[key])]

    def of(self, kind: type[Statistic[Any]]) -> list[ReadableTotal]:
        return [release for release in self.releases if isinstance(release.statistic, kind)]

    def _last(self, kind: type[N]) -> N:
        return [n for each in self.exchanges for n in each.round.updates if isinstance(n, kind)][-1]


def record(study: Study, sites: list[Site]) -> Recording:
    """Run a study in this process. One that stops is recorded up to there."""
    grid = _TappedGrid({site.name: client_app(site) for site in sites})
    outcomes: list[Outcome[PredictionResults]] = []
    try:
        server_app(study, outcomes.append, lambda *_: None)(grid, new_context(COORDINATOR))
    except MultibrainError as error:
        return Recording(grid.exchanges, error)
    return Recording(grid.exchanges, outcomes[0])


class _TappedGrid(LocalGrid):
    """A local Grid that keeps every exchange."""

    def __init__(self, apps: dict[str, ClientApp]) -> None:
        super().__init__(apps.values())
        self._sites = dict(zip(self.get_node_ids(), apps, strict=True))
        self._sent: dict[str, Message] = {}
        self.exchanges: list[Exchange] = []

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        names = super().push_messages(messages)
        self._sent.update(zip(names, messages, strict=True))
        return names

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = super().pull_messages(message_ids)
        for reply in replies:
            sent = self._sent.pop(reply.metadata.reply_to_message_id)
            self.exchanges.append(Exchange(self._sites[sent.metadata.dst_node_id], sent, reply))
        return replies


def _payload(message: Message) -> bytes:
    (record,) = message.content.values()
    assert list(record) == ["bytes"]
    return payload(message)


def _read(request: Request, plan: Plan, answers: dict[str, Answer]) -> Iterator[ReadableTotal]:
    """A share that decodes to numbers within the sites' limit has no mask, whatever its form."""
    shares = {site: share for site, share in answers.items() if not isinstance(share, Refusal)}
    rings = [list(shares)] if len(shares) == len(answers) > 1 else []
    for ring in rings + [[site] for site in shares]:
        if fields := _decoded(request.statistic, [shares[site] for site in ring], len(answers)):
            parts = tuple(part for part in plan.members(request.roster) if part.site in ring)
            total = request.statistic.total._make(fields)
            yield from _layers(ReadableTotal(request.statistic, request.roster, parts, total))


def _layers(whole: ReadableTotal) -> Iterator[ReadableTotal]:
    """Each layer of a stack is a total of its own, over the sources and one target site at most."""
    if not isinstance(whole.statistic, Stack):
        yield whole
        return
    for layer in range(whole.statistic.layers):
        roster = whole.roster.replace(target_sites=whole.roster.target_sites[layer : layer + 1])
        total = whole.total._make(field[layer] for field in whole.total)
        parts = tuple(filter(roster.holds, whole.parts))
        yield ReadableTotal(whole.statistic.layer(layer), roster, parts, total)


def _decoded(statistic: Statistic[Any], shares: list[Any], sites: int) -> list[Array]:
    """The fields of the shares' sum, or none if it is noise."""
    if isinstance(statistic, InWords):
        numbers = statistic.words(sites).total([share.words for share in shares])
        return [numbers] if np.all(np.abs(numbers) < statistic.limit * len(shares)) else []
    terms = [share.numbers for share in shares]
    numbers = fixed_point.total(terms) if terms[0].ndim == 2 else np.sum(terms, axis=0)
    readable = numbers.size and np.all(np.abs(numbers) < fixed_point.LIMIT)
    return list(_fields(numbers, shares[0].shapes)) if readable else []


def _fields(numbers: Array, shapes: tuple[tuple[int, ...], ...]) -> Iterator[Array]:
    fields = np.split(numbers, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return (field.reshape(shape) for field, shape in zip(fields, shapes, strict=True))
