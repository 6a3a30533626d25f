"""What a site releases again must not change with NumPy's way of drawing normal deviates."""

import re
from pathlib import Path

import numpy as np
import pytest

from multibrain_client.disclosure.secret import Secret
from multibrain_core.numerics.normals import TAIL, normals

ROOT = Path(__file__).parents[2]


def test_the_deviates_are_those_of_the_first_release(monkeypatch):
    """The numbers are NumPy 2's, which version 0.1.0 used."""
    monkeypatch.delattr(np.random, "default_rng")
    drawn = normals(0, 100_000)
    assert (np.abs(drawn) > TAIL).sum() == 34
    assert drawn @ np.cos(np.arange(len(drawn))) == pytest.approx(-266.39496941820335, abs=1e-9)
    coefficients = Secret(bytes(32)).normals(["sub-01"], 2)[0]
    assert coefficients == pytest.approx([1.2388055375253597, 0.14102263591647893], abs=1e-13)


def test_nothing_else_draws_from_numpy():
    sources = (p for f in ("client", "server", "multibrain_core") for p in (ROOT / f).rglob("*.py"))
    drawing = {p.name for p in sources if re.search(r"(np|numpy)\.random", p.read_text("utf-8"))}
    assert drawing == {"normals.py"}
