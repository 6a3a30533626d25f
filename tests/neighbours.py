"""Run a study on two data sets that differ in one person's clinical value, and compare.

    assert_protected(study, tables, changed(tables, "site", row=3, diagnosis="patient"), tmp_path)

The second run is given the noise that makes its noisy shares equal the first's. Then every byte
that the coordinator receives must be the same, and the noise must have moved by no more than μ.
"""

from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from helpers import make_sites

from benchmarks.recording import Recording, record
from multibrain_client.answering import site as site_module
from multibrain_client.disclosure.protection import guard
from multibrain_core.privacy.gaussian import mu_of


def changed(tables, site, row, **values):
    """The tables, with these values in one row, counted from 0, of one site's."""
    table = tables[site].copy()
    for column, value in values.items():
        table[column] = table[column].mask(np.arange(len(table)) == row, value)
    return tables | {site: table}


@dataclass
class Comparison:
    recording: Recording
    """Of the first run."""
    differences: list[str]
    """What the coordinator received in one run and not in the other."""
    movement: float
    """How far the noisy totals moved, in standard deviations of the noise that hides them."""


def compare(study, first, second, folder, sites=make_sites):
    """Run a study on both data sets, from which `sites(study, data, folder)` makes the sites."""
    one = _Run()
    other = _Run(like=one)
    recordings = [
        run.record(study, sites(study, data, Path(mkdtemp(dir=folder))))
        for run, data in ((one, first), (other, second))
    ]
    pairs = zip_longest(*(recording.exchanges for recording in recordings))
    differences = [line for pair in pairs for line in _differences(*pair)]
    return Comparison(recordings[0], differences, float(np.linalg.norm(other.moves)))


def assert_protected(study, first, second, folder, sites=make_sites, noisy=True):
    """The study runs to its end, and the change shows only in any noisy totals, within its μ."""
    found = compare(study, first, second, folder, sites)
    assert not isinstance(found.recording.outcome, Exception), found.recording.outcome
    assert not found.differences, found.differences[:3]
    assert (found.movement > 0) == noisy
    assert found.movement <= mu_of(study.epsilon or 5), found.movement
    return found


@dataclass
class _Run:
    like: "_Run | None" = None
    shares: dict = field(default_factory=dict)
    """For each site and request, the share without its noise and with it."""
    moves: list = field(default_factory=list)

    def record(self, study, sites):
        noised, draw, deviations = guard.Guard.noised, guard.draw, []

        def drawn(key, count, deviation):
            deviations.append(deviation)
            return draw(key, count, deviation)

        def replayed(own, steps, request, plan, rows):
            key = own._secret.public_key, own.context.of(request)
            self.shares[key] = steps, noised(own, steps, request, plan, rows)
            if not self.like or key not in self.like.shares:
                return self.shares[key][1]
            before, share = self.like.shares[key]
            # One of the other sites may be the coordinator's, which knows its own noise.
            hiding = deviations.pop() * np.sqrt(max(len(plan.sites(request.roster)) - 1, 1))
            self.moves.append(np.linalg.norm(steps - before) / hiding)
            return share

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(guard, "draw", drawn)
            patch.setattr(guard.Guard, "noised", replayed)
            # Both are as good as random to whoever lacks the site's secret.
            patch.setattr(guard, "edition", lambda *_: "0" * 32)
            patch.setattr(site_module.secrets, "token_hex", lambda size: "00" * size)
            return record(study, sites)


def _differences(one, other):
    if not (one and other) or one.site != other.site:
        yield f"round {(one or other).round.number}: only one run asked {(one or other).site!r}"
    elif one.reply.to_bytes() != other.reply.to_bytes():
        shares = zip(one.round.requests, one.reply.shares, other.reply.shares, strict=False)
        kinds = [request.statistic.kind for request, a, b in shares if _plain(a) != _plain(b)]
        parts = ("refusal", "census", "standing")
        kinds += [part for part in parts if getattr(one.reply, part) != getattr(other.reply, part)]
        yield f"round {one.round.number}: {one.site!r} differs in {sorted(set(kinds))}"


def _plain(answer):
    return answer if isinstance(answer, str) else answer.to_bytes()
