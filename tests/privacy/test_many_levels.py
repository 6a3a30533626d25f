"""Pairs of levels are screened from their counts, and not from a column for each pair."""

import numpy as np
import pytest

from multibrain_core.privacy.identifying_columns import count_apart, count_varying


@pytest.mark.parametrize("people", [1, 2, 7, 8, 50])
def test_the_counts_are_those_of_the_differences(people):
    rng = np.random.default_rng(people)
    levels = (rng.random((people, 30)) < np.linspace(0, 1, 30)).astype(float)
    np.testing.assert_array_equal(
        count_apart(levels), count_varying(levels[:, :, None] - levels[:, None])
    )
