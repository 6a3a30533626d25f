"""What all pictures share: a signed colour scale, and a sheet of panels above its colour bar."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, Self

import numpy as np

from multibrain_core.values import Array, VoxelArray

WIDTH, DPI = 6.0, 200
TITLE, BAR = 0.3, 0.72
"""Inches above each panel, and below them all."""
GREY, QUIET = 0.8, "#59636f"
PALEST, DEEPEST = 0.4, 0.9
"""How far along their colours the weakest and strongest values are. Both stand out from grey."""


@dataclass(frozen=True)
class Scale:
    """Blue for negative values and red for positive ones, alike in strength."""

    quantity: str
    threshold: float
    top: float
    signed: bool = True
    """Whether any value is negative. The bar of a quantity such as F starts at 0."""

    @classmethod
    def of(cls, values: VoxelArray, quantity: str, threshold: float, reach: float = 0) -> Self:
        """The scale that reaches the strongest value, and at least `reach` if any is coloured."""
        least = np.fmin.reduce(values, initial=0)
        top = max(np.fmax.reduce(values, initial=0), -least)
        top = max(top, reach) if top >= threshold else top
        return cls(quantity, threshold, float(top), bool(least < 0))

    @property
    def empty(self) -> bool:
        """Whether nothing reaches the threshold."""
        return self.top == 0 or self.top < self.threshold

    def over(self, values: VoxelArray, grey: VoxelArray) -> VoxelArray:
        """Red, green and blue: the values' colours where they reach the threshold, else grey."""
        from matplotlib import colormaps

        pixels = np.repeat(grey[..., None], 3, axis=-1)
        shown = (np.abs(values) >= self.threshold) & (values != 0)
        strengths = (PALEST if self.threshold else 0, DEEPEST)
        strength = np.interp(np.abs(values[shown]), (self.threshold, self.top), strengths)
        pixels[shown] = colormaps["RdBu_r"](0.5 + np.sign(values[shown]) * strength / 2)[:, :3]
        return pixels


class Panel(NamedTuple):
    """One view, with its first row at the bottom."""

    pixels: VoxelArray
    millimetres: Array
    """Its width and height."""
    title: str
    ends: tuple[str, str]
    """What lies to its left and to its right."""


def sheet(rows: Sequence[Sequence[Panel]], scale: Scale) -> bytes:
    """Rows of panels at one magnification, and their colour bar, as a PNG."""
    from matplotlib import style
    from matplotlib.figure import Figure

    gap = 0.15
    widths = np.max([[panel.millimetres[0] for panel in row] for row in rows], axis=0)
    tallest = max(panel.millimetres[1] for row in rows for panel in row)
    zoom = min((WIDTH - gap * (len(widths) + 1)) / widths.sum(), WIDTH / 2 / tallest)
    gap = (WIDTH - zoom * widths.sum()) / (len(widths) + 1)
    centres = np.cumsum(zoom * widths + gap) - zoom * widths / 2
    height = BAR + len(rows) * (zoom * tallest + TITLE)
    with style.context({"text.parse_math": False, "font.size": 10.5}, after_reset=True):
        figure = Figure(figsize=(WIDTH, height), dpi=DPI)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        for number, row in enumerate(rows):
            top = height - TITLE - number * (zoom * tallest + TITLE)
            for centre, panel in zip(centres, row, strict=True):
                across, up = zoom * panel.millimetres
                left, right = centre - across / 2, centre + across / 2
                pixels = (255 * panel.pixels.clip(0, 1)).astype(np.uint8)
                box = (left, right, top - up, top)
                axes.imshow(pixels, origin="lower", extent=box, interpolation="nearest")
                axes.text(centre, top + 0.06, panel.title, ha="center")
                axes.text(left + 0.04, top + 0.06, panel.ends[0], color=QUIET)
                axes.text(right - 0.04, top + 0.06, panel.ends[1], color=QUIET, ha="right")
        if scale.empty:
            axes.text(WIDTH / 2, BAR / 2, "Nothing reaches the threshold", ha="center", va="center")
        else:
            ticks = _ticks(scale)
            ramp = np.linspace(ticks[0], ticks[-1], 512)[None]
            box = (WIDTH / 2 - 1.8, WIDTH / 2 + 1.8, BAR - 0.25, BAR - 0.12)
            axes.imshow(scale.over(ramp, np.full(ramp.shape, GREY)), extent=box)
            for value in ticks:
                text = f"{value:{'+' if scale.signed and value else ''}.3g}".replace("-", "−")
                at = np.interp(value, (ticks[0], ticks[-1]), box[:2])
                axes.text(float(at), BAR - 0.42, text, ha="center")
            axes.text(WIDTH / 2, 0.08, scale.quantity, ha="center")
        axes.set(xlim=(0, WIDTH), ylim=(0, height))
        picture = BytesIO()
        figure.savefig(picture, format="png", metadata={"Software": None})
    return picture.getvalue()


def _ticks(scale: Scale) -> list[float]:
    """The ends, and the threshold where there is room for it."""
    inner = scale.threshold if 0.17 < scale.threshold / scale.top < 0.7 else 0
    return sorted({inner, scale.top, *((-inner, -scale.top) if scale.signed else (0,))})
