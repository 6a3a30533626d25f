"""Reduce a target site's images with a saved model's basis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from multibrain_client.data.columns import on_grid
from multibrain_client.data.records import Records
from multibrain_client.voxels.harmonised import write_harmonised
from multibrain_client.voxels.projection import Projector, RunningSums, reduced
from multibrain_core.data.feature_space import total_variance
from multibrain_core.errors import InputError
from multibrain_core.images.basis_file import basis_name, read_basis
from multibrain_core.images.blocks import BasisBlock, places, rows_of
from multibrain_core.methods.baselines.combat import Combat
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.numerics.combat_model import FEWEST
from multibrain_core.values import VoxelArray


@dataclass(frozen=True)
class Reducer:
    """A target site's images and the saved basis that reduces them to components."""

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
        reducer = cls(file, basis, records, replace(projector, batches=batches))
        return reducer._with_reference() if records.reference else reducer

    def reduce(self, remember: bool) -> Records:
        """With `remember`, the records also get each scanner's effect at every voxel."""
        assert self.records.scans is not None
        running_sums, size, batches = self._priors(), self.records.scans.geometry.size, []
        if remember and self._harmonises:
            batches = self.projector.batches
        whole = {batch.scanner: np.zeros((2, size), np.float32) for batch in batches}
        for basis_block, values in self._blocks():
            block = basis_block.block
            effects = (
                self.projector.effects(running_sums, block, values) if self._harmonises else []
            )
            running_sums = self.projector.second(running_sums, basis_block, values, effects)
            for kept, effect in zip(whole.values(), effects, strict=False):
                kept[:, block.voxel_range.start + places(block.kept)] = effect
        return replace(reduced(self.records, self.file.space, running_sums), voxel_effects=whole)

    def export(self, folder: Path) -> str:
        blocks = (basis_block.block for basis_block in self._basis_blocks())
        return write_harmonised(self.records, self.projector, self._priors(), blocks, folder)

    def _with_reference(self) -> Self:
        """Let the site's list of reference people show the effect of each scanner with enough."""
        model, images, records = self.file.fitted.model, self.file.space.images, self.records
        if not (isinstance(model, Combat) and images and records.scans):
            return self
        if model.reference_class is None:
            return self
        # The components are orthogonal directions, all of one length.
        weights = (
            images.mixing @ model.reference_class * images.voxels / total_variance(images.voxels)
        )
        expected, batches = np.zeros(records.scans.geometry.size, np.float32), []
        for each in self._basis_blocks():
            expected[each.block.voxel_range.start + places(each.block.kept)] = (
                weights @ each.directions
            )
        for batch in self.projector.batches:
            listed = records.among(records.reference) & (records.scanner == batch.scanner)
            guided = replace(batch, guides=rows_of(listed), expected=expected)
            batches.append(guided if listed.sum() >= FEWEST else batch)
        return replace(self, projector=replace(self.projector, batches=batches))

    @property
    def _harmonises(self) -> bool:
        return self.file.method == "combat"

    def _priors(self) -> RunningSums:
        running_sums = RunningSums()
        for basis_block, values in self._blocks() if self._harmonises else ():
            running_sums = self.projector.estimate(running_sums, basis_block.block, values)
        return running_sums

    def _basis_blocks(self) -> Iterator[BasisBlock]:
        assert self.file.space.images is not None
        return read_basis(self.basis, self.file.space.images.digest)

    def _blocks(self) -> Iterator[tuple[BasisBlock, VoxelArray]]:
        scans = self.records.scans
        assert scans is not None
        for basis_block in self._basis_blocks():
            if (block := basis_block.block).kept.any():
                yield (
                    basis_block,
                    block.standard(scans.filled(block)),
                )
        scans.check_unchanged()
