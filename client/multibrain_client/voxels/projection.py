"""Everyone's scores on directions that arrive a block of voxels at a time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.data.columns import covariate_columns, filled, typical
from multibrain_client.data.records import Records
from multibrain_client.voxels.correction import Batch, correction
from multibrain_core.data.feature_space import Space
from multibrain_core.images.blocks import BasisBlock, VoxelBlock
from multibrain_core.images.products import along
from multibrain_core.numerics.combat_model import ScannerPrior
from multibrain_core.numerics.design import with_intercept
from multibrain_core.values import Array, Mask, Value, VoxelArray

NOTHING = np.zeros(())


class RunningSums(Value):
    """A site's sums over the voxel blocks so far, in two passes through its images."""

    voxels: int = 0
    sketch: Array = NOTHING
    """(people, directions), from the first time."""
    priors: Array = NOTHING
    """(batches, the fields of a prior), likewise."""
    scores: Array = NOTHING
    harmonised: Array = NOTHING
    """Both (people, directions), from the second."""


@dataclass(frozen=True)
class Projector:
    """The projection of a site's voxel blocks onto a basis, with and without ComBat."""

    terms: Array
    """(people, any): the standardised covariates, whose effects ComBat keeps."""
    batches: list[Batch]

    @classmethod
    def of(cls, records: Records, space: Space, members: Mask, scanner: np.ndarray) -> Self:
        """Members are harmonised by `scanner` and from each other alone, as they are released."""
        columns = covariate_columns(records, space.layout)
        layout, width = space.layout.replace(features=()), columns.shape[1]
        centre, scale = (each[len(each) - width :] for each in (space.centre, space.scale))
        usual = typical(columns[members] if members.any() else columns, layout)
        terms = (filled(columns, filled(usual, centre)) - centre) / scale

        numbers = np.full(len(members), -1)
        numbers[members] = scanner
        batches = [Batch.of("", numbers == n, numbers == n) for n in np.unique(scanner)]
        in_study = ~records.among(records.predicted_only)
        for name in np.unique(records.scanner[~members]).tolist():
            here = records.scanner == name
            batches.append(Batch.of(name, here & ~members, here & in_study))
        return cls(terms, batches)

    def first(
        self, running_sums: RunningSums, basis_block: BasisBlock, values: VoxelArray
    ) -> RunningSums:
        sketch = running_sums.sketch + along(values, basis_block.directions)
        return running_sums.replace(sketch=sketch)

    def estimate(
        self, running_sums: RunningSums, block: VoxelBlock, values: VoxelArray
    ) -> RunningSums:
        if block.spread is None:
            return running_sums
        priors = [batch.prior(block, values, self.terms) for batch in self.batches]
        return running_sums.replace(priors=running_sums.priors + np.array(priors))

    def effects(
        self, running_sums: RunningSums, block: VoxelBlock, values: VoxelArray
    ) -> list[VoxelArray]:
        if block.spread is None:
            return []
        priors = map(ScannerPrior._make, running_sums.priors.tolist())
        pairs = zip(self.batches, priors, strict=True)
        return [batch.effect(block, values, self.terms, prior) for batch, prior in pairs]

    def second(
        self,
        running_sums: RunningSums,
        basis_block: BasisBlock,
        values: VoxelArray,
        effects: list[VoxelArray],
    ) -> RunningSums:
        directions = basis_block.directions
        harmonised = np.zeros((len(values), len(directions)))
        for batch, effect in zip(self.batches, effects, strict=False):
            gain, offsets = correction(basis_block.block, effect)
            shifts = with_intercept(self.terms[batch.rows]) @ along(offsets, directions)
            harmonised[batch.rows] = along(values[batch.rows], directions * gain) + shifts
        scores = running_sums.scores + along(values, directions)
        return running_sums.replace(scores=scores, harmonised=running_sums.harmonised + harmonised)

    def harmonise(
        self, block: VoxelBlock, values: VoxelArray, effects: list[VoxelArray]
    ) -> VoxelArray:
        """The kept voxels themselves, in the images' units, made in place."""
        for batch, effect in zip(self.batches, effects, strict=True):
            gain, offsets = (each * block.scale for each in correction(block, effect))
            offsets[-1] += block.centre
            design = with_intercept(self.terms[batch.rows]).astype(np.float32)
            values[batch.rows] *= gain
            values[batch.rows] += design @ offsets
        return values


def reduced(records: Records, space: Space, running_sums: RunningSums) -> Records:
    """The same records, with the components of their images for features."""
    assert space.images is not None
    scores, harmonised = (
        each @ space.images.mixing for each in (running_sums.scores, running_sums.harmonised)
    )
    features = pd.DataFrame(scores, records.target.index, list(space.layout.features))
    return replace(records, features=features, voxelwise=harmonised)
