"""A site's images while the basis is made. It holds one block, and the sums of those before.

Everything else is worked out again when it is missing, so a new process can go on from any round.
"""

import shutil
from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.voxel_screening import TILE
from multibrain_client.preparation.screened_blocks import ScreenedBlocks
from multibrain_client.reading.images.attach import mask_of
from multibrain_client.voxels.harmonised import write_harmonised
from multibrain_client.voxels.projection import Projector, RunningSums
from multibrain_core.data.feature_space import Space
from multibrain_core.federation.plan import Plan
from multibrain_core.images.basis_file import append_block, read_basis, start_basis
from multibrain_core.images.blocks import BasisBlock, VoxelBlock, VoxelRange, rows_of
from multibrain_core.privacy.identifying_columns import MANY, influence
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.study.schema import IMAGES
from multibrain_core.system.files import writing
from multibrain_core.values import Array, Mask, VoxelArray

SAMPLED, WINDOW = 16_000, 256
"""Whether an image is unlike all others is judged on this many voxels, in runs of that many."""


class VoxelStream:
    """A site's way through its images, a block of voxels at a time."""

    def __init__(
        self, members: ContributingSet, plan: Plan, space: Space, running_sums: RunningSums
    ) -> None:
        records = members.records
        assert records.scans is not None
        self.running_sums, self._scans, self._members = running_sums, records.scans, members
        self._rows = rows_of(members.rows)
        groups = [part.group for part in plan.parts_of(records.site) if part.group is not None]
        self._inside = mask_of(members.study, self._scans)
        group_people = sum(map(plan.group_people, groups))
        unit = plan.layout.sizes.get(IMAGES, 1.0)
        self._blocks = ScreenedBlocks(members, self._inside, group_people, unit)
        self._projector = Projector.of(records, space, members.rows, members.scanner)
        self._standard: list[tuple[VoxelBlock, VoxelArray]] = []
        """Of one range: at most the sketch's sample, and the whole block."""

    @cached_property
    def influence(self) -> Array:
        brain = np.zeros(len(self._inside), dtype=bool)
        enough = min(SAMPLED, int(np.count_nonzero(self._inside)))
        for scan in compress(self._scans.scans, self._members.rows):
            brain |= self._inside & (scan.whole() != 0)
            if np.count_nonzero(brain) >= enough:
                break
        if (count := np.count_nonzero(brain)) <= MANY or self._members.records.policy.open:
            return np.ones(len(self._members))
        filled = np.flatnonzero(np.logical_or.reduceat(brain, np.arange(0, len(brain), WINDOW)))
        starts = filled[:: max(count // SAMPLED, 1)] * WINDOW
        ranges = [(start, min(start + WINDOW, len(brain))) for start in starts]
        windows = [self._scans.read(a, b)[self._rows][:, brain[a:b]] for a, b in ranges]
        return influence(np.hstack(windows))

    @property
    def scores(self) -> Array:
        complete = self.running_sums.voxels >= self._scans.geometry.size
        require(complete, Refusal.OUTSIDE, "scores before the whole sketch")
        return self.running_sums.sketch[self._rows]

    def unsafe(self, voxel_range: VoxelRange) -> Mask:
        return self._blocks.unsafe(voxel_range)

    def moments(self, voxel_range: VoxelRange, kept: Mask) -> Array:
        self._admit(voxel_range, kept)
        moments = self._blocks.screened(voxel_range).moments
        return moments if kept.all() else np.compress(kept, moments, axis=1)

    def tiles(self, voxel_range: VoxelRange, kept: Mask) -> Iterator[VoxelArray]:
        self._admit(voxel_range, kept)
        values = self._blocks.values(voxel_range)
        width = max(TILE // len(values), 1)
        for start in range(0, len(kept), width):
            tile, own = values[self._rows, start : start + width], kept[start : start + width]
            yield tile if own.all() else np.compress(own, tile, axis=1)
        if voxel_range.stop == self._scans.geometry.size:
            self._scans.check_unchanged()

    def standard(self, block: VoxelBlock) -> VoxelArray:
        self._admit(block.voxel_range, block.kept)
        return self._everyone(block)[self._rows]

    def apply(self, basis_block: BasisBlock, for_combat: VoxelBlock | None) -> None:
        running_sums, block, size = self.running_sums, basis_block.block, self._scans.geometry.size
        in_turn = (
            block.voxel_range.start == running_sums.voxels % size and running_sums.voxels < 2 * size
        )
        require(in_turn, Refusal.OUTSIDE, "a block of voxels out of turn")
        values = self._everyone(block)
        if running_sums.voxels < size:
            running_sums = self._projector.first(running_sums, basis_block, values)
            if for_combat:
                values = self._everyone(for_combat)
                running_sums = self._projector.estimate(running_sums, for_combat, values)
        else:
            effects = self._projector.effects(running_sums, block, values)
            running_sums = self._projector.second(running_sums, basis_block, values, effects)
            self._keep_for_export(basis_block)
        self._standard = []
        if block.voxel_range.stop == size:
            self._scans.check_unchanged()
        self.running_sums = running_sums.replace(
            voxels=running_sums.voxels + len(block.voxel_range)
        )

    def finish(self) -> RunningSums:
        complete = self.running_sums.voxels == 2 * self._scans.geometry.size
        require(complete, Refusal.OUTSIDE, "components before the whole basis")
        self._blocks.let_go()
        return self.running_sums

    def export(self, folder: Path) -> str:
        blocks = (basis_block.block for basis_block in read_basis(self._blocks_file))
        note = write_harmonised(
            self._members.records, self._projector, self.running_sums, blocks, folder
        )
        shutil.rmtree(self._blocks_file.parent)
        return note

    @cached_property
    def _blocks_file(self) -> Path:
        return self._scans.cache.folder / study_id(self._members.study) / "frames"

    def _keep_for_export(self, basis_block: BasisBlock) -> None:
        if "harmonised" in self._members.study.export:
            if not basis_block.block.voxel_range.start:
                with writing(self._blocks_file):
                    self._blocks_file.parent.mkdir(exist_ok=True)
                start_basis(self._blocks_file)
            append_block(self._blocks_file, basis_block.replace(stored=basis_block.stored[:0]))

    def _admit(self, voxel_range: VoxelRange, kept: Mask) -> None:
        singling = np.any(self.unsafe(voxel_range) & kept)
        require(not singling, Refusal.COUNT, "a voxel is constant in all but a few, or wild")

    def _everyone(self, block: VoxelBlock) -> VoxelArray:
        """All the site's people, standardised."""
        if not block.kept.any():
            return np.empty((len(self._scans), 0), np.float32)
        voxel_range = block.voxel_range
        self._standard = [each for each in self._standard if each[0].voxel_range == voxel_range]
        for known, standard in self._standard:
            if known.standardises_like(block):
                return standard
        self._standard = [*self._standard[-1:], (block, standard := self._blocks.standard(block))]
        return standard
