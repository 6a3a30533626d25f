"""Turn the questions of coroutines into rounds, and the sites' shares into totals."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterable
from hashlib import sha256
from math import prod
from typing import Any, TypeVar

import numpy as np

from multibrain_core import __version__
from multibrain_core.errors import FitError, InputError, MultibrainError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import NOT_YET, Question
from multibrain_core.privacy import fixed_point
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import Opening, Planned, Request, Round, Scaled, Update
from multibrain_core.protocol.replies import Answer, Reply
from multibrain_core.statistics.base import InWords, Statistic
from multibrain_core.study.schema import Study
from multibrain_server.exchange.flower_link import FlowerLink, SiteRefusedError

T = TypeVar("T")

Watcher = Callable[[str, int], None]
"""Told the step and the round's number as each round begins."""


class Aggregator:
    """The coordinator's side of one run: it sends rounds, and adds up the sites' shares."""

    def __init__(self, link: FlowerLink, watch: Watcher) -> None:
        self._link, self._watch = link, watch
        self._run = secrets.token_hex(16)
        self._names = dict(link.sites)
        self._updates: dict[str, list[Update]] = defaultdict(list)
        self._totals: dict[tuple[bytes, Roster], Any] = {}
        self._plan: Plan | None = None
        self.step = ""
        self.rounds = 0
        self.released: Counter[str] = Counter()

    def open(self, study: Study) -> list[Census]:
        """Start the study at every site. The censuses come in the order of the sites' names."""
        nodes = self._link.nodes()
        opening = Opening(study=study, version=__version__)
        censuses: list[Census] = []
        for node, reply in self._exchange(dict.fromkeys(nodes, ((opening,), ()))).items():
            assert reply.census is not None
            site = reply.census.site
            if (known := self._names.setdefault(node, site)) != site:
                raise MultibrainError(f"Site {known!r} calls itself {site!r}.")
            if any(census.site == site for census in censuses):
                raise InputError(f"Two sites are called {site!r}; rename one.")
            censuses.append(reply.census)
        return sorted(censuses, key=lambda census: census.site)

    def announce(self, step: str) -> None:
        """Of work that takes no round."""
        self._watch(step, self.rounds)

    def tell(self, updates: Update, sites: Iterable[str] | None = None) -> None:
        """Send an update with the next round, to all sites unless some are named."""
        if isinstance(updates, Planned):
            self._plan = updates.plan
        if isinstance(updates, Planned | Scaled):
            self._totals.clear()
        for site in self._names.values() if sites is None else sites:
            self._updates[site].append(updates)

    def drive(self, coroutine: Coroutine[Any, Any, T]) -> T:
        answers = None
        try:
            while True:
                answers = self._answer(coroutine.send(answers))
        except StopIteration as finished:
            return finished.value
        finally:
            coroutine.close()

    def totals(self, statistics: Iterable[Statistic[Any]], roster: Roster) -> list[Any]:
        """One round of its own, for totals that are too large to remember."""
        return self.round_of(Question(statistic, roster) for statistic in statistics)

    def round_of(self, questions: Iterable[Question]) -> list[Any]:
        """The same for questions that differ in their rosters."""
        requests = [Request(index=i, **vars(question)) for i, question in enumerate(questions)]
        shares = self.send(requests)
        totals = [self._total(request, shares[request.index]) for request in requests]
        for total in totals:
            if isinstance(total, Exception):
                raise total
        return totals

    def send(self, requests: Iterable[Request] = ()) -> dict[int, dict[str, Answer]]:
        """One round: the waiting updates and these requests. Shares come by request and site."""
        assert self._plan is not None
        asked: dict[str, list[Request]] = defaultdict(list)
        for request in requests:
            for site in self._plan.sites(request.roster):
                asked[site].append(request)
        contents = {
            node: (tuple(self._updates.pop(site, ())), tuple(asked[site]))
            for node, site in self._names.items()
            if site in asked or site in self._updates
        }
        shares: dict[int, dict[str, Answer]] = defaultdict(dict)
        for node, reply in self._exchange(contents).items():
            site = self._names[node]
            for request, share in zip(asked[site], reply.shares, strict=True):
                shares[request.index][site] = share
        return shares

    def _answer(self, questions: list[Question]) -> list[Any]:
        """Equal questions are asked once in a study, whichever methods and folds they come from.

        Known totals are given first, so that what is asked next can still join this round.
        """
        keys = []
        for question in questions:
            text, numbers = question.statistic.encode()
            if question.adjustment:
                numbers = np.append(numbers, question.adjustment.slopes)
            keys.append(
                key := (sha256(text.encode() + numbers.tobytes()).digest(), question.roster)
            )
            if not np.isfinite(numbers).all():
                self._totals[key] = FitError("the fit diverged")
        if any(key in self._totals for key in keys):
            return [self._totals.get(key, NOT_YET) for key in keys]
        distinct = dict(zip(keys, questions, strict=True)).items()
        new = {
            key: Request(index=i, **vars(question)) for i, (key, question) in enumerate(distinct)
        }
        shares = self.send(new.values())
        for key, request in new.items():
            self._totals[key] = self._total(request, shares[request.index])
        return [self._totals[key] for key in keys]

    def _total(self, request: Request, answers: dict[str, Answer]) -> Any:
        """The statistic's named tuple, or the error to raise in whoever asked."""
        kind = request.statistic.kind
        for site, answer in sorted(answers.items()):
            if isinstance(answer, Refusal):
                return FitError(f"site {site!r} refused {kind}: {answer.value}")
        total = _add_up(request.statistic, [answers[site] for site in sorted(answers)])
        self.released[kind] += sum(map(np.size, total))
        return total

    def _exchange(
        self, contents: dict[int, tuple[tuple[Update, ...], tuple[Request, ...]]]
    ) -> dict[int, Reply]:
        self.rounds += 1
        self._watch(self.step, self.rounds)
        payloads: dict[int, bytes] = {}
        encoded: dict[tuple[int, ...], bytes] = {}
        for node, (updates, requests) in contents.items():
            if (same := tuple(map(id, updates + requests))) not in encoded:
                asked = Round(run=self._run, number=self.rounds, updates=updates, requests=requests)
                encoded[same] = asked.to_bytes()
            payloads[node] = encoded[same]
        replies = {}
        for node, payload in self._link.exchange(payloads, self._names).items():
            replies[node] = reply = Reply.from_bytes(payload)
            if reply.refusal:
                raise SiteRefusedError(self._names.get(node, f"node {node}"), reply.refusal)
        return replies


def _add_up(statistic: Statistic[Any], shares: list[Any]) -> Any:
    if isinstance(statistic, InWords):
        return statistic.total(statistic.words(len(shares)).total([each.words for each in shares]))
    terms = [share.numbers for share in shares]
    numbers = fixed_point.total(terms) if terms[0].ndim == 2 else np.sum(terms, axis=0)
    numbers.flags.writeable = False
    shapes = shares[0].shapes
    fields = np.split(numbers, np.cumsum([prod(shape) for shape in shapes])[:-1])
    fields = [
        np.rint(f) + 0 if whole else f for f, whole in zip(fields, shares[0].whole, strict=True)
    ]
    return statistic.total._make(
        field.reshape(shape) if shape else field.item()
        for field, shape in zip(fields, shapes, strict=True)
    )
