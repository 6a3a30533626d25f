"""A site's images while the basis is made. It holds one block, and the tally of those before.

Everything else is worked out again when it is missing, so a new process can go on from any round.
"""

import shutil
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.voxel_screening import Screened
from multibrain_client.reading.images.attach import mask_of
from multibrain_client.voxels.correction import rows_of
from multibrain_client.voxels.harmonised import write_harmonised
from multibrain_client.voxels.projection import Projector, Tally
from multibrain_core.data.feature_space import Space
from multibrain_core.federation.plan import Plan
from multibrain_core.images.basis_file import append_slab, read_slabs, start_basis
from multibrain_core.images.blocks import Frame, Slab, Span
from multibrain_core.privacy.identifying_columns import MANY, influence
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.study.schema import IMAGES
from multibrain_core.system.files import writing
from multibrain_core.values import Array, Bulk, Mask

SAMPLED, WINDOW = 16_000, 256
"""Whether an image is unlike all others is judged on this many voxels, in runs of that many."""


class Streaming:
    def __init__(self, members: ContributingSet, plan: Plan, space: Space, tally: Tally) -> None:
        records = members.records
        assert records.scans is not None
        self.tally, self._scans, self._members = tally, records.scans, members
        self._rows, self._unit = rows_of(members.rows), plan.layout.sizes.get(IMAGES, 1.0)
        groups = [part.group for part in plan.parts_of(records.site) if part.group is not None]
        self._group_people = sum(map(plan.group_people, groups))
        self._inside = mask_of(members.study, self._scans)
        self._projector = Projector.of(records, space, members.rows, members.scanner)
        self._unsafe: dict[Span, Bulk] = {}
        self._raw: tuple[Span, Bulk, Screened] | None = None
        self._standard: tuple[Frame, Bulk] | None = None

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
        spans = [(start, min(start + WINDOW, len(brain))) for start in starts]
        windows = [self._scans.read(a, b)[self._rows][:, brain[a:b]] for a, b in spans]
        return influence(np.hstack(windows))

    @property
    def scores(self) -> Array:
        complete = self.tally.voxels >= self._scans.geometry.size
        require(complete, Refusal.OUTSIDE, "scores before the whole sketch")
        return self.tally.sketch[self._rows]

    def unsafe(self, span: Span) -> Mask:
        if span not in self._unsafe:
            outside = ~self._inside[span.start : span.stop]
            unsafe = outside if outside.all() else outside | self._screened(span).unsafe
            self._unsafe[span] = np.packbits(unsafe)
        return np.unpackbits(self._unsafe[span], count=len(span)).view(bool)

    def moments(self, span: Span, kept: Mask) -> Array:
        self._admit(span, kept)
        return np.compress(kept, self._screened(span).moments, axis=1)

    def standard(self, frame: Frame) -> Bulk:
        self._admit(frame.span, frame.kept)
        return self._everyone(frame)[self._rows]

    def hear(self, slab: Slab) -> None:
        tally, frame, size = self.tally, slab.frame, self._scans.geometry.size
        in_turn = frame.span.start == tally.voxels % size and tally.voxels < 2 * size
        require(in_turn, Refusal.OUTSIDE, "a block of voxels out of turn")
        values = self._everyone(frame)
        if tally.voxels < size:
            tally = self._projector.first(tally, slab, values)
        else:
            effects = self._projector.effects(tally, frame, values)
            tally = self._projector.second(tally, slab, values, effects)
            self._keep_for_export(slab)
        if frame.span.stop == size:
            self._scans.check_unchanged()
        self.tally = tally.replace(voxels=tally.voxels + len(frame.span))

    def finish(self) -> Tally:
        complete = self.tally.voxels == 2 * self._scans.geometry.size
        require(complete, Refusal.OUTSIDE, "components before the whole basis")
        self._raw = self._standard = None
        return self.tally

    def export(self, folder: Path) -> str:
        frames = (slab.frame for slab in read_slabs(self._frames))
        note = write_harmonised(self._members.records, self._projector, self.tally, frames, folder)
        shutil.rmtree(self._frames.parent)
        return note

    @cached_property
    def _frames(self) -> Path:
        return self._scans.cache.folder / study_id(self._members.study) / "frames"

    def _keep_for_export(self, slab: Slab) -> None:
        if "harmonised" in self._members.study.export:
            if not slab.frame.span.start:
                with writing(self._frames):
                    self._frames.parent.mkdir(exist_ok=True)
                start_basis(self._frames)
            append_slab(self._frames, slab.replace(stored=slab.stored[:0]))

    def _admit(self, span: Span, kept: Mask) -> None:
        singling = np.any(self.unsafe(span) & kept)
        require(not singling, Refusal.COUNT, "a voxel is constant in all but a few, or wild")

    def _read(self, span: Span) -> Bulk:
        require(span.stop <= self._scans.geometry.size, Refusal.OUTSIDE, "voxels beyond the image")
        return self._scans.read(span.start, span.stop)

    def _screened(self, span: Span) -> Screened:
        if self._raw is None or self._raw[0] != span:
            self._raw = self._standard = None
            values, policy = self._read(span), self._members.records.policy
            screened = Screened.of(values[self._rows], policy, self._group_people, self._unit)
            self._raw = span, values, screened
        return self._raw[2]

    def _everyone(self, frame: Frame) -> Bulk:
        """All the site's people, standardised."""
        if not frame.kept.any():
            return np.empty((len(self._scans), 0), np.float32)
        if self._standard is None or not self._standard[0].standardises_like(frame):
            raw, self._raw, self._standard = self._raw, None, None
            values = raw[1] if raw and raw[0] == frame.span else self._read(frame.span)
            self._standard = frame, frame.standard(values)
        return self._standard[1]
