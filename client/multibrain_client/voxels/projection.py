"""Everyone's scores on directions that arrive a block of voxels at a time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from multibrain_client.data.columns import covariate_columns, filled, typical
from multibrain_client.data.records import Records
from multibrain_client.voxels.correction import Batch, correction
from multibrain_core.data.feature_space import Space
from multibrain_core.images.blocks import Frame, Slab
from multibrain_core.numerics.combat_model import Prior
from multibrain_core.numerics.design import with_intercept
from multibrain_core.values import Array, Bulk, Mask, Value

NOTHING = np.zeros(())


class Tally(Value):
    """Sums over the blocks so far. The images are gone through twice."""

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

    def first(self, tally: Tally, slab: Slab, values: Bulk) -> Tally:
        tally = tally.replace(sketch=tally.sketch + values @ slab.directions.T)
        return self.estimate(tally, slab.frame, values)

    def estimate(self, tally: Tally, frame: Frame, values: Bulk) -> Tally:
        if frame.spread is None:
            return tally
        priors = [batch.prior(frame, values, self.terms) for batch in self.batches]
        return tally.replace(priors=tally.priors + np.array(priors))

    def effects(self, tally: Tally, frame: Frame, values: Bulk) -> list[Bulk]:
        if frame.spread is None:
            return []
        priors = map(Prior._make, tally.priors.tolist())
        pairs = zip(self.batches, priors, strict=True)
        return [batch.effect(frame, values, self.terms, prior) for batch, prior in pairs]

    def second(self, tally: Tally, slab: Slab, values: Bulk, effects: list[Bulk]) -> Tally:
        directions = slab.directions
        harmonised = np.zeros((len(values), len(directions)))
        for batch, effect in zip(self.batches, effects, strict=False):
            gain, offsets = correction(slab.frame, effect)
            shifts = with_intercept(self.terms[batch.rows]) @ (offsets @ directions.T)
            harmonised[batch.rows] = values[batch.rows] @ (directions * gain).T + shifts
        scores = tally.scores + values @ directions.T
        return tally.replace(scores=scores, harmonised=tally.harmonised + harmonised)

    def harmonise(self, frame: Frame, values: Bulk, effects: list[Bulk]) -> Bulk:
        """The kept voxels themselves, in the images' units."""
        harmonised = np.empty_like(values)
        for batch, effect in zip(self.batches, effects, strict=True):
            gain, offsets = correction(frame, effect)
            design = with_intercept(self.terms[batch.rows]).astype(np.float32)
            harmonised[batch.rows] = values[batch.rows] * gain + design @ offsets
        return harmonised * frame.scale + frame.centre


def reduced(records: Records, space: Space, tally: Tally) -> Records:
    """The same records, with the components of their images for features."""
    assert space.images is not None
    scores, harmonised = (each @ space.images.mixing for each in (tally.scores, tally.harmonised))
    features = pd.DataFrame(scores, records.target.index, list(space.layout.features))
    return replace(records, features=features, voxelwise=harmonised)
