"""ComBat for one scanner, a block of voxels at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multibrain_core.images.blocks import Rows, VoxelBlock, places, rows_of
from multibrain_core.numerics.combat_model import FEWEST, ScannerPrior
from multibrain_core.values import Array, Mask, VoxelArray


@dataclass(frozen=True)
class Batch:
    """People who are harmonised alike."""

    scanner: str
    rows: Rows
    guides: Rows | None
    """Those from whom the scanner's effect is estimated, if they are enough."""
    known: VoxelArray | None = None
    """Or else the effect as it was saved: (γ, δ) at every voxel."""
    expected: VoxelArray | None = None
    """How far the guides' kind of people lies above β'c, at every voxel."""

    @classmethod
    def of(cls, scanner: str, rows: Mask, guides: Mask) -> Self:
        return cls(scanner, rows_of(rows), rows_of(guides) if guides.sum() >= FEWEST else None)

    def estimates(
        self, block: VoxelBlock, values: VoxelArray, terms: Array
    ) -> tuple[int, VoxelArray, VoxelArray]:
        """The number of guides, and their means and variances of (x − β'c)/σ."""
        assert block.slopes is not None
        assert block.spread is not None
        own, design = values[self.guides], terms[self.guides].astype(np.float32)
        if design.size:
            fitted = design @ block.slopes
            own = np.subtract(own, fitted, out=fitted)
        people = len(own)
        means = np.full(people, 1 / people, np.float32) @ own
        variances = (np.einsum("ij,ij->j", own, own) - people * means**2) / (people - 1)
        if self.expected is not None:
            means -= self.expected[block.voxel_range.start + places(block.kept)]
        return people, means / block.spread, variances / block.spread**2

    def prior(self, block: VoxelBlock, values: VoxelArray, terms: Array) -> ScannerPrior:
        """This block's share of it."""
        if self.guides is None:
            return ScannerPrior(0, 0, 0, 0, 0)
        return ScannerPrior.of(*self.estimates(block, values, terms)[1:])

    def effect(
        self, block: VoxelBlock, values: VoxelArray, terms: Array, prior: ScannerPrior
    ) -> VoxelArray:
        """(γ, δ) at the block's kept voxels."""
        if self.known is not None:
            return self.known[:, block.voxel_range.start + places(block.kept)]
        if self.guides is None or not values.size:
            return np.outer([0, 1], np.ones(values.shape[1])).astype(np.float32)
        return np.array(prior.posterior(*self.estimates(block, values, terms)))


def correction(block: VoxelBlock, effect: VoxelArray) -> tuple[VoxelArray, VoxelArray]:
    """The gain and offsets by which x · gain + (c, 1) @ offsets = (x − β'c − σγ)/δ + β'c."""
    assert block.slopes is not None
    assert block.spread is not None
    location, gain = effect[0], 1 / effect[1]
    return gain, np.vstack([block.slopes * (1 - gain), -block.spread * location * gain])
