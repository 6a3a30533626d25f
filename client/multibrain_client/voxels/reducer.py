"""Reduce a new site's images with a saved model's basis."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from multibrain_client.data.columns import on_grid
from multibrain_client.data.records import Records
from multibrain_client.voxels.harmonised import write_harmonised
from multibrain_client.voxels.projection import Projector, Tally, reduced
from multibrain_core.errors import InputError
from multibrain_core.images.basis_file import basis_name, read_slabs
from multibrain_core.images.blocks import Slab, places
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.system.files import writing
from multibrain_core.values import Bulk


@dataclass(frozen=True)
class Reducer:
    file: ModelFile
    basis: Path
    records: Records
    projector: Projector

    @classmethod
    def of(cls, model: Path, file: ModelFile, records: Records) -> Self:
        assert file.space.images is not None
        if not (basis := model.with_name(basis_name(file.space.images.digest))).is_file():
            raise InputError(
                f"{model} is a model of images, and needs {basis.name} beside it; "
                "copy that from the study's models folder too."
            )
        records, nobody = on_grid(records, file.space.layout), np.zeros(len(records.y), bool)
        projector = Projector.of(records, file.space, nobody, np.zeros(0, int))
        saved = file.adaptation.voxels if file.adaptation else {}
        batches = [replace(batch, known=saved.get(batch.scanner)) for batch in projector.batches]
        return cls(file, basis, records, replace(projector, batches=batches))

    def reduce(self, remember: bool) -> Records:
        """With `remember`, the records also get each scanner's effect at every voxel."""
        assert self.records.scans is not None
        tally, size, batches = self._priors(), self.records.scans.geometry.size, []
        if remember and self._harmonises:
            batches = self.projector.batches
        whole = {batch.scanner: np.zeros((2, size), np.float32) for batch in batches}
        for slab, values in self._blocks():
            frame = slab.frame
            effects = self.projector.effects(tally, frame, values) if self._harmonises else []
            tally = self.projector.second(tally, slab, values, effects)
            for kept, effect in zip(whole.values(), effects, strict=False):
                kept[:, frame.span.start + places(frame.kept)] = effect
        return replace(reduced(self.records, self.file.space, tally), voxel_effects=whole)

    def export(self, folder: Path) -> str:
        frames = (slab.frame for slab in self._slabs())
        return write_harmonised(self.records, self.projector, self._priors(), frames, folder)

    def put_basis_beside(self, model: Path) -> None:
        if not (copy := model.with_name(self.basis.name)).exists():
            partial = copy.with_name(f".{copy.name}.partial")
            with writing(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                try:
                    shutil.copyfile(self.basis, partial).replace(copy)
                finally:
                    partial.unlink(missing_ok=True)

    @property
    def _harmonises(self) -> bool:
        return self.file.method == "combat"

    def _priors(self) -> Tally:
        tally = Tally()
        for slab, values in self._blocks() if self._harmonises else ():
            tally = self.projector.estimate(tally, slab.frame, values)
        return tally

    def _slabs(self) -> Iterator[Slab]:
        assert self.file.space.images is not None
        return read_slabs(self.basis, self.file.space.images.digest)

    def _blocks(self) -> Iterator[tuple[Slab, Bulk]]:
        scans = self.records.scans
        assert scans is not None
        for slab in self._slabs():
            if (frame := slab.frame).kept.any():
                yield slab, frame.standard(scans.read(frame.span.start, frame.span.stop))
        scans.check_unchanged()
