"""Products of matrices that have a few rows and a block's many voxels.

They are taken in strips, which BLAS multiplies without first copying them. NumPy also lets other
threads run meanwhile, as it does not for one product with a small result.
"""

import numpy as np

from multibrain_core.values import Array, VoxelArray

STRIP = 1024


def along(values: VoxelArray, directions: VoxelArray) -> Array:
    """`values @ directions.T`."""
    (ours, rest), (theirs, their_rest) = _strips(values), _strips(directions)
    return np.asarray(np.sum(ours @ theirs.mT, axis=0, dtype=float) + rest @ their_rest.T)


def mixed(coefficients: Array, values: VoxelArray) -> VoxelArray:
    """`coefficients @ values`, in single precision."""
    weights = np.ascontiguousarray(coefficients, np.float32)
    mixtures = np.empty((len(weights), values.shape[1]), np.float32)
    for part, out in zip(_strips(values), _strips(mixtures), strict=True):
        np.matmul(weights, part, out=out)
    return mixtures


def _strips(rows: VoxelArray) -> tuple[VoxelArray, VoxelArray]:
    """Views of the whole strips, as (strips, rows, voxels), and of what is left."""
    whole = (count := rows.shape[1] // STRIP) * STRIP
    return rows[:, :whole].reshape(len(rows), count, STRIP).swapaxes(0, 1), rows[:, whole:]
