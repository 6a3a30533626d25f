"""Use all cores for work that is mostly reading, writing and NumPy."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from os import cpu_count
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from multibrain_core.progress import paced

A = TypeVar("A")
B = TypeVar("B")

MOST_THREADS = 4
"""Each may hold a few whole images."""


@contextmanager
def all_cores() -> Iterator[Callable[..., Iterable[Any]]]:
    """A `map` on several threads. The first failure cancels what has not begun."""
    threads = min((cpu_count() or 1) + 1, MOST_THREADS)
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        yield pool.map


def in_parallel(work: Callable[[A], B], items: Iterable[A], step: str = "") -> list[B]:
    """The results of `work` on each item, in order, computed on several threads.

    If the `step` has a name, its progress is logged.
    """
    items = list(items)
    with all_cores() as each:
        results = each(work, items)
        return list(paced(step, results, len(items)) if step else results)


@contextmanager
def one_behind(work: Callable[[A], None]) -> Iterator[Callable[[A], None]]:
    """Hand items to another thread, in order. Each waits for the one before, and its errors."""
    with ThreadPoolExecutor(1) as pool:
        last = pool.submit(lambda: None)

        def hand_over(item: A) -> None:
            nonlocal last
            last.result()
            last = pool.submit(work, item)

        yield hand_over
        last.result()
