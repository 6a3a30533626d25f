"""Ranks and q-values, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from multibrain_core.numerics.linear.false_discovery import q_values
from multibrain_core.numerics.ranks import ranks


@pytest.mark.parametrize("rows", [0, 1, 2, 40])
def test_ranks_are_scipys_with_ties_and_gaps(rows):
    columns = np.random.default_rng(0).normal(size=(rows, 5)) * [0, 1, 3, 100, 1]
    columns = columns.round()
    columns[:1, 3:] = np.inf, np.nan
    np.testing.assert_array_equal(ranks(columns), stats.rankdata(columns, axis=0))
    stacked = np.stack([columns, -columns], axis=2)
    np.testing.assert_array_equal(ranks(stacked), stats.rankdata(stacked, axis=0))


@pytest.mark.parametrize("tests", [0, 1, 200])
def test_q_values_are_scipys(tests):
    p = (np.random.default_rng(0).random(tests) ** 3).round(3)
    np.testing.assert_allclose(q_values(p), stats.false_discovery_control(p), rtol=1e-14)
