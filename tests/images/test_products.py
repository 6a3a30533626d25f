"""Products in strips, against NumPy's own in double precision."""

import numpy as np
import pytest

from multibrain_core.images.products import STRIP, along, mixed


@pytest.mark.parametrize("voxels", [0, 5, STRIP, 3 * STRIP + 7])
def test_strips_give_the_whole_product(voxels):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((9, voxels + 3), "f4")[:, :voxels]
    directions, coefficients = rng.standard_normal((4, voxels), "f4"), rng.normal(size=(2, 9))
    exact = values.astype(float)
    np.testing.assert_allclose(along(values, directions), exact @ directions.T, atol=1e-3)
    np.testing.assert_allclose(mixed(coefficients, values), coefficients @ exact, atol=1e-5)
