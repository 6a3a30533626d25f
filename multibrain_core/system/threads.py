"""Use all cores for work that is mostly reading, writing and NumPy."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from os import cpu_count
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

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


def in_parallel(work: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """The results of `work` on each item, in order, computed on several threads."""
    with all_cores() as each:
        return list(each(work, items))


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
