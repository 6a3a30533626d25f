"""Straight-line code that shares rounds.

A method awaits totals. Awaiting suspends it and passes its requests up to whoever drives the
study; `together` steps many coroutines side by side and passes all their requests up at once. So
a study takes as many rounds as its longest method. There is no event loop, and nothing races.
"""

import types
from collections import defaultdict
from collections.abc import Coroutine, Generator, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from multibrain_core.data.confounds import Adjustment
from multibrain_core.federation.roster import Roster
from multibrain_core.statistics.base import Gradient, Stack, Statistic

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """A request for one statistic's total over a roster, after any adjustment for confounds."""

    statistic: Statistic[Any]
    roster: Roster
    adjustment: Adjustment | None = None


NOT_YET = object()
"""In place of a total, while other coroutines catch up on totals that are already known."""


@types.coroutine
def ask(questions: list[Question]) -> Generator[list[Question], list[Any], list[Any]]:
    """Wait for the totals: one round, or none if all are known. A failed question raises."""
    answers: list[Any] = [NOT_YET] * len(questions)
    while waiting := [place for place, answer in enumerate(answers) if answer is NOT_YET]:
        received = yield [questions[place] for place in waiting]
        for place, answer in zip(waiting, received, strict=True):
            answers[place] = answer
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


async def stacking(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `together`, but a round's questions that differ only in their layers are asked as one.

    So a fit for each target site costs a source one request a round, however many they are.
    """
    steps, answers = together(coroutines), None
    try:
        while True:
            questions = steps.send(answers)  # type: ignore[arg-type]
            alike: dict[Any, list[int]] = defaultdict(list)
            for place, question in enumerate(questions):
                alike[_likeness(question) or place].append(place)
            stacks = [[questions[place] for place in places] for places in alike.values()]
            totals = await ask(list(map(_joined, stacks)))
            found: dict[int, Any] = {}
            for places, stack, total in zip(alike.values(), stacks, totals, strict=True):
                found.update(zip(places, _parted(total, stack), strict=True))
            answers = [found[place] for place in range(len(questions))]
    except StopIteration as finished:
        return finished.value
    finally:
        steps.close()


def _likeness(question: Question) -> tuple[Any, ...] | None:
    """All that the layers of one stack have in common, if the statistic can be stacked."""
    if not isinstance(asked := question.statistic, Stack):
        return None
    shared = [value for name, value in asked if name not in (*asked.stacked, "effective_n")]
    shapes = [getattr(asked, name).shape[1:] for name in asked.stacked]
    return *shared, *shapes, question.roster.sources, id(question.adjustment)


def _joined(questions: list[Question]) -> Question:
    first, each = questions[0], [question.statistic for question in questions]
    if not isinstance(first.statistic, Stack):
        return first
    names = first.statistic.stacked
    fields: dict[str, Any] = {n: np.concatenate([getattr(s, n) for s in each]) for n in names}
    if sizes := [s.effective_n for s in each if isinstance(s, Gradient)]:
        fields["effective_n"] = min(sizes)
    target_sites = tuple(part for question in questions for part in question.roster.target_sites)
    roster = first.roster.replace(target_sites=target_sites)
    return Question(first.statistic.replace(**fields), roster, first.adjustment)


def _parted(total: Any, questions: list[Question]) -> list[Any]:
    if len(questions) == 1:
        return [total]
    ends = np.cumsum([question.statistic.layers for question in questions])[:-1]
    return list(map(total._make, zip(*(np.split(field, ends) for field in total), strict=True)))
