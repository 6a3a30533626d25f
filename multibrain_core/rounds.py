"""Straight-line code that shares rounds.

A method awaits totals. Awaiting suspends it and passes its requests up to whoever drives the
study; `together` steps many coroutines side by side and passes all their requests up at once. So
a study takes as many rounds as its longest method. There is no event loop, and nothing races.
"""

import types
from collections.abc import Coroutine, Generator, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from pydantic import NonNegativeInt

from multibrain_core.adjustment import Adjustment
from multibrain_core.statistics.base import Statistic
from multibrain_core.values import Value

T = TypeVar("T")


class Part(Value):
    """A site's contributing people, or those of them in one group if the site had to be split."""

    site: str
    group: int | None
    """None at a target: a site that is adapted to but not learned from."""
    people: int
    scanners: tuple[int, ...] = ()
    """The people on each scanner, if it has several."""


def stands_apart(site: str | None, parts: tuple[Part, ...]) -> bool:
    """Whether no other site is in any of this site's groups."""
    own = {part.group for part in parts if part.site == site} - {None}
    return all(part.site == site for part in parts if part.group in own)


class Roster(Value):
    """Whose results are added up."""

    groups: tuple[int, ...]
    site: str | None = None
    """If given, only this site's people in those groups."""
    scanner: NonNegativeInt | None = None
    """If given, only those on this scanner of that site."""
    guest: Part | None = None
    """A part outside those groups that is added too, without its labels."""

    def holds(self, part: Part) -> bool:
        return part == self.guest or (part.group in self.groups and self.site in (None, part.site))


@dataclass(frozen=True)
class Question:
    statistic: Statistic[Any]
    roster: Roster
    adjustment: Adjustment | None = None


@types.coroutine
def ask(questions: list[Question]) -> Generator[list[Question], list[Any], list[Any]]:
    """Wait one round for the totals. A question that failed is answered with its exception."""
    answers = yield questions
    for answer in answers:
        if isinstance(answer, Exception):
            raise answer
    return answers


@types.coroutine
def together(
    coroutines: Iterable[Coroutine[Any, Any, T]],
) -> Generator[list[Question], list[Any], list[T]]:
    """Run coroutines in the same rounds and return their results in order."""
    tasks = list(coroutines)
    results: dict[int, T] = {}
    inbox: dict[int, list[Any] | None] = dict.fromkeys(range(len(tasks)))
    try:
        while True:
            asked: dict[int, list[Question]] = {}
            for index, received in inbox.items():
                try:
                    asked[index] = tasks[index].send(received)
                except StopIteration as finished:
                    results[index] = finished.value
            if not asked:
                return [results[index] for index in range(len(tasks))]
            answers = iter((yield [question for some in asked.values() for question in some]))
            inbox = {index: list(islice(answers, len(some))) for index, some in asked.items()}
    finally:
        for task in tasks:
            task.close()
