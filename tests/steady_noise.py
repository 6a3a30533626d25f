"""A pytest plugin that gives a test's studies the same noise on every machine.

A site keys its noise by every bit of what it is told, and the last bits differ between processors.
A test would then pass on one machine and meet an unlucky draw on another. So each key is replaced
by its number among those of its site, seed and statistic. Equal keys stay equal, and others differ.
"""

from collections import defaultdict
from contextvars import ContextVar

import pytest

from multibrain_client.disclosure.protection import guard

ASKED, KEYS = ContextVar("asked"), defaultdict(dict)
DRAW = guard.draw


def pytest_configure():
    noised = guard.Guard.noised

    def noted(own, steps, request, plan, rows):
        ASKED.set((own._secret.public_key, own._study.seed, request.statistic.kind))
        return noised(own, steps, request, plan, rows)

    def drawn(key, count, deviation):
        known = KEYS[ASKED.get()]
        number = known.setdefault(key, len(known))
        return DRAW(repr((ASKED.get(), number)).encode(), count, deviation)

    guard.Guard.noised, guard.draw = noted, drawn


@pytest.fixture
def real_noise(monkeypatch):
    """For a study that is compared with one in other processes, which have no such plugin."""
    monkeypatch.setattr(guard, "draw", DRAW)


def pytest_runtest_teardown():
    KEYS.clear()


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    """A shared fixture is made for whichever test comes first, whose noise must not show that."""
    try:
        return (yield)
    finally:
        if fixturedef.scope != "function":
            KEYS.clear()
