"""Stream the linear model's totals for images, in one pass and one round a block of voxels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from multibrain_core.federation.rounds import Question
from multibrain_core.images.blocks import RANGE, VoxelRange, voxel_ranges
from multibrain_core.images.geometry import Geometry
from multibrain_core.numerics.linear.least_squares import CrossProducts
from multibrain_core.progress import paced
from multibrain_core.statistics.linear.voxels import VoxelScannerMeans, VoxelTermProducts
from multibrain_core.statistics.preparation.voxels import VoxelScreening
from multibrain_core.study.schema import IMAGES
from multibrain_core.system.allocator import reuse_freed_memory
from multibrain_core.values import Mask, VoxelArray
from multibrain_server.linear_model.tables import site_rosters
from multibrain_server.prepared import Prepared

FurtherQuestions = Callable[[dict[str, Any]], Sequence[Question]]
"""From the parameters that any `OverVoxels` has for a block, to more questions about it."""


class BlockTotals(NamedTuple):
    """The totals of a block's kept voxels, in their order and in `VoxelPass.unit`."""

    voxel_range: VoxelRange
    kept: Mask
    totals: CrossProducts
    mean: VoxelArray
    further: list[VoxelArray]

    def spread(self, values: VoxelArray, elsewhere: float = 0) -> VoxelArray:
        """Values of the kept voxels over the block's whole range."""
        if len(values) == len(self.kept):
            return np.ascontiguousarray(values, np.float32)
        block = np.full(len(self.kept), elsewhere, np.float32)
        block[self.kept] = values
        return block


@dataclass
class VoxelPass:
    """The coordinator's side of one pass over the sites' images."""

    prepared: Prepared
    design: CrossProducts
    """From `TableTotals`, which has no features in a study of voxels. Any clusters are filled."""
    set_aside: int = 0
    """Voxels so far that some sites could have used and others not."""

    @property
    def geometry(self) -> Geometry:
        assert self.prepared.plan.layout.geometry is not None
        return self.prepared.plan.layout.geometry

    @property
    def unit(self) -> float:
        return self.prepared.plan.layout.sizes.get(IMAGES, 1.0)

    def blocks(self, further: FurtherQuestions = lambda block: ()) -> Iterator[BlockTotals]:
        """Every block in order. Sites screen the next in the round that sums this one."""
        reuse_freed_memory()
        plan, aggregator, ranges = self.prepared.plan, self.prepared.aggregator, self._ranges()
        people, sites = plan.people(plan.everyone), site_rosters(plan)
        screenings = [
            Question(VoxelScreening(voxel_range=r, limit=2), plan.everyone) for r in ranges
        ]
        (screened,) = aggregator.round_of(screenings[:1])
        aggregator.step, say = "Fitting the voxels", partial(setattr, aggregator, "step")
        for number, voxel_range in enumerate(paced(aggregator.step, ranges, len(ranges), say), 1):
            kept = screened.rows[0] == 0
            self.set_aside += int(np.count_nonzero(~kept & (screened.rows[0] < len(sites))))
            block = self.parameters(voxel_range, kept)
            own = [Question(VoxelTermProducts(**block), plan.everyone)]
            for site, roster in sites.items() if self.design.clusters else ():
                scanners = self._scanners[site]
                own.append(Question(VoxelScannerMeans(**block, scanners=scanners), roster))
            questions = [*own, *further(block)] if kept.any() else []
            asked = questions + screenings[number : number + 1]
            answers = aggregator.round_of(asked) if asked else []
            rows = [answer.rows for answer in answers[: len(questions)]]
            screened = answers[-1] if answers else None
            if not rows:
                rows = [np.empty((self.design.design.shape[1] + 2, 0))]
            totals = self._totals(rows[0], rows[1 : len(own)])
            yield BlockTotals(voxel_range, kept, totals, rows[0][-1] / people, rows[len(own) :])

    def parameters(self, voxel_range: VoxelRange, kept: Mask) -> dict[str, Any]:
        """Those that any `OverVoxels` has for a block."""
        limit = self.prepared.plan.people(self.prepared.plan.everyone) * (2 * RANGE) ** 2
        return {"voxel_range": voxel_range, "kept": kept, "unit": self.unit, "limit": limit}

    def _totals(self, rows: VoxelArray, means: list[VoxelArray]) -> CrossProducts:
        totals = self.design._replace(products=rows[None, :-2], squares=rows[None, -2])
        if not (totals.clusters and means):
            return totals._replace(clusters=None)
        features = np.vstack(means)[totals.clusters.scanner]
        return totals._replace(clusters=totals.clusters._replace(features=features))

    @property
    def _scanners(self) -> dict[str, int]:
        censuses = self.prepared.censuses
        return {c.site: len(c.contribution.scanners) or 1 for c in censuses if c.contribution}

    def _ranges(self) -> list[VoxelRange]:
        return voxel_ranges(self.geometry.size, self.prepared.largest_site)
