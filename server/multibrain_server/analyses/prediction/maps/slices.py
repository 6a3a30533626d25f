"""Three slices through a map, over the mean image."""

from dataclasses import dataclass
from io import BytesIO
from typing import Self

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from scipy.ndimage import uniform_filter

from multibrain_core.images.geometry import Grid
from multibrain_core.values import Array, VoxelArray

COARSE = 48
"""The peak is sought among about this many voxels along each axis."""

ENDS = (("P", "A"), ("L", "R"), ("L", "R"))
"""Of the sagittal, coronal and axial slice: the side at the left, and that at the right."""


@dataclass(frozen=True)
class Slicer:
    """Draws three slices of a map over the mean image."""

    grid: Grid
    orientation: Array
    affine: Array
    """Of the volume once its axes run to the right, the front and the top."""
    peak: tuple[int, ...]
    background: list[VoxelArray]

    @classmethod
    def of(cls, grid: Grid, mean: VoxelArray, leading: VoxelArray) -> Self:
        """A slicer that cuts every map where `leading` is strongest."""
        orientation = io_orientation(np.array(grid.affine))
        affine = np.array(grid.affine) @ inv_ornt_aff(orientation, grid.shape)
        volume = _upright(leading, grid, orientation)
        step = max(max(grid.shape) // COARSE, 1)
        smooth = np.abs(uniform_filter(volume[::step, ::step, ::step], 3, mode="constant"))
        peak = tuple(step * int(i) for i in np.unravel_index(smooth.argmax(), smooth.shape))
        return cls(grid, orientation, affine, peak, _cuts(_upright(mean, grid, orientation), peak))

    def draw(self, values: VoxelArray, signed: bool) -> bytes:
        """The slices of a map as a PNG, in which weak values are see-through."""
        cuts = _cuts(_upright(values, self.grid, self.orientation), self.peak)
        top, bright = _high(cuts), _high(self.background)
        sizes = np.linalg.norm(self.affine[:3, :3], axis=0)
        place = self.affine @ [*self.peak, 1]
        with style.context("dark_background", after_reset=True):
            figure = Figure(figsize=(8, 2.6), dpi=130)
            for axis, (cut, behind) in enumerate(zip(cuts, self.background, strict=True)):
                left, (near, far) = 0.01 + 0.295 * axis, ENDS[axis]
                axes = figure.add_axes((left, 0.03, 0.28, 0.84))
                across, up = np.delete(sizes, axis)
                look = {"origin": "lower", "aspect": up / across, "interpolation": "nearest"}
                axes.imshow(np.abs(behind), "gray", vmin=0, vmax=1.6 * bright, **look)
                opacity = (np.abs(cut) / top * (1.6 if signed else 4)).clip(0, 1) ** 2
                colours = {"cmap": "RdBu_r" if signed else "viridis", "vmin": -top * signed}
                image = axes.imshow(cut, alpha=opacity, vmax=top, **colours, **look)  # type: ignore[arg-type]
                axes.set_axis_off()
                title = f"{'xyz'[axis]} = {place[axis]:.0f} mm"
                for x, text in zip((0.02, 0.14, 0.26), (near, title, far), strict=True):
                    figure.text(left + x, 0.91, text, size=9, ha="center")
            bar = figure.colorbar(image, figure.add_axes((0.9, 0.1, 0.015, 0.75)))
            bar.ax.tick_params(labelsize=8)
            bar.ax.yaxis.get_offset_text().set_fontsize(8)
            picture = BytesIO()
            figure.savefig(picture, format="png", dpi="figure", metadata={"Software": None})
        return picture.getvalue()


def _upright(values: VoxelArray, grid: Grid, orientation: Array) -> VoxelArray:
    return apply_orientation(values.reshape(grid.shape, order="F"), orientation)


def _cuts(volume: VoxelArray, peak: tuple[int, ...]) -> list[VoxelArray]:
    return [np.moveaxis(volume, axis, 0)[index].T.copy() for axis, index in enumerate(peak)]


def _high(cuts: list[VoxelArray]) -> float:
    sizes = np.abs(np.concatenate([cut[cut != 0] for cut in cuts]))
    return float(np.quantile(sizes, 0.995)) if len(sizes) else 1
