"""The basis of `reduction.py`, made a block of voxels at a time in two passes over the images.

With X the standardised images, the first pass screens and standardises each block, totals the
sketch Y = X'Ω, and sends it back so that sites can add up their scores Z = XY. The second totals
W = X'Z, for whitened Z, and sends that back too. The basis is W's leading singular vectors, so a
small matrix takes each site from XW to its predictors, and no third pass is needed.

Z only has to point at the ways in which people differ most. A sample of a large grid's voxels
shows those as well as all do, so the sketch is of a sample, and W alone is of every voxel.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np

from multibrain_core.data.feature_space import Space, VoxelBasis, least_penalty, total_variance
from multibrain_core.errors import InputError
from multibrain_core.federation.plan import Plan
from multibrain_core.images.basis_file import append_block, basis_name, read_basis, start_basis
from multibrain_core.images.blocks import (
    NO_VOXELS,
    RANGE,
    BasisBlock,
    VoxelBlock,
    VoxelRange,
    places,
    voxel_ranges,
)
from multibrain_core.images.geometry import Geometry
from multibrain_core.images.products import along
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.numerics.normals import sample_of
from multibrain_core.progress import paced
from multibrain_core.protocol.messages import NextBlock, Scaled
from multibrain_core.statistics.preparation.voxels import (
    CovariatesWithinScanners,
    OverBlock,
    ScoreProducts,
    VoxelMoments,
    VoxelProducts,
    VoxelScreening,
    VoxelSketch,
    VoxelsWithinScanners,
)
from multibrain_core.study.schema import IMAGES, Study
from multibrain_core.system.allocator import reuse_freed_memory
from multibrain_core.system.files import writing
from multibrain_core.system.threads import one_behind
from multibrain_core.values import Array, VoxelArray
from multibrain_server.exchange.aggregator import Aggregator
from multibrain_server.planning.reduction import LARGE, DimensionBudget
from multibrain_server.results import Reduction

T = TypeVar("T")

SKETCHED, FEWEST_SKETCHED = 2**18, 2**12
"""The sketch's sample: this many voxels of the grid, but at least that many of each block."""

RUN = 8
"""They are drawn in runs, as memory is read."""

RANK_TOLERANCE = 1e-11
"""Of an eigenvalue: the square of what single precision can tell."""

FEWEST_STEPS = 2**12
"""A sum of squares must be this many steps of its words, or the voxel counts as constant."""


@dataclass(frozen=True)
class ReducedImages:
    """What takes a study's components back to its voxels."""

    basis: VoxelBasis
    geometry: Geometry
    voxels_set_aside: int
    files: TemporaryDirectory[str]
    """The folder that holds the basis's file, laid out as in the output."""


@dataclass
class BasisMaker:
    """The coordinator's side of the two passes that reduce images to components."""

    study: Study
    plan: Plan
    geometry: Geometry
    budget: DimensionBudget
    aggregator: Aggregator
    largest_site: int
    """In people, whether they contribute or not."""
    set_aside: int = 0
    """Voxels that some sites could have used and others not."""
    files: TemporaryDirectory[str] = field(default_factory=TemporaryDirectory)
    _lengths: Array = field(default_factory=lambda: np.zeros(()))
    """Y'Y so far."""

    @property
    def folder(self) -> Path:
        """Where the basis is left, laid out as in the output."""
        return Path(self.files.name)

    def reduce(self, space: Space) -> tuple[Space, Reduction, ReducedImages]:
        """Leave the basis in `folder`, and tell the sites the space of its components."""
        reuse_freed_memory()
        blocks, basis = self.folder / "frames", self.folder / "basis"
        voxels, sketched = self._first_pass(blocks)
        if not voxels:
            raise InputError(NO_VOXELS)
        size = self.budget.sketch if sketched else voxels
        statistic = ScoreProducts(size=size, unit=voxels if sketched else 1)
        (total,) = self.aggregator.totals([statistic], self.plan.everyone)
        values, vectors = _eigen(total.products * statistic.unit**2 / self._people)
        whitening = self._strongest(vectors / np.sqrt(values)) if sketched else None
        gram, sums, digest = self._second_pass(blocks, basis, whitening)
        blocks.unlink()

        reduction: Reduction = "sketch" if sketched else "principal components"
        if sketched:
            values, vectors = _eigen(gram)
            vectors, values = vectors / np.sqrt(values), values / self._people**2
            least = least_penalty(voxels, self._people, values[: self.budget.components])
            space = space.replace(least_penalty=least)
        elif voxels <= self.budget.components:
            reduction, values, vectors = "none", np.ones(voxels), np.eye(voxels)
        gain, wanted = np.sqrt(total_variance(voxels) / voxels), slice(self.budget.components)
        mixing = (vectors * np.where(sums @ vectors < 0, -gain, gain))[:, wanted]
        images = VoxelBasis(
            voxels=voxels, digest=digest, mixing=mixing, spread=gain * np.sqrt(values[wanted])
        )
        with writing(self.folder / "models"):
            (self.folder / "models").mkdir()
            basis.rename(self.folder / "models" / basis_name(digest))
        self.aggregator.tell(Scaled(space=(space := space.of_images(images))))
        return space, reduction, ReducedImages(images, self.geometry, self.set_aside, self.files)

    def _first_pass(self, blocks: Path) -> tuple[int, bool]:
        """The number of voxels kept, and whether they were too many to take one by one."""
        ranges, voxels, sketched = self._ranges(), 0, True
        within_scanners = VoxelsWithinScanners.name() in self.study.statistics
        design = self._design() if within_scanners else None
        start_basis(blocks)
        screenings = [VoxelScreening(voxel_range=each, limit=2) for each in ranges]
        screened = self._totals(screenings[0])
        for number, voxel_range in enumerate(self._pass(1, ranges), 1):
            block = self._block(voxel_range, objections=screened[0][0])
            voxels += (kept := len(block.centre))
            sketched = len(ranges) > 1 or kept > self.budget.vectors
            sample = self._sample(block) if sketched else block
            asked: list[OverBlock] = []
            if kept and sketched:
                asked.append(VoxelSketch(block=sample, size=self.budget.sketch, limit=self._limit))
            if kept and design is not None:
                asked.append(VoxelsWithinScanners(block=block, limit=self._limit))
            # The next block is screened in the same round.
            answers = self._totals(*asked, *screenings[number : number + 1])
            totals, screened = answers[: len(asked)], answers[len(asked) :]
            if totals and sketched:
                directions = totals[0] * (kept / len(sample.centre))
                self._lengths = self._lengths + directions @ totals[0].T
            else:
                directions = np.eye(self.budget.sketch if sketched else kept, kept, dtype="f4")
            update = NextBlock(basis_block=BasisBlock(block=sample, stored=directions))
            if totals and design is not None:
                block = self._with_reference(block, design, totals[-1])
                update = update.replace(for_combat=block)
            self.aggregator.tell(update)
            append_block(blocks, BasisBlock(block=block, stored=np.empty((0, kept), np.float32)))
        return voxels, sketched

    def _strongest(self, whitening: Array) -> Array:
        """On a large grid each mixture is costly, so only one is kept for each component.

        Those that reach whitened scores by the shortest directions vary most (Rayleigh and Ritz).
        """
        if not self._large:
            return whitening
        shortest = np.linalg.eigh(whitening.T @ self._lengths @ whitening)[1]
        return whitening @ shortest[:, : self.budget.components]

    def _second_pass(
        self, blocks: Path, basis: Path, whitening: Array | None
    ) -> tuple[Array, Array, str]:
        """W'W, the sum of each column of W, and the digest of its file."""
        gram, sums, digest = np.zeros(()), np.zeros(()), sha256()

        def keep(basis_block: BasisBlock) -> None:
            nonlocal gram, sums
            directions = basis_block.directions
            gram, sums = gram + along(directions, directions), sums + directions.sum(axis=1)
            digest.update(append_block(basis, basis_block))

        start_basis(basis)
        with one_behind(keep) as keep_meanwhile:
            for block in (basis_block.block for basis_block in self._pass(2, read_basis(blocks))):
                basis_block = BasisBlock(block=block, stored=self._products(block, whitening))
                basis_block = basis_block.rounded() if self._large else basis_block
                self.aggregator.tell(NextBlock(basis_block=basis_block))
                keep_meanwhile(basis_block)
        return gram, sums, digest.hexdigest()

    def _products(self, block: VoxelBlock, whitening: Array | None) -> VoxelArray:
        kept = len(block.centre)
        if whitening is None or not kept:
            return np.eye(kept if whitening is None else whitening.shape[1], kept, dtype=np.float32)
        plain, limit = block.replace(slopes=None, spread=None), 1.25 * self._people
        asked = VoxelProducts(block=plain, whitening=whitening, limit=limit, short=self._large)
        return self._totals(asked)[0]

    def _block(self, voxel_range: VoxelRange, objections: VoxelArray) -> VoxelBlock:
        kept, unit = objections == 0, self.plan.layout.sizes.get(IMAGES, 1.0)
        sites = len(self.plan.sites(self.plan.everyone))
        self.set_aside += int(np.sum(~kept & (objections < sites)))
        limit = self._people * (RANGE + 1) ** 2
        asked = VoxelMoments(voxel_range=voxel_range, kept=kept, unit=unit, limit=limit)
        moments = self._totals(asked)[0] if kept.any() else np.zeros((2, 0))
        means = moments[0] / self._people
        scatter = moments[1] - moments[0] * means
        varying = scatter > FEWEST_STEPS * asked.words(sites).step
        column = np.cumsum(kept) - 1
        kept[np.flatnonzero(kept)[~varying]] = False
        order = column[places(kept)]
        centre, scale = unit * means[order], unit * np.sqrt(scatter[order] / self._people)
        return VoxelBlock(
            voxel_range=voxel_range,
            kept=kept,
            centre=centre.astype(np.float32),
            scale=scale.astype(np.float32),
        )

    def _sample(self, block: VoxelBlock) -> VoxelBlock:
        """A random part of the block, as any regular one could keep in time with the grid."""
        wanted = max(SKETCHED * len(block.voxel_range) // self.geometry.size, FEWEST_SKETCHED)
        if (kept := len(block.centre)) <= wanted:
            return block
        runs = sample_of(block.voxel_range.start, kept // RUN, wanted // RUN)
        return block.only(np.add.outer(RUN * runs, np.arange(RUN)).ravel())

    def _design(self) -> Array:
        """The covariates' products around each scanner's mean, before there are features."""
        (total,) = self.aggregator.totals([CovariatesWithinScanners()], self.plan.everyone)
        return total.products

    def _with_reference(self, block: VoxelBlock, design: Array, totals: VoxelArray) -> VoxelBlock:
        reference = Reference.of(self._people, design, totals[:-1], totals[-1])
        slopes, spread = (each.astype(np.float32) for each in (reference.slopes, reference.spread))
        return block.replace(slopes=slopes, spread=spread)

    def _ranges(self) -> list[VoxelRange]:
        rows = max(self.budget.sketch, self.largest_site)
        return voxel_ranges(self.geometry.size, rows, self.budget.vectors)

    def _totals(self, *statistics: OverBlock) -> list[VoxelArray]:
        totals = self.aggregator.totals(statistics, self.plan.everyone) if statistics else []
        return [total.rows for total in totals]

    def _pass(self, number: int, blocks: Iterable[T]) -> Iterator[T]:
        self.aggregator.step = step = f"Reducing the images, pass {number} of 2"
        return paced(step, blocks, len(self._ranges()), partial(setattr, self.aggregator, "step"))

    @property
    def _large(self) -> bool:
        return self.geometry.size > LARGE

    @property
    def _people(self) -> int:
        return self.plan.people(self.plan.everyone)

    @property
    def _limit(self) -> float:
        """A standardised voxel has length √N over everyone, and coefficients about the same."""
        return 4.0 * self._people


def _eigen(matrix: Array) -> tuple[Array, Array]:
    """Largest first, without those that are only rounding error."""
    values, vectors = np.linalg.eigh(matrix)
    wanted = np.flatnonzero(values > RANK_TOLERANCE * values[-1])[::-1]
    return values[wanted], vectors[:, wanted]
