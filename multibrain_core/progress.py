"""Say how far long work has come, and how long the rest will take."""

import logging
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)

SOONEST, LATEST = 2, 30
"""The seconds between two reports. Within these, there is one for each tenth of the work."""


def paced(
    step: str, items: Iterable[T], total: int, say: Callable[[str], None] = log.info
) -> Iterator[T]:
    """The items, with reports such as "Reading: 40%, about 3 min left". Short work has none.

    The time left supposes that the `total` items take alike.
    """
    start = said = monotonic()
    tenth = 0
    for done, item in enumerate(items, 1):
        yield item
        now, share = monotonic(), done / total
        if done < total and now - said >= (SOONEST if int(10 * share) > tenth else LATEST):
            left = _roughly((now - start) * (1 - share) / share)
            say(f"{step}: {int(100 * share)}%, about {left} left")
            said, tenth = now, int(10 * share)


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
