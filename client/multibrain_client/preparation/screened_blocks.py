"""A site's voxels as they may be summed: screened, and with any wild value replaced."""

from dataclasses import dataclass

import numpy as np

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.voxel_screening import Screened, tamed
from multibrain_core.images.blocks import VoxelBlock, VoxelRange, rows_of
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.values import Indices, Mask, VoxelArray


@dataclass
class _Held:
    voxel_range: VoxelRange
    values: VoxelArray
    screened: Screened | None


class ScreenedBlocks:
    """The block that is in use, and what screening found in those before."""

    def __init__(
        self, members: ContributingSet, inside: Mask, group_people: int, unit: float
    ) -> None:
        """A site in no group has no `group_people`. It sums nothing, and so screens nothing."""
        assert members.records.scans is not None
        self._scans, self._rows, self._inside = members.records.scans, members.rows, inside
        self._in_group = bool(group_people)
        self._terms = members.records.policy, group_people, unit
        self._unsafe: dict[VoxelRange, VoxelArray] = {}
        self._tamed: dict[VoxelRange, tuple[tuple[Indices, Indices], VoxelArray]] = {}
        self._held: _Held | None = None

    def unsafe(self, voxel_range: VoxelRange) -> Mask:
        if voxel_range not in self._unsafe:
            outside = ~self._inside[voxel_range.start : voxel_range.stop]
            unsafe = outside if outside.all() else outside | self.screened(voxel_range).unsafe
            self._unsafe[voxel_range] = np.packbits(unsafe)
        return np.unpackbits(self._unsafe[voxel_range], count=len(voxel_range)).view(bool)

    def screened(self, voxel_range: VoxelRange) -> Screened:
        held = self._hold(voxel_range)
        held.screened = held.screened or self._screen(voxel_range, held.values)
        return held.screened

    def values(self, voxel_range: VoxelRange) -> VoxelArray:
        """Those of all the site's people."""
        return self._hold(voxel_range).values

    def standard(self, block: VoxelBlock) -> VoxelArray:
        """The same standardised, which may use up the block."""
        values = self.values(block.voxel_range) if self._in_group else self._read(block)
        if np.may_share_memory(standard := block.standard(values), values):
            self.let_go()
        return standard

    def let_go(self) -> None:
        self._held = None

    def _hold(self, voxel_range: VoxelRange) -> _Held:
        if self._held is None or self._held.voxel_range != voxel_range:
            self.let_go()
            values = self._read(voxel_range)
            if cells := self._tamed.get(voxel_range):
                values[cells[0]] = cells[1]
            screened = None if cells else self._screen(voxel_range, values)
            self._held = _Held(voxel_range, values, screened)
        return self._held

    def _read(self, voxels: VoxelRange | VoxelBlock) -> VoxelArray:
        stop = (voxels if isinstance(voxels, VoxelRange) else voxels.voxel_range).stop
        require(stop <= self._scans.geometry.size, Refusal.OUTSIDE, "voxels beyond the image")
        return self._scans.filled(voxels, self._rows)

    def _screen(self, voxel_range: VoxelRange, values: VoxelArray) -> Screened:
        """The first time, this replaces the wild values."""
        screened = Screened.of(values[rows_of(self._rows)], *self._terms)
        if voxel_range not in self._tamed:
            rows, voxels = np.flatnonzero(self._rows), np.flatnonzero(screened.wild)
            wildest, replacements = tamed(values[np.ix_(rows, voxels)])
            values[cells := (rows[wildest], voxels)] = replacements
            self._tamed[voxel_range] = cells, replacements
            again = Screened.of(values[np.ix_(rows, voxels)], *self._terms)
            screened.unsafe[voxels], screened.moments[:, voxels] = again.unsafe, again.moments
        return screened
