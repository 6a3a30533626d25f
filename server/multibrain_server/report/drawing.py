"""The look that all figures share, and their way to SVG.

Sizes are in inches, and set by hand: an automatic layout would draw each figure twice. Matplotlib
is imported with the first figure, as most that import a report draw none.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from io import StringIO
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE
from multibrain_server.results import AnyResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, GREY, FAINT = "#1d2530", "#76808c", "#e6e9ed"
BLUE, SKY, ORANGE, GREEN = "#0072b2", "#56b4e9", "#d55e00", "#009e73"
"""From Okabe and Ito's palette, which all kinds of colour vision tell apart."""

FONT_SIZE = 9
WIDTH, ROW, MARGIN, AXIS, LEGEND_ROW = 3.5, 0.22, 0.15, 0.5, 0.2
LONGEST_LABEL = 44
LEGEND_COLUMNS = 3

STYLE: dict[str, Any] = {
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.4,
    "legend.borderaxespad": 0,
}


class Look(NamedTuple):
    """How a series is drawn. Shape and dashes repeat what colour says, for print in grey."""

    colour: str
    marker: str
    dashes: str


LEADING = Look(BLUE, "o", "-")


def as_svg(draw: Callable[[AnyResults], Figure | None], results: AnyResults) -> str:
    """Draw in the report's style, whatever the user's matplotlibrc. No figure gives no text."""
    from matplotlib import style

    # The salt makes IDs repeat from run to run, and differ among the figures of a page.
    salted = STYLE | {"svg.hashsalt": draw.__name__}
    with style.context(salted, after_reset=True), warnings.catch_warnings():
        # The font only measures the text. The reader's own fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure = draw(results)
        return _svg(figure) if figure else ""


def warm_up() -> None:
    """Load all that drawing needs, fonts included, ahead of the first figure."""

    def sample(results: Any) -> Figure:
        return cast("Figure", rows(["name"], "quantity").figure)

    as_svg(sample, cast(Any, None))


def _svg(figure: Figure) -> str:
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    text = StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    FigureCanvasSVG(figure).print_svg(text, metadata=no_metadata)  # type: ignore[no-untyped-call]
    _, start, rest = text.getvalue().partition("<svg")
    return start + re.sub(r'<g id="[^"]*"', "<g", rest)


def label(text: str) -> str:
    """A user's name on one short line. XML cannot hold control characters."""
    text = "".join(c if c.isprintable() else " " for c in text)
    half = LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def text_width(text: str) -> float:
    """The width of a label in inches."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0] / 72


def rows(names: Sequence[str], quantity: str, entries: int = 2, row: float = ROW) -> Axes:
    """Axes with a named row at y = 0, 1, ... from the top, and room above for a legend."""
    legend_rows = 1 if entries <= LEGEND_COLUMNS else 2
    names = [label(name) for name in names]
    left, height = max(map(text_width, names)) + MARGIN, row * len(names)
    size = left + WIDTH + MARGIN, AXIS + height + LEGEND_ROW * legend_rows + MARGIN
    axes = place(blank(*size), left, AXIS, WIDTH, height)
    axes.set(xlabel=quantity, yticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.spines.left.set_visible(False)
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    beside = axes.get_yaxis_transform()
    axes.hlines(range(len(names)), 0, 1, FAINT, transform=beside, linewidth=0.8, zorder=0)
    # Ticks would do, at five times the cost.
    for y, name in enumerate(names):
        axes.text(-0.02, y, name, transform=beside, ha="right", va="center_baseline")
    return axes


def effects(
    names: Sequence[str], quantity: str, ends: Sequence[Sequence[float | None]], q: Sequence[float]
) -> Figure:
    """A row for each effect's (lower end, size, upper end), filled if its q passes."""
    axes, passing = rows(names, quantity), np.array(q) < FALSE_DISCOVERY_RATE
    axes.axvline(0, color=GREY, linewidth=0.8)
    for passed, sign, colour, fill in (True, "<", BLUE, BLUE), (False, "≥", GREY, "white"):
        if len(y := np.flatnonzero(passing == passed)):
            lower, size, upper = np.array(ends)[y].T
            axes.hlines(y, lower, upper, color=colour, linewidth=1.2)
            name = f"q {sign} {FALSE_DISCOVERY_RATE}"
            axes.plot(size, y, "o", color=colour, mfc=fill, label=name)
    return with_legend(axes)


def blank(width: float, height: float) -> Figure:
    """An empty figure of this size."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height))


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def with_legend(axes: Axes) -> Figure:
    """The axes' figure, with a legend above them."""
    entries = len(axes.get_legend_handles_labels()[1])
    columns = entries if entries <= LEGEND_COLUMNS else 2
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, handlelength=1)
    return cast("Figure", axes.figure)
