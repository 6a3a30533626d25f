"""Use all cores for work that is mostly reading, writing and NumPy."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from typing import TypeVar

from threadpoolctl import threadpool_limits

A = TypeVar("A")
B = TypeVar("B")

MOST_THREADS = 4
"""Each may hold a few whole images."""


def in_parallel(work: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """The first failure cancels what has not begun."""
    with threadpool_limits(1), ThreadPoolExecutor(min(cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(work, items))
