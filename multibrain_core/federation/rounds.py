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

from multibrain_core.data.confounds import Adjustment
from multibrain_core.federation.roster import Roster
from multibrain_core.statistics.base import Statistic

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """A request for one statistic's total over a roster, after any adjustment for confounds."""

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
